"""The caller's values as arrays of the declared types."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.errors import Error, pointer_to
from gradpipe.ir.dtypes import RANGES

SHOWN_NAMES, SHOWN_CHARACTERS = 20, 80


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
    if array.dtype.kind not in "biuf":
        raise Error("invalid_request", f"{field}/{name} must hold real numbers that fit in 64 bits.", pointer)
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


def check_names(given: Iterable[str], known: Collection[str], field: str, what: str) -> None:
    """`given` is the request's `field`: the keys of a map, or a list."""
    for position, name in enumerate(given):
        if name not in known:
            shown = str(name)[:SHOWN_CHARACTERS]
            close = get_close_matches(shown, list(known), 1)
            hint = (
                f"Did you mean {close[0]}?"
                if close
                else f"There are: {', '.join(list(known)[:SHOWN_NAMES]) or 'none'}."
            )
            pointer = pointer_to(field, shown if isinstance(given, Mapping) else position)
            raise Error("invalid_request", f"{field} names {shown!r}, which is not {what}. {hint}", pointer)


def chosen(names: Iterable[str], known: Collection[str], field: str, what: str) -> tuple[str, ...]:
    """The names in the pipeline's order, so that one compiled variant serves however they are listed."""
    if isinstance(names, str):
        raise Error("invalid_request", f"{field} must be a list of names, such as [{names!r}].", pointer_to(field))
    names = names if isinstance(names, Mapping) else list(names)
    check_names(names, known, field, what)
    return tuple(name for name in known if name in names)
