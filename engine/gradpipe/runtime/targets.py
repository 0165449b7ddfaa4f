"""The processors that a pipeline can be compiled for."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, Protocol

from gradpipe.errors import Error
from gradpipe.ir.statements import Program
from gradpipe.runtime.native import CpuTarget
from gradpipe.schedule.machine import Machine
from gradpipe.schedule.setting import Setting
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

    def schedule(self, program: Program, setting: Setting) -> Program: ...

    def build(self, program: Program, careful: bool) -> bytes:
        """A scheduled program as an artifact for the cache."""

    def load(self, artifact: bytes, settings: EngineSettings) -> Runner: ...


@cache
def available() -> dict[str, Target]:
    return {"cpu": CpuTarget()}


def resolve_target(name: str) -> TargetName:
    if name not in ("auto", "cpu", "cuda"):
        raise Error("invalid_request", f"target is {str(name)[:40]!r}; it must be auto, cpu or cuda.", "/target")
    if name == "cuda" and name not in available():
        raise Error("target_unavailable", "No CUDA device works here. Use target=cpu, or target=auto.", "/target")
    return "cuda" if name != "cpu" and "cuda" in available() else "cpu"


def describe_targets() -> list[dict[str, str]]:
    return [{"name": target.name, "device": target.device} for target in available().values()]
