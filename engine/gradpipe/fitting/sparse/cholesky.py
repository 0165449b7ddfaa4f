"""The Cholesky factor of J'J plus a diagonal, which is found from the sparse J without forming that product.

In a good order, the factor's first columns stay sparse: these are its *head*. The rest fill in, and that *tail* is a
dense triangle for LAPACK. In a bundle adjustment the points are the head, and the cameras the tail.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csc_array, csr_array, diags_array
from scipy.sparse.linalg import spilu

from gradpipe.jit import jit

Vector = NDArray[np.float64]
Integers = NDArray[np.integer]
Compressed = tuple[Integers, Integers, Vector]  # a matrix's starts, indices and values

DENSE_SPEED = 25  # LAPACK's multiplications in the time of a sparse one
ENTRY_BYTES = 32  # in the head: its place by row and by column, its value, and the inverse's


def with_values(matrix: csr_array, values: NDArray[np.generic]) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def sparing_order(pattern: csr_array) -> Integers:
    """Minimum degree, on groups of columns that have the same rows. Groups that meet very many others come last."""
    signatures = np.random.default_rng(0).random(pattern.shape[0]) @ pattern
    _, firsts, group_of = np.unique(signatures, return_index=True, return_inverse=True)
    chosen = pattern[:, np.sort(firsts)]
    graph = (chosen.T @ chosen).tocsc().astype(bool)
    is_few = np.diff(graph.indptr) <= 10 * firsts.size**0.5
    ranks = firsts.size + np.arange(firsts.size)
    if is_few.any():  # SciPy gives its ordering only with a factor, so it gets one from which everything drops out
        dominant = graph[is_few][:, is_few] * 1e-20 + diags_array(np.ones(is_few.sum()))
        ranks[is_few] = spilu(dominant.tocsc(), drop_tol=0.1, fill_factor=1, permc_spec="MMD_AT_PLUS_A").perm_c
    return np.argsort(ranks[np.argsort(np.argsort(firsts))][group_of], kind="stable")


class Layout:
    """What the pattern of J decides: the order, the `head`'s length, and the multiplications and bytes of a factor."""

    def __init__(self, jacobian: csr_array, most_entries: int) -> None:
        self.size = size = jacobian.shape[1]
        pattern = with_values(jacobian, np.ones(jacobian.nnz, bool))
        self.order = sparing_order(pattern)
        self.ranks = np.argsort(self.order)
        by_column = pattern.tocsc()
        self._meetings = by_column.indptr, by_column.indices, self.order
        counts = np.zeros(size, np.int64)
        is_counted = trace_rows(*self._meetings, pattern.shape[0], size, most_entries, counts, np.empty(0, np.int32))
        tails = np.arange(size, -1.0, -1)
        works = np.append(0, np.cumsum(counts**2.0)) / 2 + tails**3 / (6 * DENSE_SPEED)
        self.head, self._height = int(works.argmin()), pattern.shape[0]
        self._starts = np.append(0, np.cumsum(counts[: self.head]))
        self.work = float(works.min() + np.sum(np.diff(pattern.indptr) ** 2.0)) if is_counted else np.inf
        self.bytes = int(ENTRY_BYTES * self._starts[-1] + 4 * tails[self.head] ** 2)

    @cached_property
    def below(self) -> tuple[csc_array, csr_array]:
        """The head's entries below the diagonal, by column and by row."""
        rows = np.empty(self._starts[-1], np.int32)
        trace_rows(*self._meetings, self._height, self.head, rows.size, self._starts[:-1].copy(), rows)
        by_column = csc_array((np.ones(rows.size, bool), rows, self._starts.astype(np.int32)), (self.size, self.head))
        return by_column, by_column.tocsr()


@dataclass(frozen=True)
class Factor:
    """L, with its rows and columns in the layout's order. The `tail` is L' in LAPACK's rectangular packed form."""

    layout: Layout
    head: Compressed
    diagonal: Vector
    tail: Vector

    @staticmethod
    def of(layout: Layout, jacobian: csr_array, units: Vector, added: Vector) -> "Factor | None":
        """With J's columns times their units. None unless the matrix is positive definite."""
        (by_column, by_row), length = layout.below, layout.size - layout.head
        head = by_column.indptr, by_column.indices, np.empty(by_column.nnz)
        diagonal, tail = np.empty(layout.head), np.empty(length * (length + 1) // 2)
        rows, columns = ((each.indptr, each.indices, each.data) for each in (jacobian, jacobian.tocsc()))
        order = layout.order, layout.ranks
        eliminate(rows, columns, units, added, *order, by_row.indptr, by_row.indices, head, diagonal, tail)
        if not (diagonal > 0).all() or (length and lapack.dpftrf(length, tail, overwrite_a=True)[1]):
            return None
        return Factor(layout, head, diagonal, tail)

    def solve(self, right: Vector) -> Vector:
        x, head = right[self.layout.order], self.layout.head
        substitute(self.head, self.diagonal, x, is_transposed=False)
        if head < x.size:
            x[head:] = lapack.dpftrs(x.size - head, self.tail, x[head:, None])[0][:, 0]
        substitute(self.head, self.diagonal, x, is_transposed=True)
        return x[self.layout.ranks]

    def into_inverse_diagonal(self) -> Vector:
        """The factor is used up."""
        if length := self.layout.size - self.layout.head:
            lapack.dpftri(length, self.tail, overwrite_a=True)
        diagonal: Vector = invert(self.head, self.diagonal, self.tail, length)[self.layout.ranks]
        return diagonal


@jit
def trace_rows(
    starts: Integers,
    met: Integers,
    order: Integers,
    height: int,
    head: int,
    most: int,
    ends: Integers,
    rows: Integers,
) -> bool:
    """Each entry of L's first `head` columns advances its column's end, and joins any `rows`. False beyond the `most`.

    Row k has the columns on the way up the elimination tree from the first column of each row of J that k meets.
    """
    size = len(order)
    parents, seen, firsts = np.full(size, size), np.full(size, -1), np.full(height, size)
    for k in range(size):
        for row in met[starts[order[k]] : starts[order[k] + 1]]:
            firsts[row] = min(firsts[row], k)
            column = firsts[row]
            while column < min(k, head) and seen[column] != k:
                if len(rows):
                    rows[ends[column]] = k
                ends[column] += 1
                most -= 1
                seen[column], parents[column] = k, min(parents[column], k)
                column = parents[column]
        if most < 0:
            return False
    return True


@jit
def packed(i: int, j: int, length: int) -> int:
    """Where the tail holds row i of column j, for i <= j."""
    half, height = length // 2, length | 1
    return i + (j - half) * height if j >= half else j + half + 1 + i * height


@jit
def eliminate(
    j_rows: Compressed,
    j_columns: Compressed,
    units: Vector,
    added: Vector,
    order: Integers,
    ranks: Integers,
    row_starts: Integers,
    row_columns: Integers,
    head: Compressed,
    diagonal: Vector,
    tail: Vector,
) -> None:
    """Row by row: J'J's row, less what the head's columns take from it, is L's row or the tail's."""
    (starts, rows, values), size, first = head, len(order), len(diagonal)
    (j_starts, j_indices, j_values), (met_starts, met, met_values) = j_rows, j_columns
    ends, work = starts[:-1].copy(), np.zeros(size)
    for k in range(size):
        work[k] = added[order[k]]
        for entry in range(met_starts[order[k]], met_starts[order[k] + 1]):
            row, factor = met[entry], met_values[entry] * units[order[k]]
            for other in range(j_starts[row], j_starts[row + 1]):
                rank = ranks[j_indices[other]]
                if rank <= k:
                    work[rank] += factor * j_values[other] * units[j_indices[other]]
        for column in row_columns[row_starts[k] : row_starts[k + 1]]:
            factor = work[column] / diagonal[column]
            values[ends[column]] = factor
            ends[column] += 1
            work[column] = 0
            for entry in range(np.uint32(starts[column]), np.uint32(ends[column])):  # a sign would be tested
                work[np.uint32(rows[entry])] -= factor * values[entry]
        if k < first:
            diagonal[k], work[k] = np.sqrt(work[k]), 0
        for column in range(first, k + 1):
            tail[packed(column - first, k - first, size - first)], work[column] = work[column], 0


@jit
def substitute(head: Compressed, diagonal: Vector, x: Vector, is_transposed: bool) -> None:
    starts, rows, values = head
    for column in range(len(diagonal) - 1, -1, -1) if is_transposed else range(len(diagonal)):
        if is_transposed:
            for entry in range(starts[column], starts[column + 1]):
                x[column] -= values[entry] * x[rows[entry]]
        x[column] /= diagonal[column]
        if not is_transposed:
            for entry in range(starts[column], starts[column + 1]):
                x[rows[entry]] -= values[entry] * x[column]


@jit
def invert(head: Compressed, diagonal: Vector, tail: Vector, length: int) -> Vector:
    """The inverse's diagonal, by Takahashi's recurrence, which needs the inverse only where L has entries.

    The `tail` holds the inverse's already, and the head's columns are replaced by the inverse's, from the last.
    """
    (starts, rows, values), first = head, len(diagonal)
    found = np.empty(first + length)
    for k in range(length):
        found[first + k] = tail[packed(k, k, length)]
    for column in range(first - 1, -1, -1):
        own = slice(starts[column], starts[column + 1])
        below, weights = rows[own], values[own] / diagonal[column]
        inverse = -weights * found[below]
        for p, j in enumerate(below):
            entry = starts[min(j, first)]
            for q in range(p + 1, len(below)):
                while j < first and rows[entry] != below[q]:
                    entry += 1
                shared = values[entry] if j < first else tail[packed(j - first, below[q] - first, length)]
                inverse[p] -= shared * weights[q]
                inverse[q] -= shared * weights[p]
        found[column] = diagonal[column] ** -2 - np.sum(weights * inverse)
        values[own] = inverse
    return found
