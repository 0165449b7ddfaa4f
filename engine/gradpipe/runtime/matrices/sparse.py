"""A sparse matrix: its pattern, the directions that its columns and rows share, and where each entry turns up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from gradpipe.dtypes import as_complex
from gradpipe.errors import Error
from gradpipe.jit import jit
from gradpipe.results import Arrays
from gradpipe.runtime.matrices.colouring import colour_columns, grouped, long_rows, only_rows, rows_of
from gradpipe.runtime.matrices.patterns import pattern_of
from gradpipe.runtime.matrices.sweeps import Integers, Matrix, Sweep, batches

ENTRY_BYTES = 64  # at the height of planning
REVERSE_COST = 2  # directions by columns that one by rows is worth

Key = tuple[str, str]


@dataclass(frozen=True)
class Piece:
    """Some `entries` of a block, or else all, are at these flat `positions` of what a sweep gives for its `target`."""

    block: Key
    target: str
    positions: Integers
    entries: Integers | None


@dataclass(frozen=True)
class Batch:
    is_by_rows: bool
    colours: Integers
    directions: range
    pieces: list[Piece]


@dataclass(frozen=True)
class Plan:
    patterns: dict[Key, csr_array]
    batches: list[Batch]

    def blocks(self, matrix: Matrix) -> dict[str, Any]:
        """By `ROW/COLUMN`, with a row and a column for each element of the one and of the other."""
        values = {key: np.empty(each.nnz, matrix.rows.arrays[key[0]].dtype) for key, each in self.patterns.items()}
        for batch in self.batches:
            swept = (matrix.by_rows if batch.is_by_rows else matrix.by_columns).along(batch.colours, batch.directions)
            for piece in batch.pieces:
                source, block = swept[piece.target].reshape(-1), values[piece.block]
                if piece.entries is None:
                    gather(source, piece.positions, block)
                else:
                    block[piece.entries] = source[piece.positions]
        return {
            f"{row}/{column}": packed(
                csr_array((values[row, column], pattern.indices.copy(), pattern.indptr.copy()), pattern.shape),
                row in matrix.complex_names,
                column in matrix.complex_names,
            )
            for (row, column), pattern in self.patterns.items()
        }


@jit
def gather(source: NDArray[Any], positions: Integers, target: NDArray[Any]) -> None:
    """NumPy's `take` would widen the positions first."""
    for entry, position in enumerate(positions):
        target[entry] = source[position]


class Planner:
    """Keeps the last plan of each kind of matrix, which serves while the shapes and the `deciding` inputs stay."""

    def __init__(self, memory_limit: int) -> None:
        self.memory_limit = memory_limit
        self.last: dict[str, tuple[object, Plan]] = {}

    def plan(self, matrix: Matrix, inputs: Arrays, deciding: Sequence[str], variant: object) -> Plan:
        shapes = [array.shape for array in (*inputs.values(), *matrix.rows.arrays.values())]
        key = variant, shapes, [np.asarray(inputs[name]).tobytes() for name in deciding]
        if (last := self.last.get(matrix.name)) is None or last[0] != key:
            last = self.last[matrix.name] = key, planned(matrix, self.memory_limit)
        return last[1]


def planned(matrix: Matrix, limit: int) -> Plan:
    """Most rows are found by columns. A few long ones, such as a sum over everything, are cheaper by rows."""

    def admit(entries: int) -> None:
        if entries * ENTRY_BYTES > limit:
            raise Error(
                "too_large",
                f"The sparse {matrix.name} has at least {entries:,} entries, and needs {entries * ENTRY_BYTES:,} bytes"
                f" of memory; the limit is {limit:,} (GRADPIPE_MAX_MEMORY_BYTES). Name fewer inputs in wrt, or use"
                " jvp, gradient or hvp.",
            )

    whole = pattern_of(matrix, admit)
    is_long = long_rows(whole, lambda rows: REVERSE_COST * np.bincount(only_rows(whole, rows).indices).max(initial=0))
    colourings = colour_columns(only_rows(whole, ~is_long)), colour_columns(only_rows(whole, is_long).T.tocsr())
    patterns = {
        (row, column): whole[rows, columns]
        for row, rows in matrix.rows.spans.items()
        for column, columns in matrix.columns.spans.items()
    }
    found = []
    for is_by_rows, colours in zip((False, True), colourings, strict=True):
        own = [Batch(is_by_rows, colours, each, []) for each in batches(colours.max(initial=-1) + 1)]
        for key, pattern in patterns.items() if own else ():
            is_own = is_long[matrix.rows.spans[key[0]]] == is_by_rows
            place_entries(own, key, pattern, is_own, matrix.by_rows if is_by_rows else matrix.by_columns)
        found += own
    return Plan(patterns, found)


def place_entries(own: list[Batch], key: Key, pattern: csr_array, rows: Integers, sweep: Sweep) -> None:
    """Tells each batch which entries of these rows it gives."""
    first = own[0]
    (entries,) = np.nonzero(np.repeat(rows, np.diff(pattern.indptr)))
    ends = [(key[0], rows_of(pattern)[entries]), (key[1], pattern.indices[entries])]
    (target, targets), (source, sources) = ends[::-1] if first.is_by_rows else ends
    numbers, positions = np.divmod(first.colours[sweep.sources.spans[source]][sources], len(first.directions))
    positions += targets * np.int64(len(first.directions))
    positions = positions.astype(np.uint32 if positions.max(initial=0) < 2**32 else np.uint64)
    for batch, chosen in zip(own, grouped(numbers, len(own)), strict=True):
        if chosen.size:
            is_all = chosen.size == pattern.nnz
            batch.pieces.append(Piece(key, target, positions[chosen], None if is_all else entries[chosen]))


def packed(block: csr_array, is_result_complex: bool, is_input_complex: bool) -> csr_array:
    """As complex numbers, like a dense block: from pairs of rows, or if the result is real, from pairs of columns."""
    if not (is_result_complex or is_input_complex):
        return block
    places, shape, axis = [rows_of(block), block.indices], list(block.shape), 0 if is_result_complex else 1
    parts = np.zeros((block.nnz, 2), block.dtype)
    parts[np.arange(block.nnz), places[axis] % 2] = block.data
    places[axis], shape[axis] = places[axis] // 2, shape[axis] // 2
    return coo_array((as_complex(parts), places), shape).tocsr()
