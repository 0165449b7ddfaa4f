"""The types of tensors as users see them: the IR's, and complex numbers, which the IR holds as pairs of floats."""

from typing import Any

from numpy.typing import NDArray

from gradpipe.ir.dtypes import DTYPES, FLOAT32, FLOAT64, FLOATS

PART_TYPES = {"complex64": FLOAT32, "complex128": FLOAT64}
COMPLEX_TYPES = {part: dtype for dtype, part in PART_TYPES.items()}
TENSOR_TYPES = (*DTYPES, *PART_TYPES)
# The types that carry a derivative.
INEXACT = (*FLOATS, *PART_TYPES)


def part_type(dtype: str) -> str:
    """The type of a complex number's parts, or else the type itself."""
    return PART_TYPES.get(dtype, dtype)


def as_real(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a complex array with its parts along a new last axis. Any other array is left as it is."""
    if array.dtype.kind != "c":
        return array
    return array.reshape((*array.shape, 1)).view(PART_TYPES[array.dtype.name])


def as_complex(parts: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `as_real`."""
    return parts.view(COMPLEX_TYPES[parts.dtype.name]).reshape(parts.shape[:-1])
