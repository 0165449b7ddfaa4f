"""A whole matrix, from one direction for each of its columns, or for each of its rows if those are fewer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import as_complex
from gradpipe.errors import Error
from gradpipe.results import Arrays
from gradpipe.runtime.matrices.sweeps import Matrix, batches


def refuse_if_too_large(matrix: Matrix, limit: int) -> None:
    """The matrix, and copies of it on its way out."""
    rows, columns = matrix.rows, matrix.columns
    widest = max((array.itemsize for array in (*rows.arrays.values(), *columns.arrays.values())), default=0)
    if (needed := 3 * widest * rows.size * columns.size) > limit:
        raise Error(
            "too_large",
            f"The {matrix.name} is {rows.size:,} by {columns.size:,} and needs {needed:,} bytes of memory; the limit is"
            f" {limit:,} (GRADPIPE_MAX_MEMORY_BYTES). Ask for it as sparse, name fewer inputs in wrt, or use jvp,"
            " gradient or hvp.",
        )


def blocks(matrix: Matrix, limit: int) -> Arrays:
    """By `ROW/COLUMN`, with the axes of the one and then those of the other."""
    refuse_if_too_large(matrix, limit)
    rows, columns = matrix.rows.arrays, matrix.columns.arrays
    flat = {
        (row, column): np.empty((rows[row].size, columns[column].size), rows[row].dtype)
        for row in rows
        for column in columns
    }
    is_by_rows = matrix.rows.size < matrix.columns.size
    sweep = matrix.by_rows if is_by_rows else matrix.by_columns
    colours = np.arange(sweep.sources.size)
    for directions in batches(colours.size):
        for target, swept in sweep.along(colours, directions).items():
            for source, span in sweep.sources.spans.items():
                start, stop = max(span.start, directions.start), min(span.stop, directions.stop)
                if start < stop:
                    block = flat[source, target].T if is_by_rows else flat[target, source]
                    taken = swept[:, start - directions.start : stop - directions.start]
                    block[:, start - span.start : stop - span.start] = taken
    return {
        f"{row}/{column}": packed(
            block.reshape(rows[row].shape + columns[column].shape),
            rows[row].ndim - 1 if row in matrix.complex_names else None,
            column in matrix.complex_names,
        )
        for (row, column), block in flat.items()
    }


def packed(block: NDArray[Any], result_parts: int | None, is_input_complex: bool) -> NDArray[Any]:
    """The block as complex numbers: along the axis of the result's parts, or if it is real, that of the input's."""
    if result_parts is None and not is_input_complex:
        return block
    return as_complex(np.ascontiguousarray(block if result_parts is None else np.moveaxis(block, result_parts, -1)))
