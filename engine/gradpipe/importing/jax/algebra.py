"""Products, factorisations and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

from gradpipe.importing import arrays
from gradpipe.importing.arrays import call, cast, formula, iota, moved, unsqueeze, where
from gradpipe.importing.control import Step, Values, loop
from gradpipe.importing.extents import least
from gradpipe.importing.indexing import Index, at, indexed, inside, integer, scattered, take, take_along
from gradpipe.importing.jax.walker import PRIMITIVES, Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value

MATRIX_TIMES_DENSE = (((1,), (0,)), ((), ()))


@primitive("dot_general")
def dot(equation: Equation, a: Value, b: Value, *, dimension_numbers: Any) -> Value:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    shared = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    left, right = [*range(a.rank)], [shared.get(axis, a.rank + axis) for axis in range(b.rank)]
    kept = [*a_batch, *(label for label in left + right if label not in shared.values())]
    return arrays.contracted([cast(a, equation.dtype), cast(b, equation.dtype)], [left, right], kept)


def check_sparse(entries: Value, dimension_numbers: Any) -> None:
    if entries.rank != 1 or tuple(tuple(map(tuple, pair)) for pair in dimension_numbers) != MATRIX_TIMES_DENSE:
        raise UnsupportedError("other than as one sparse matrix times a dense array")


@primitive("bcsr_dot_general")
def row_product(
    equation: Equation, entries: Value, columns: Value, starts: Value, x: Value, *, dimension_numbers: Any
) -> Value:
    check_sparse(entries, dimension_numbers)

    def element(index: Index) -> str:
        (row, *rest), p = index, equation.builder.index(x.rank + 1)[-1]
        term = f"{at(entries, [p])} * {at(x, [integer(columns, [p]), *rest])}"
        return f"sum({term} for {p} in range({at(starts, [row])}, {at(starts, [row + 1])}))"

    return indexed(equation.builder, equation.dtype, equation.shape, element)


@primitive("bcoo_dot_general")
def coordinate_product(equation: Equation, entries: Value, places: Value, x: Value, *, dimension_numbers: Any) -> Value:
    """An entry whose place is outside the matrix is padding."""
    check_sparse(entries, dimension_numbers)

    def term(index: Index) -> str:
        column = integer(places, [index[0], 1])
        return f"{at(entries, index[:1])} * {at(x, [column, *index[1:]])} if {column} < {x.shape[0]} else 0"

    def target(point: Index) -> tuple[Index, list[str]]:
        return [row := integer(places, [point[0], 0]), *point[1:]], inside(row, equation.shape[0])

    terms = indexed(equation.builder, equation.dtype, [*entries.shape, *x.shape[1:]], term)
    return scattered(equation.builder.filled(0, equation.dtype, equation.shape), terms, target, "sum")


def transposed(a: Value) -> Value:
    return moved(a, -1, -2)


def compared(a: Value, relation: str) -> Value:
    """Each element's row with its column."""
    return formula(f"{{}} {relation} {{}}", iota(a, a.rank - 2), iota(a, a.rank - 1), dtype="bool")


def mirrored(a: Value, lower: bool = True) -> Value:
    """JAX reads one triangle, where the language takes the mean of both."""
    return where(compared(a, ">=" if lower else "<="), a, transposed(a))


@primitive("triangular_solve")
def triangular_solve(
    _: Equation,
    a: Value,
    b: Value,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Value:
    a = formula("conj({})", a) if conjugate_a and "complex" in a.dtype else a
    a = where(compared(a, "=="), 1, a) if unit_diagonal else a
    if transpose_a == left_side:
        a, lower = transposed(a), not lower
    return (
        arrays.solve_triangular(a, b, lower)
        if left_side
        else transposed(arrays.solve_triangular(a, transposed(b), lower))
    )


@primitive("eigh")
def eigh(_: Equation, a: Value, *, lower: bool, subset_by_index: Any) -> Sequence[Value]:
    if subset_by_index is not None:
        raise UnsupportedError("with subset_by_index")
    return arrays.factorised("eigh", mirrored(a, lower))[::-1]


@primitive("svd")
def svd(equation: Equation, a: Value, *, compute_uv: bool, full_matrices: bool) -> Sequence[Value]:
    m, n = a.shape[-2:]
    if compute_uv and full_matrices and m != n and any(equation.used[1:]):
        raise UnsupportedError("with full_matrices")
    u, s, vh = arrays.factorised("svd", a)
    return [s, u, vh] if compute_uv else [s]


@primitive("qr")
def qr(_: Equation, a: Value, *, full_matrices: bool, pivoting: bool) -> Sequence[Value]:
    m, n = a.shape[-2:]
    if pivoting or (full_matrices and least(m, n) != m):
        raise UnsupportedError("with pivoting or full_matrices")
    return arrays.factorised("qr", a)


def exchanged(order: Value, k: Value, pivot: Value) -> Value:
    """The positions along its last axis, with k and the pivot changing places."""
    template = "where({0} == {1}, {2}, where({0} == {2}, {1}, {0}))"
    return formula(template, iota(order, order.rank - 1), k, unsqueeze(pivot, pivot.rank), dtype="int64")


@primitive("lu")
def lu(equation: Equation, a: Value) -> Sequence[Value]:
    """Gaussian elimination with partial pivoting. A plain `solve` or `det` never comes here."""
    down, across = a.rank - 2, a.rank - 1

    def step(k: Value, states: Values) -> Step:
        a, order = states
        candidates = formula("where({} < {}, -1, abs({}))", iota(order, down), k, take(a, k, across), dtype="float64")
        pivot = arrays.reduced("argmax", candidates, [down])
        rows = exchanged(order, k, pivot)
        a = take_along(a, arrays.broadcast(unsqueeze(rows, across), a.shape), down)
        top, column = unsqueeze(take(a, k, down), down), unsqueeze(take(a, k, across), across)
        factor = formula("where({1} == 0, {0}, {0} / {1})", column, unsqueeze(take(top, k, across), across))
        template = "where({0} <= {2} or {1} < {2}, {3}, where({1} == {2}, {4}, {3} - {4} * {5}))"
        a = formula(template, iota(a, down), iota(a, across), k, a, factor, top)
        return Step([a, take_along(order, rows, down)], [pivot])

    start = arrays.broadcast(arrays.arange(a, a.shape[down]), a.shape[:-1])
    factors, order, pivots = loop(equation.builder, least(*a.shape[-2:]), [a, start], step)
    return [factors, moved(pivots, 0, -1), order]


@primitive("lu_pivots_to_permutation")
def permutation(equation: Equation, pivots: Value) -> Sequence[Value]:
    last = pivots.rank - 1

    def step(k: Value, states: Values) -> Step:
        return Step([take_along(states[0], exchanged(states[0], k, take(pivots, k, last)), last)])

    start = arrays.broadcast(arrays.arange(pivots, equation.shape[last]), equation.shape)
    return loop(equation.builder, pivots.shape[last], [start], step)


@primitive("tridiagonal_solve")
def tridiagonal_solve(equation: Equation, below: Value, diagonal: Value, above: Value, b: Value) -> Value:
    """Without pivoting, which a matrix with a dominant diagonal doesn't need."""
    builder, axis, count = equation.builder, b.rank - 2, b.shape[-2]
    rows = [*(unsqueeze(x, x.rank) for x in (below, diagonal, above)), b]
    zeros = [builder.filled(0, b.dtype, arrays.with_extent(x.shape, axis)) for x in rows[2:]]

    def eliminate(t: Value, states: Values) -> Step:
        low, middle, high, right = (take(x, t, axis) for x in rows)
        pivot = formula("{} - {} * {}", middle, low, states[0])
        found = [formula("{} / {}", high, pivot), formula("({} - {} * {}) / {}", right, low, states[1], pivot)]
        return Step(found, found)

    def substitute(t: Value, states: Values) -> Step:
        ratio, rest = (take(arrays.flip(x, [0]), t, 0) for x in eliminated)
        return Step(found := [formula("{} - {} * {}", rest, ratio, states[0])], found)

    eliminated = loop(builder, count, zeros, eliminate)[2:]
    return moved(arrays.flip(loop(builder, count, zeros[1:], substitute)[1], [0]), 0, axis)


@primitive("fft")
def fft(equation: Equation, x: Value, *, fft_type: Any, fft_lengths: Sequence[Any]) -> Value:
    name, axes = fft_type.name.lower(), tuple(range(x.rank - len(fft_lengths), x.rank))
    if name == "irfft" and axes[1:]:
        x = call(f"ifftn({{}}, axes={axes[:-1]})", x)
    length = f", {equation.shape[-1]}" if name == "irfft" else ""
    x = call(f"{name}({{}}{length})", x, shape=equation.shape, dtype=equation.dtype)
    return call(f"{name.removeprefix('r')}n({{}}, axes={axes[:-1]})", x) if name != "irfft" and axes[1:] else x


PRIMITIVES["cholesky"] = lambda _, a: call("cholesky({})", mirrored(a))
