"""Jacobians and Hessians, put together from one batch of directions. A complex array counts as its `as_real` view."""

from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import as_complex, as_real
from gradpipe.errors import Error
from gradpipe.results import Arrays


def total_size(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values())


def refuse_if_too_large(what: str, rows: Arrays, columns: Arrays, limit: int) -> None:
    """The directions, the results and their rearranged copy are each at most the size of the matrix."""
    widest = max((array.itemsize for array in (*rows.values(), *columns.values())), default=0)
    needed = 3 * widest * total_size(rows) * total_size(columns)
    if needed > limit:
        raise Error(
            "too_large",
            f"The {what} is {total_size(rows):,} by {total_size(columns):,} and needs {needed:,} bytes of memory; the"
            f" limit is {limit:,} (GRADPIPE_MAX_MEMORY_BYTES). Name fewer inputs in wrt, or use jvp, gradient or hvp.",
        )


def starts(arrays: Arrays) -> Iterator[tuple[int, str, NDArray[Any]]]:
    offsets = accumulate((array.size for array in arrays.values()), initial=0)
    return ((start, name, array) for start, (name, array) in zip(offsets, arrays.items(), strict=False))


def basis(arrays: Arrays) -> list[NDArray[Any]]:
    """One direction for each element of the arrays: each array's part of them all."""
    count = total_size(arrays)
    return [
        np.eye(count, like.size, -start, like.dtype).reshape(count, *like.shape) for start, _, like in starts(arrays)
    ]


def blocks(directions: Arrays, results: Mapping[str, NDArray[Any]]) -> dict[tuple[str, str], NDArray[Any]]:
    """By direction's array and result: the array's axes, then the result's."""
    results = {name: as_real(np.asarray(result)) for name, result in results.items()}  # they may be on a GPU
    return {
        (name, other): result[start : start + like.size].reshape(like.shape + result.shape[1:])
        for start, name, like in starts(directions)
        for other, result in results.items()
    }


def from_columns(inputs: Arrays, results: Arrays, complex_names: Collection[str]) -> Arrays:
    """The blocks `RESULT/INPUT` from the derivatives along each element of the inputs."""
    found = blocks(inputs, results)
    return {
        f"{other}/{name}": packed(
            np.moveaxis(found[name, other], range(like.ndim), range(-like.ndim, 0)).copy(),
            -1 - like.ndim if other in complex_names else None,
            name in complex_names,
        )
        for other in results
        for name, like in inputs.items()
    }


def from_rows(outputs: Arrays, gradients: Arrays, complex_names: Collection[str]) -> Arrays:
    """The blocks `OUTPUT/INPUT` from the gradients of each element of the outputs."""
    return {
        f"{name}/{other}": packed(
            block.astype(outputs[name].dtype, copy=False),
            outputs[name].ndim - 1 if name in complex_names else None,
            other in complex_names,
        )
        for (name, other), block in blocks(outputs, gradients).items()
    }


def packed(block: NDArray[Any], result_parts: int | None, is_input_complex: bool) -> NDArray[Any]:
    """The block as complex numbers: along the axis of the result's parts, or if it is real, that of the input's."""
    if result_parts is None and not is_input_complex:
        return block
    return as_complex(np.ascontiguousarray(block if result_parts is None else np.moveaxis(block, result_parts, -1)))
