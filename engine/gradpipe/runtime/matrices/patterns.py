"""Finding which entries of a matrix may be other than 0, from sweeps that each carry 64 bits.

The columns start as one group, and each round cuts every group into 64. One sweep, with a bit for each part, tells
which parts of a group each row reaches. Groups that have no row in common share that sweep. A row that meets many
groups would keep them all apart, so such rows are left out, and are found in reverse, 64 at a time.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, get_index_dtype, vstack

from gradpipe.jit import jit
from gradpipe.runtime.matrices.colouring import colour_columns, grouped, long_rows, only_rows, rows_of
from gradpipe.runtime.matrices.sweeps import Bits, Integers, Matrix, Sweep

BITS = 64
COMPILE = 32  # sweeps that take about as long as building the code for the reverse ones

Admit = Callable[[int], None]  # is told how many entries there are at least, and may refuse them


def pattern_of(matrix: Matrix, admit: Admit) -> csr_array:
    height, width = matrix.rows.size, matrix.columns.size
    if not (height and width):
        return csr_array((height, width), dtype=bool)
    group = BITS
    while group < width:
        group *= BITS
    pattern, is_left_out = csr_array(np.ones((height, 1), bool)), np.zeros(height, bool)
    while group > 1:
        is_long = long_rows(pattern, lambda rows: np.count_nonzero(rows) / BITS + COMPILE)
        is_left_out |= is_long
        group //= BITS
        pattern = refined(only_rows(pattern, ~is_long), matrix.by_columns, group, admit)
    if not is_left_out.any():
        return pattern
    (left_out,) = np.nonzero(is_left_out)
    parts = [pattern]
    for start in range(0, left_out.size, BITS):
        parts.append(in_reverse(left_out[start : start + BITS], matrix.by_rows))
        admit(sum(part.nnz for part in parts))
    order = np.arange(height)
    order[left_out] = height + np.arange(left_out.size)
    return vstack(parts, "csr")[order]


def refined(pattern: csr_array, sweep: Sweep, part: int, admit: Admit) -> csr_array:
    """From the pattern of the groups, that of their parts, each of which has this many columns."""
    colours, rows = colour_columns(pattern), rows_of(pattern)
    parts = np.arange(sweep.sources.size) // part
    bits, own = np.uint64(1) << (parts % BITS).astype(np.uint64), colours[parts // BITS]
    reached = np.empty(pattern.nnz, np.uint64)
    for colour, entries in enumerate(grouped(colours[pattern.indices], colours.max() + 1)):
        reached[entries] = sweep.reach(bits * (own == colour))[rows[entries]]
    return unpacked(pattern, reached, parts[-1] + 1, admit)


def in_reverse(rows: Integers, sweep: Sweep) -> csr_array:
    bits = np.zeros(sweep.sources.size, np.uint64)
    bits[rows] = np.uint64(1) << np.arange(rows.size, dtype=np.uint64)
    reached = sweep.reach(bits)
    return unpacked(csr_array(np.ones((reached.size, 1), bool)), reached, rows.size, lambda _: None).T.tocsr()


def unpacked(pattern: csr_array, bits: Bits, width: int, admit: Admit) -> csr_array:
    """Column c becomes the columns from 64 c on, in which each entry's bits say where there is one."""
    ends = np.append(0, np.cumsum(np.bitwise_count(bits), dtype=np.int64))
    admit(count := int(ends[-1]))
    columns = set_bits(np.asarray(pattern.indices, np.int64), bits.view(np.int64), count)
    dtype = get_index_dtype(maxval=max(count, width, pattern.shape[0]))
    found = np.ones(count, bool), columns.astype(dtype), ends[pattern.indptr].astype(dtype)
    whole = csr_array(found, (pattern.shape[0], BITS * pattern.shape[1]))
    return whole[:, :width]


@jit
def set_bits(words: Integers, bits: Integers, count: int) -> Integers:
    positions, found = np.empty(count, np.int64), 0
    for word, members in zip(words, bits):  # noqa: B905 (numba has no `strict`)
        for bit in range(BITS):
            if members >> bit & 1:
                positions[found] = word * BITS + bit
                found += 1
    return positions
