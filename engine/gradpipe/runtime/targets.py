"""The processors that a pipeline can be compiled for."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, Protocol

from numba import config

from gradpipe.errors import Error, how_to_install
from gradpipe.ir.statements import Program
from gradpipe.passes.machine import Machine
from gradpipe.passes.setting import Setting
from gradpipe.runtime.native import CpuTarget
from gradpipe.settings import EngineSettings

TargetName = Literal["cpu", "cuda"]


class Runner(Protocol):
    def __call__(self, arguments: Sequence[Any]) -> tuple[list[Any], list[str]]:
        """The program's outputs, and the texts of the notices that it raised."""


class Target(Protocol):
    """`identity` holds everything about the device and its compiler that the code depends on."""

    name: str
    device: str
    identity: str
    machine: Machine

    def convert(self, value: Any, dtype: str, rank: int, field: str, name: str) -> Any:
        """The caller's value as an argument for a runner."""

    def schedule(self, program: Program, setting: Setting) -> Program: ...

    def build(self, program: Program, careful: bool) -> bytes:
        """A scheduled program as an artifact for the cache."""

    def load(self, artifact: bytes, settings: EngineSettings) -> Runner: ...


@cache
def cpu() -> Target:
    return CpuTarget()


@cache
def cuda() -> Target | str:
    """The target, or why there is none. NVIDIA's packages take seconds to import, so a driver is looked for first."""
    if not config.ENABLE_CUDASIM:
        if not find_spec("numba_cuda"):
            return how_to_install("cuda")
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return "There is no NVIDIA driver."
    from gradpipe.runtime.device import find_target

    return find_target()


def target_named(name: str) -> Target:
    if name not in ("auto", "cpu", "cuda"):
        raise Error("invalid_request", f"target is {str(name)[:40]!r}; it must be auto, cpu or cuda.", "/target")
    found = cpu() if name == "cpu" else cuda()
    if isinstance(found, str) and name == "cuda":
        detail = f"No CUDA device works here. {found} Use target=cpu, or target=auto."
        raise Error("target_unavailable", detail, "/target")
    return cpu() if isinstance(found, str) else found


def resolve_target(name: str) -> TargetName:
    return "cuda" if target_named(name).name == "cuda" else "cpu"


def describe_targets() -> list[dict[str, str]]:
    return [{"name": target.name, "device": target.device} for target in (cpu(), cuda()) if not isinstance(target, str)]
