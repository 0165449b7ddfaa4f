"""numba's CUDA simulator as a device: it runs the kernels' source with a Python thread for each of theirs."""

import ctypes
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from threading import RLock, Thread, current_thread
from time import sleep
from typing import Any

import numpy as np
import psutil
from numba import cuda
from numba.cuda import simulator
from numpy.typing import NDArray

from gradpipe.cuda import primitives
from gradpipe.cuda.device import Launcher
from gradpipe.cuda.geometry import SIMULATED
from gradpipe.cuda.kernels import VALUE, Kernel

JUNK = 0xFF  # new memory reads as NaN or -1

_turn = RLock()  # the simulator runs one kernel at a time


class Pointer:
    """Unlike an array, it doesn't wrap a negative index."""

    def __init__(self, elements: NDArray[Any]) -> None:
        self.elements = elements

    def __getitem__(self, offset: int) -> Any:
        return self.elements[offset if offset >= 0 else sys.maxsize]

    def __setitem__(self, offset: int, value: Any) -> None:
        self.elements[offset if offset >= 0 else sys.maxsize] = value


def memory_at(address: int, size: int) -> NDArray[np.uint8]:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


def pause_when_polled(thread: Thread) -> None:
    """The simulator asks without rest whether its threads are alive, and would keep the interpreter from them."""

    def is_alive() -> bool:
        sleep(1e-6)
        return Thread.is_alive(thread)

    vars(thread)["is_alive"] = is_alive


class Simulator:
    """Its memory is the host's."""

    name = identity = "simulator"
    geometry = SIMULATED
    blocks = 2

    def __init__(self) -> None:
        self.memory_bytes = psutil.virtual_memory().total
        self.allocations: dict[int, NDArray[np.uint8]] = {}
        self.borrowed: dict[int, int] = {}

    def compile(self, kernel: Kernel) -> bytes:
        return b""

    def current(self) -> AbstractContextManager[Any]:
        return _turn

    def load(self, kernel: Kernel, code: bytes) -> Launcher:
        body = simulator.jit(
            primitives.define(kernel.source, "kernel", primitives.namespace() | {"cuda": cuda}), device=True
        )

        def quietly(*arguments: Any) -> None:
            pause_when_polled(current_thread())
            with np.errstate(all="ignore"):
                body(*arguments)

        simulated = simulator.jit(quietly)

        def launch(blocks: int, arguments: Sequence[int]) -> None:
            pairs = zip(arguments, kernel.parameters, strict=True)
            simulated[blocks, kernel.threads](*(w if kind == VALUE else self.pointer(w, kind) for w, kind in pairs))

        return launch

    def pointer(self, address: int, dtype: str) -> Pointer:
        """It reaches to the end of its allocation."""
        ends = (start + memory.size for start, memory in self.allocations.items() if 0 <= address - start < memory.size)
        size = next(ends, address + self.borrowed.get(address, 0)) - address
        return Pointer(memory_at(address, size).view(dtype))

    def allocate(self, size: int) -> int:
        memory = np.full(size, JUNK, np.uint8)
        self.allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def free(self, address: int) -> None:
        del self.allocations[address]

    def upload(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], address: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def admit(self, address: int, size: int, stream: int | None) -> bool:
        self.borrowed[address] = size
        return True
