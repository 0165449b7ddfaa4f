"""A device that refuses what numba's simulator lets through, and is quick enough to run full-sized blocks.

Each thread of a kernel is a generator that yields at barriers. A launch fails on a data race, on a barrier that the
threads of a block don't reach together, on a read-only load of something that it writes, and on a store whose value
has left its type.
"""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from gradpipe.cuda import primitives
from gradpipe.cuda.kernels import VALUE
from gradpipe.cuda.simulator import JUNK, Pointer, Simulator


class RaceError(AssertionError):
    pass


class Log:
    """Who has touched each address during one launch: `who` is (block, thread, barriers passed)."""

    def __init__(self):
        self.who, self.is_atomic = None, False
        self.touches = defaultdict(dict)

    def note(self, address, kind, value=None):
        block, thread, phase = self.who
        kind = "atomic" if self.is_atomic else kind
        for (other_kind, other_value), toucher in self.touches[address].items():
            if {kind, other_kind} <= {"read", "fetch"} or (kind, value) == (other_kind, other_value):
                continue  # as for `any`, stores of one value may collide
            for b, t, p in toucher:
                if "fetch" in (kind, other_kind) or b != block or (t != thread and p == phase):
                    raise RaceError(f"{kind} by {self.who} meets {other_kind} by {b, t, p}")
        # The first to come and the last two are enough to show any later conflict.
        seen = self.touches[address].setdefault((kind, None if kind == "atomic" else value), [])
        if self.who not in seen:
            seen[:] = [*seen[:1], *seen[1:][-1:], self.who]


class Watched(Pointer):
    def __init__(self, elements, log):
        super().__init__(elements)
        self.log, self.address = log, elements.ctypes.data

    def fetch(self, offset, kind="fetch"):
        self.log.note(self.address + offset * self.elements.itemsize, kind)
        return super().__getitem__(offset)

    def __getitem__(self, offset):
        return self.fetch(offset, "read")

    def __setitem__(self, offset, value):
        if self.elements.dtype.kind == "f":
            assert value.dtype == self.elements.dtype, f"a {value.dtype} is stored as {self.elements.dtype}"
        self.log.note(
            self.address + offset * self.elements.itemsize, "write", None if self.log.is_atomic else repr(value)
        )
        super().__setitem__(offset, value)


def junk(length, dtype):
    return np.full(length * np.dtype(dtype).itemsize, JUNK, np.uint8).view(dtype)


def atomically(log, update):
    def logged(*arguments):
        log.is_atomic = True
        update(*arguments)
        log.is_atomic = False

    return logged


def as_generator(source):
    source = source.replace("cuda.syncthreads()", "yield 0").replace("cuda.syncthreads_or(", "(yield ")
    return source.replace("def kernel(", "def kernel(cuda, ") + "    return\n    yield\n"


class Strict(Simulator):
    """`launched` lists the kernels as they run, and `downloads` counts the waits for them."""

    def __init__(self, geometry, blocks, memory_bytes=2**30):
        super().__init__()
        self.geometry, self.blocks, self.memory_bytes = geometry, blocks, memory_bytes
        self.identity = f"strict {geometry}"
        self.launched, self.downloads, self.uploaded_bytes = [], 0, 0

    def allocate(self, size):
        if size + sum(memory.size for memory in self.allocations.values()) > self.memory_bytes:
            raise MemoryError
        return super().allocate(size)

    def upload(self, address, array):
        self.uploaded_bytes += array.nbytes
        super().upload(address, array)

    def download(self, array, address):
        self.downloads += 1
        super().download(array, address)

    def load(self, kernel, code):
        log, names = Log(), primitives.namespace()
        atomics = {name: atomically(log, update) for name, update in names.items() if name.startswith("atomic_")}
        function = primitives.define(as_generator(kernel.source), "kernel", names | atomics | {"fetch": Watched.fetch})

        def launch(blocks, arguments):
            assert 0 < blocks <= self.blocks
            self.launched.append(kernel)
            log.touches.clear()
            status, *rest = (
                word if kind == VALUE else Watched(self.pointer(word, kind).elements, log)
                for word, kind in zip(arguments, kernel.parameters, strict=True)
            )
            kept = []  # so that no two blocks' shared arrays get one address
            try:
                for block in range(blocks):
                    kept.append(run_block(function, [status.elements, *rest], block, kernel.threads, log))
            except Exception as error:
                error.add_note(kernel.source)
                raise

        return launch


def run_block(function, arguments, block, count, log):
    shared = []

    def start(thread):
        declared = iter(range(100))

        def shared_array(length, dtype):
            if (position := next(declared)) == len(shared):
                shared.append(Watched(junk(length, dtype), log))
            return shared[position]

        cuda = SimpleNamespace(
            blockIdx=SimpleNamespace(x=block),
            threadIdx=SimpleNamespace(x=thread),
            shared=SimpleNamespace(array=shared_array),
            local=SimpleNamespace(array=lambda length, dtype: Pointer(junk(length, dtype))),
            threadfence=lambda: None,
        )
        return function(cuda, *arguments)

    running, phase, vote = {thread: start(thread) for thread in range(count)}, 0, None
    while running:
        ballots, before = [], len(running)
        for thread, generator in list(running.items()):
            log.who = block, thread, phase
            try:
                ballots.append(generator.send(vote))
            except StopIteration:
                del running[thread]
        if len({generator.gi_frame.f_lineno for generator in running.values()}) > 1:
            raise RaceError("the threads of a block wait at different barriers")
        if 0 < len(running) < before and not arguments[0][0]:
            raise RaceError("a thread leaves before a barrier, though nothing has failed")
        phase, vote = phase + 1, int(any(ballots))
    return shared
