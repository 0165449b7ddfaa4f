"""Calling BLAS and LAPACK on NumPy arrays."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from math import prod
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from gradpipe.ir.calls import Arrays
from gradpipe.resources import usable_cores

Compute = Callable[[Arrays, Arrays], None]
# BLAS has threads of its own, which spin beside ours. For so many elements they cost more than they save.
BETTER_ALONE = range(32 * 32, 1000 * 1000)

_limiting = RLock()


@cache
def threads() -> int:
    """As many as compiled code uses."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or usable_cores())


@cache
def blas_libraries() -> Any:
    """NumPy and SciPy each bring one."""
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


def with_fitting_threads(compute: Compute) -> Compute:
    def limited(arguments: Arrays, results: Arrays) -> None:
        if max(prod(array.shape[-2:]) for array in (*arguments, *results)) not in BETTER_ALONE:
            return compute(arguments, results)
        with _limiting, blas_libraries().limit(limits=1):
            return compute(arguments, results)

    return limited


def routine(library: str, name: str, like: NDArray[Any]) -> Any:
    """Of `blas` or `lapack`, which see a row-major matrix as its transpose. SciPy is slow to import, so it waits."""
    return getattr(import_module(f"scipy.linalg.{library}"), ("s" if like.dtype == np.float32 else "d") + name)


def items(*arrays: NDArray[Any]) -> Iterator[tuple[NDArray[Any], ...]]:
    """Views of each item of the batch. The first array holds matrices."""
    return (tuple(array[index] for array in arrays) for index in np.ndindex(arrays[0].shape[:-2]))


def on_finite(function: Callable[[NDArray[Any]], Sequence[NDArray[Any]]]) -> Compute:
    """A callee's `compute`, from a function of matrices that fails on NaN and inf. Those give NaN."""

    @with_fitting_threads
    def compute(arguments: Arrays, results: Arrays) -> None:
        (a,) = arguments
        is_bad = np.asarray(~np.isfinite(a).all(axis=(-2, -1), keepdims=True))
        try:
            values = function(np.where(is_bad, 0, a) if is_bad.any() else a)
        except np.linalg.LinAlgError:
            values = [np.array(np.nan)] * len(results)
        for result, value in zip(results, values, strict=True):
            result[...] = value
            result[is_bad[..., 0, 0]] = np.nan

    return compute
