"""Tensors as text, a piece at a time."""

import io
from itertools import chain

import numpy as np

CELLS_AT_ONCE = 2**16


def write(values: np.ndarray, separator: str) -> bytes:
    """A line for each row of the last axis, or for each value of a vector, in the fewest digits that round-trip."""
    width = values.shape[-1] if values.ndim > 1 else 1
    file = io.BytesIO()
    for start in range(0, values.size, CELLS_AT_ONCE):
        cells = _spell(values.flat[start : start + CELLS_AT_ONCE])
        ends = np.where(np.arange(start + 1, start + 1 + len(cells)) % width, separator, "\n").tolist()
        file.write("".join(chain.from_iterable(zip(cells, ends, strict=True))).encode())
    return file.getvalue()


def _spell(values: np.ndarray) -> list[str]:
    cells: list[str] = (values.view(np.uint8) if values.dtype == bool else values).astype(str).tolist()
    if values.dtype == np.float32:  # Most readers go through a double, and so round 7.038531e-26 to its neighbour.
        for position in np.flatnonzero(np.array(list(map(float, cells)), np.float32) != values):
            cells[position] = f"{values[position]:.9g}"
    return cells
