"""The processor that code is made for, as numba sees it: `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` apply."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from gradpipe.passes.machine import Machine
from gradpipe.resources import usable_cores

CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
USUAL_CACHE_BYTES = 512 * 1024


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    attributes: str
    features: frozenset[str]
    machine: Machine

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    attributes = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    features = frozenset(feature[1:] for feature in attributes.split(",") if feature.startswith("+"))
    if triple.startswith(("aarch64", "arm64")):
        features |= {"neon"}  # every such processor has it, and so FMA, but on macOS LLVM lists no features
    has_avx512 = {"avx512f", "avx512dq", "avx512bw"} <= features
    machine = Machine(
        vector_bytes=64 if has_avx512 else 32 if "avx" in features else 16,
        registers=16 if triple.startswith("x86_64") and not has_avx512 else 32,
        cheap_masks=has_avx512,
        cache_bytes=second_level_cache_bytes(),
        cores=usable_cores(),
        reruns=True,
    )
    return Processor(triple, config.CPU_NAME or llvm.get_host_cpu_name(), attributes, features, machine)


def second_level_cache_bytes() -> int:
    sizes = [size for size in CACHES.glob("index*/size") if (size.parent / "level").read_text().strip() == "2"]
    return int(sizes[0].read_text().strip().rstrip("K")) * 1024 if sizes else USUAL_CACHE_BYTES
