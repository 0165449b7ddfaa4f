"""The caller's values as arrays of the declared types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import PART_TYPES
from gradpipe.errors import Error, pointer_to
from gradpipe.ir.dtypes import RANGES


def convert(value: Any, dtype: str, rank: int, field: str, name: str) -> NDArray[Any]:
    """A contiguous array: the value itself, if it already is one of this type."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        detail = f"{field}/{name} is not a rectangular array of numbers: {str(error)[:200]}"
        raise Error("invalid_request", detail, pointer_to(field, name)) from None
    if array.dtype != dtype:
        array = retyped(array, dtype, field, name)
    if array.ndim != rank:
        detail = f"{field}/{name} has shape {list(array.shape)}, but must have {rank} axes."
        raise Error("shape_mismatch", detail, pointer_to(field, name))
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def retyped(array: NDArray[Any], dtype: str, field: str, name: str) -> NDArray[Any]:
    """Floats are rounded. An integer or a bool must keep its value."""
    pointer = pointer_to(field, name)
    kinds, numbers = ("biufc", "numbers") if dtype in PART_TYPES else ("biuf", "real numbers")
    if array.dtype.kind not in kinds:
        raise Error("invalid_request", f"{field}/{name} must hold {numbers} that fit in 64 bits.", pointer)
    if dtype in RANGES:
        low, high = RANGES[dtype]
        exact = array.astype(np.float64) if array.dtype.kind == "f" else array
        fits = (exact >= low) & (exact < high + 1) if array.dtype.kind != "b" else np.True_
        if array.dtype.kind == "f":
            fits &= exact == np.floor(exact)
        if not fits.all():
            culprit = array.flat[fits.argmin()]
            detail = f"{field}/{name} holds {culprit}, but {dtype} takes whole numbers from {low} to {high}."
            raise Error("invalid_request", detail, pointer)
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")
