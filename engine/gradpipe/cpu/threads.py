"""numba's threading layer, which compiled code calls directly. All use of numba's private names is here.

Threads start at the first run that needs them: once OpenMP's have, a forked child can't run parallel code of its own.
"""

import ctypes
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import Lock
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.np.ufunc import parallel

from gradpipe.resources import usable_cores

Worker = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
ParallelFor = ctypes.CFUNCTYPE(None, Worker, *[ctypes.c_void_p] * 4, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


@dataclass(frozen=True)
class Pool:
    """`parallel_for` is 0 until the threads have started.

    A run holds `turn` throughout: the `workqueue` layer aborts when two threads call it at once.
    """

    threads: int
    parallel_for: int = 0
    turn: AbstractContextManager[Any] = nullcontext()  # noqa: RUF009 (it has no state)


# numba's own default knows the affinity, but not a container's quota.
_pool = Pool(min(numba.config.NUMBA_NUM_THREADS, int(os.environ.get("NUMBA_NUM_THREADS") or usable_cores())))
_starting = Lock()


def pool() -> Pool:
    return _pool


def start() -> None:
    global _pool
    with _starting:
        if _pool.parallel_for:
            return
        parallel._launch_threads()
        address = llvm.address_of_symbol("numba_parallel_for")
        if numba.threading_layer() == "workqueue":
            _pool = Pool(_pool.threads, address, Lock())
            return
        # The other layers make their threads on first use. Made from a kernel, they would flush subnormals for good.
        length = ctypes.c_size_t(_pool.threads)
        ParallelFor(address)(Worker(lambda *_: None), None, ctypes.byref(length), None, None, 0, 0, _pool.threads)
        _pool = Pool(_pool.threads, address)


def _after_fork() -> None:
    """Threads don't survive a fork, whether they were started here or by other numba code."""
    global _pool, _starting
    _starting = Lock()
    if parallel._is_initialized:
        _pool = Pool(1)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)
