"""Numba, for the few loops of the engine's own that NumPy can't say. Pipelines are not compiled this way."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
T = TypeVar("T")


def jit(function: Callable[P, T]) -> Callable[P, T]:
    """Compiled at its first call, and kept on disk if numba finds a place that it may write."""
    try:
        compiled = numba.njit(function, cache=True, error_model="numpy")
    except RuntimeError:
        compiled = numba.njit(function, error_model="numpy")
    return cast(Callable[P, T], compiled)
