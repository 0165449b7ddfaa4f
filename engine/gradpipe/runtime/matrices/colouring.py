"""Sharing directions: columns that have no row in common can have one, and so can rows with no column in common."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from gradpipe.jit import jit
from gradpipe.runtime.matrices.sweeps import Integers

NO_COLOUR = -1


def colour_columns(pattern: csr_array) -> Integers:
    """Each column in turn takes the first colour that none of its rows has yet. An empty one has `NO_COLOUR`."""
    by_column = pattern.tocsc()
    starts, rows = (np.asarray(part, np.int64) for part in (by_column.indptr, by_column.indices))
    return first_fit(starts, rows, pattern.shape[0])


@jit
def first_fit(starts: Integers, rows: Integers, height: int) -> Integers:
    """64 colours at a time, so that those of a row are the bits of one word."""
    colours = np.full(len(starts) - 1, NO_COLOUR)
    taken, base, is_done = np.empty(height, np.int64), 0, False
    while not is_done:
        taken[:], is_done = 0, True
        for column in range(len(colours)):
            if colours[column] != NO_COLOUR or starts[column] == starts[column + 1]:
                continue
            used = 0
            for entry in range(starts[column], starts[column + 1]):
                if (used := used | taken[rows[entry]]) == -1:
                    break
            if used == -1:
                is_done = False
                continue
            colour = 0
            while used >> colour & 1:
                colour += 1
            for entry in range(starts[column], starts[column + 1]):
                taken[rows[entry]] |= 1 << colour
            colours[column] = base + colour
        base += 64
    return colours


def long_rows(pattern: csr_array, cost: Callable[[Integers], float]) -> Integers:
    """A mask of the rows to take in reverse, at this cost. The others need about as many colours as their longest."""
    lengths = np.diff(pattern.indptr)
    occurring = np.unique(np.append(lengths, 0))
    doublings = 2 ** np.arange(int(occurring[-1]).bit_length())
    best = longest = occurring[-1]
    for limit in np.unique(occurring[np.searchsorted(occurring, np.append(0, doublings), "right") - 1]):
        if limit < best and (total := limit + cost(lengths > limit)) < best:
            best, longest = total, limit
    is_long: Integers = lengths > longest
    return is_long


def only_rows(pattern: csr_array, kept: Integers) -> csr_array:
    """With the other rows emptied."""
    if kept.all():
        return pattern
    lengths = np.diff(pattern.indptr)
    entries = np.repeat(kept, lengths)
    starts = np.append(0, np.cumsum(lengths * kept))
    return csr_array((pattern.data[entries], pattern.indices[entries], starts), pattern.shape)


def rows_of(pattern: csr_array) -> Integers:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0], dtype=pattern.indices.dtype), np.diff(pattern.indptr))


def grouped(labels: Integers, count: int) -> list[Integers]:
    """For each label from 0, the positions that have it."""
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1]) if count else []
