"""The memory of runs. A page fault costs more than most kernels, so buffers are kept from one call to the next."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from threading import RLock
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from gradpipe.cpu.frame import HostCall
from gradpipe.errors import Error

ALIGNMENT = 64
PAGE = 4096
STAGGER = 9 * ALIGNMENT  # arrays that are walked together shouldn't compete for one cache set
COPIED_BYTES = 2048  # a smaller result is copied out, which costs less than lending its buffer
SPARES = 2  # results of earlier calls that are watched, to be used again once the caller lets go

_workspaces: WeakValueDictionary[int, "Workspace"] = WeakValueDictionary()
other_pools: WeakSet[Any] = WeakSet()  # of device memory; each has `clear`
_owners = count()
_lock = RLock()


class Buffer:
    def __init__(self, size: int, slot: int) -> None:
        shift = slot * STAGGER % PAGE if size >= PAGE else 0
        alignment = PAGE if size >= PAGE else ALIGNMENT
        self.memory = np.empty(size + alignment + shift, np.uint8)
        self.offset = -self.memory.ctypes.data % alignment + shift
        self.address, self.size = self.memory.ctypes.data + self.offset, size

    @property
    def is_lent(self) -> bool:
        """Every view of the memory, however it was derived, holds a reference to it."""
        return sys.getrefcount(self.memory) > 2


class Workspace:
    """The slots of one run at a time. Compiled code reads `table`, and calls `grow` when a buffer is too small."""

    def __init__(self, slots: int, outputs: int, limit: int, calls: Sequence[HostCall] = ()) -> None:
        self.table = (ctypes.c_int64 * (2 * slots))(*[0, -1] * slots)
        self.buffers: list[Buffer | None] = [None] * slots
        self.lent: list[list[Buffer]] = [[] for _ in range(outputs)]
        self.limit = limit
        self.is_busy = True
        self.refused = 0
        self.calls = calls
        self.failure: BaseException | None = None  # of one of those
        with _lock:
            self.owner = next(_owners)
            _workspaces[self.owner] = self

    def put(self, slot: int, buffer: Buffer | None) -> None:
        self.buffers[slot] = buffer
        self.table[2 * slot : 2 * slot + 2] = [buffer.address, buffer.size] if buffer else [0, -1]

    def begin(self) -> None:
        """Give back to each output's slot a buffer that the caller has let go of."""
        for slot, lent in enumerate(self.lent):
            if lent and self.buffers[slot] is None:
                for buffer in lent:
                    if not buffer.is_lent:
                        lent.remove(buffer)
                        self.put(slot, buffer)
                        break

    def result(self, slot: int, dtype: str, shape: list[int]) -> NDArray[Any]:
        buffer = self.buffers[slot]
        assert buffer
        try:
            array: NDArray[Any] = np.ndarray(shape, dtype, buffer.memory, buffer.offset)
        except ValueError:
            detail = f"A result has the shape {shape}, which no array can have, even an empty one. Use smaller extents."
            raise Error("too_large", detail) from None
        if array.nbytes < max(COPIED_BYTES, buffer.size // 2):
            return array.copy()
        self.put(slot, None)
        self.lent[slot] = [*self.lent[slot][1 - SPARES :], buffer]
        return array

    def held(self) -> Iterator[Buffer]:
        yield from filter(None, self.buffers)
        yield from (buffer for lent in self.lent for buffer in lent if not buffer.is_lent)

    def clear(self) -> None:
        for slot in range(len(self.buffers)):
            self.put(slot, None)
        self.lent = [[] for _ in self.lent]

    def grow(self, slot: int, size: int) -> bool:
        with _lock:
            self.put(slot, None)
            if size >= PAGE and held_bytes() + size > self.limit:
                release_idle()
                if held_bytes() + size > self.limit:
                    self.refused = held_bytes() + size
                    return False
            try:
                self.put(slot, Buffer(size, slot))
            except MemoryError:
                self.refused = size
                return False
            return True


def claim(workspaces: list[Workspace]) -> Workspace | None:
    """An idle one of these, which is then busy."""
    with _lock:
        for workspace in workspaces:
            if not workspace.is_busy:
                workspace.is_busy = True
                return workspace
    return None


def held_bytes() -> int:
    return sum(buffer.size for workspace in list(_workspaces.values()) for buffer in workspace.held())


def release_idle() -> None:
    """Free the buffers that no run is using."""
    with _lock:
        for workspace in list(_workspaces.values()):
            if not workspace.is_busy:
                workspace.clear()
    for pool in list(other_pools):
        pool.clear()


def workspace_of(owner: int) -> Workspace:
    return _workspaces[owner]


def _grow(owner: int, slot: int, size: int) -> int:
    return _workspaces[owner].grow(slot, size)


_callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(_grow)
GROW = ctypes.cast(_callback, ctypes.c_void_p).value or 0
