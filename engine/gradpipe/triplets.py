"""A sparse matrix on its way over HTTP: `KEY/rows`, `KEY/columns` and `KEY/values`."""

from typing import Any

import numpy as np

from gradpipe.results import Arrays

PARTS = "rows", "columns", "values"


def taken_apart(key: str, matrix: Any) -> Arrays:
    entries = matrix.tocoo(copy=False)
    vectors = entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data
    return {f"{key}/{part}": vector for part, vector in zip(PARTS, vectors, strict=True)}


def put_together(key: str, arrays: Arrays, shape: list[int]) -> Any:
    """The vectors are removed from `arrays`."""
    from scipy.sparse import csr_array

    rows, columns, values = (arrays.pop(f"{key}/{part}") for part in PARTS)
    return csr_array((values, (rows, columns)), tuple(shape))
