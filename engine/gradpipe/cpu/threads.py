"""numba's threading layer, which compiled code calls directly. All use of numba's private names is here."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import Lock
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.np.ufunc import parallel


@dataclass
class Pool:
    """A run holds `turn` throughout: the `workqueue` layer aborts when two threads call it at once."""

    threads: int
    parallel_for: int
    turn: AbstractContextManager[Any]


def start() -> Pool:
    parallel._launch_threads()
    turn = Lock() if numba.threading_layer() == "workqueue" else nullcontext()
    pool = Pool(numba.config.NUMBA_NUM_THREADS, llvm.address_of_symbol("numba_parallel_for"), turn)

    def go_alone() -> None:
        pool.threads, pool.turn = 1, nullcontext()

    os.register_at_fork(after_in_child=go_alone)  # OpenMP's threads don't survive a fork
    return pool


POOL = start()
