"""One run of a plan: its memory, its launches, and what it reads back."""

import weakref
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gradpipe.cuda import primitives
from gradpipe.cuda.arrays import DeviceArray, address_of
from gradpipe.cuda.device import Launcher
from gradpipe.cuda.memory import Pool, rounded
from gradpipe.cuda.plan import OUT_OF_ROOM_NUMBER, WORD, Plan
from gradpipe.errors import Error
from gradpipe.ir.calls import compute

POLL_LAUNCHES = 4096  # a long loop looks this often for a fault, after which its kernels do nothing

Passed = tuple[int, list[int], str, bool]  # a tensor's address, extents and dtype, and whether the host holds it


class OutOfRoomError(Exception):
    """A local was larger than guessed. The guess has been raised."""


class DeviceRunner:
    """Any number of threads may call it at once: each call has its own `Run`."""

    def __init__(self, plan: Plan, launchers: list[Launcher], pool: Pool, memory_limit: int) -> None:
        self.plan, self.launchers, self.pool, self.memory_limit = plan, launchers, pool, memory_limit
        self.queue = primitives.define(plan.source, "plan", primitives.namespace())
        self.rooms: dict[int, int] = {}

    def __call__(self, arguments: Sequence[Any]) -> tuple[list[Any], list[str]]:
        try:
            with self.pool.device.current(), np.errstate(all="ignore"):
                results = self.complete(arguments)
        except MemoryError:
            self.rooms.clear()
            detail = f"The run needs more memory than the {self.pool.device.name} has free. Send smaller inputs."
            raise Error("too_large", detail) from None
        count = len(results) - len(self.plan.notices)
        return results[:count], [text for text, flag in zip(self.plan.notices, results[count:], strict=True) if flag]

    def complete(self, arguments: Sequence[Any]) -> list[Any]:
        while True:
            run = Run(self, arguments)
            try:
                run.begin()
                results: list[Any] = self.queue(run)
                return results
            except OutOfRoomError:
                continue
            finally:
                run.end()


class Run:
    """The methods that a plan calls. Results stay on the device if any array among the arguments was there."""

    def __init__(self, runner: DeviceRunner, arguments: Sequence[Any]) -> None:
        self.runner, self.arguments, self.rooms = runner, arguments, runner.rooms
        self.plan, self.pool, self.device = runner.plan, runner.pool, runner.pool.device
        self.blocks = self.device.blocks
        self.words = np.array(self.plan.frame, np.uint64).view(np.int64)
        self.frame = 0
        self.held: dict[int, int] = {}
        self.held_bytes = 0
        self.unseen_launches = 0
        self.stays = any(isinstance(argument, DeviceArray) for argument in arguments)

    def begin(self) -> None:
        for position, word in self.plan.scalars:
            scalar = self.arguments[position]
            self.words[word : word + 1].view(scalar.dtype)[0] = scalar
        self.frame = self.allocate(WORD, self.words.size)
        self.device.upload(self.frame, self.words)

    def end(self) -> None:
        for address in list(self.held):
            self.release(address)

    def allocate(self, itemsize: int, *extents: int) -> int:
        size, limit = rounded(itemsize * prod(max(extent, 0) for extent in extents)), self.runner.memory_limit
        if self.held_bytes + size > limit:
            self.synchronise()  # a failed check is the better explanation
            self.rooms.clear()
            raise Error(
                "too_large",
                f"The run needs at least {self.held_bytes + size:,} bytes of memory, and the limit is {limit:,}"
                " (GRADPIPE_MAX_MEMORY_BYTES). Send smaller inputs, or raise the limit.",
            )
        self.held_bytes += size
        return self.take(size)

    def take(self, size: int) -> int:
        address = self.pool.take(size)
        self.held[address] = size
        return address

    def release(self, address: int) -> None:
        size = self.held.pop(address)
        self.held_bytes -= size
        self.pool.give_back(address, size)

    def input(self, position: int) -> int:
        array = self.arguments[position]
        if isinstance(array, DeviceArray):
            return address_of(array)
        address = self.take(rounded(array.nbytes))  # as on the CPU, inputs don't count against the limit
        if array.size:
            self.device.upload(address, array)
        return address

    def launch(self, kernel: int, blocks: int, *arguments: int) -> None:
        if blocks:
            self.runner.launchers[kernel](blocks, (self.frame, *arguments))
            self.unseen_launches += 1
            if self.unseen_launches >= POLL_LAUNCHES:
                self.synchronise()

    def call(self, callee: str, arguments: list[Passed], results: list[Passed]) -> None:
        """On the host, with copies. A scalar that the host holds is passed in place of its address."""
        given = [
            np.array(address, dtype) if is_held else self.fetch(address, [max(n, 0) for n in shape], dtype)
            for address, shape, dtype, is_held in arguments
        ]
        computed = [np.empty([max(extent, 0) for extent in shape], dtype) for _, shape, dtype, _ in results]
        compute(callee, given, computed)
        for (address, *_), array in zip(results, computed, strict=True):
            if array.size:
                self.device.upload(address, array)
        self.unseen_launches += 1  # a scalar result has changed the frame

    def synchronise(self) -> None:
        """Wait for the kernels, fetch the frame, and raise their fault if there is one."""
        if self.unseen_launches:
            self.unseen_launches = 0
            self.device.download(self.words, self.frame)
            if self.words[0]:
                self.fail(int(self.words[0]), self.words[1:].tolist())

    def fail(self, number: int, details: list[int]) -> NoReturn:
        if number == OUT_OF_ROOM_NUMBER:
            local, needed = details[:2]
            self.rooms[local] = max(needed, 2 * self.rooms.get(local, 0))
            raise OutOfRoomError
        raise self.plan.faults[number - 1].error(details)

    def fetch(self, address: int, shape: Sequence[int], dtype: str) -> NDArray[Any]:
        self.synchronise()
        if 0 <= address - self.frame < self.words.nbytes:
            return np.ndarray((), dtype, self.words, address - self.frame).copy()
        return np.asarray(DeviceArray(self.device, address, tuple(shape), dtype))

    def read(self, address: int, offset: int, dtype: str) -> Any:
        element = self.fetch(address + offset * np.dtype(dtype).itemsize, (), dtype)
        return element[()] if element.dtype.kind == "f" else element.item()

    def result(self, address: int, extents: list[int], dtype: str) -> Any:
        shape = tuple(max(extent, 0) for extent in extents)
        if not (shape and self.stays):
            return self.fetch(address, shape, dtype)
        self.synchronise()
        array = DeviceArray(self.device, address, shape, dtype)
        weakref.finalize(array, self.pool.give_back, address, self.held.pop(address))
        return array
