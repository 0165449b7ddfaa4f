"""Linear algebra: shapes, types and broadcasting, around the library's calls."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Annotated

from gradpipe.ir import build
from gradpipe.ir.expr import Const, Expr
from gradpipe.language.applications import Application
from gradpipe.language.arrays import UNIT, Array
from gradpipe.language.builtins.arguments import ZERO, Flag, Operand, Results, one_of
from gradpipe.language.builtins.calling import Failure, called
from gradpipe.language.builtins.shaping import matrix_transpose, reshaped, triangle
from gradpipe.language.builtins.table import builtin
from gradpipe.language.joining import concatenated
from gradpipe.language.shapes import broadcast
from gradpipe.language.values import Complex, Value
from gradpipe.library.cholesky import CHOLESKY
from gradpipe.library.decompositions import EIGH, QR, SVD
from gradpipe.library.determinants import DET
from gradpipe.library.elimination import LOGDET, LU, SOLVE
from gradpipe.library.exponential import EXPM
from gradpipe.library.triangular import SOLVE_TRIANGULAR

LARGEST_POLYNOMIAL = 4  # determinants up to this size are written out
SINGULAR = Failure("singular", lambda pivot: build.equal(pivot, 0), operand=0)
INDEFINITE = Failure("not positive definite", lambda pivot: ~(pivot > 0))


def matrices(use: Application, a: Array) -> Array:
    use.need_rank(a, 2)
    use.real(a.value)
    return use.floating(a)


def squared_off(use: Application, a: Array) -> Array:
    use.need_rank(a, 2)
    side = use.need_equal(a.axes[-2], a.axes[-1], f"{use.name} takes square matrices")
    return replace(a, axes=(*a.axes[:-2], side, side))


def square(use: Application, a: Array) -> Array:
    return matrices(use, squared_off(use, a))


def symmetric(use: Application, a: Array) -> Array:
    a = use.reusable(square(use, a))
    return use("*", use("+", a, matrix_transpose(use, a)), Array.literal(0.5))


def solved(use: Application, a: Array, b: Array, solver: Callable[[Array, Array], Array]) -> Array:
    """`solver` gets real matrices of one type and one batch."""
    a = squared_off(use, a)
    use.need_rank(b, 1)
    if b.rank == 1:
        x = solved(use, a, b.reindexed((*b.axes, UNIT), lambda index: index[:1]), solver)
        return x.reindexed(x.axes[:-1], lambda index: [*index, ZERO])
    rule = "they must be equal; to solve for a batch of vectors, write b[..., None]"
    side = use.need_equal(a.axes[-1], b.axes[-2], rule)
    a, b = replace(a, axes=(*a.axes[:-2], side, side)), replace(b, axes=(*b.axes[:-2], side, b.axes[-1]))
    if a.is_complex or b.is_complex:
        return solved_in_parts(use, a, b, solver)
    if a.rank == 2 and b.rank > 2:  # one factorisation serves the whole batch, as more columns
        wide = b.permuted([b.rank - 2, *range(b.rank - 2), b.rank - 1])
        columns = reshaped(use, wide, [side, use.new_axis(build.product(wide.shape[1:]))])
        x = reshaped(use, solved(use, a, columns, solver), wide.axes)
        return x.permuted([*range(1, b.rank - 1), 0, b.rank - 1])
    batch = broadcast(use.context, use.place, a.axes[:-2], b.axes[:-2])
    dtype = use.floating(use("+", Array((), a.value), Array((), b.value))).dtype
    a, b = (
        x if x.shape[:-2] == tuple(k.extent for k in batch) else Array((*batch, *x.axes[-2:]), x.stretchable)
        for x in (a, b)
    )
    return solver(*(use.settling_as(dtype)(dtype, x) for x in (a, b)))


def solved_in_parts(use: Application, a: Array, b: Array, solver: Callable[[Array, Array], Array]) -> Array:
    """A complex system is a real one of twice the size, or if only b is complex, with twice the columns."""
    (a_re, a_im), (b_re, b_im) = ((use("real", x), use("imag", x)) for x in (use.addressable(a), use.addressable(b)))
    axis = -2 if a.is_complex else -1
    if a.is_complex:
        rows = [concatenated(use, pair, a.rank - 1) for pair in ([a_re, use("unary -", a_im)], [a_im, a_re])]
        a = concatenated(use, rows, a.rank - 2)
    x = solved(use, a, concatenated(use, [b_re, b_im], b.rank + axis), solver)

    def element(index: list[Expr]) -> Complex:
        other = list(index)
        other[axis] += b.shape[axis]
        return Complex(*x.at(index).parts, *x.at(other).parts)

    return Array.generate((*x.axes[:-2], *b.axes[-2:]), element)


@builtin(makes_floats=True)
def solve(use: Application, a: Operand, b: Operand) -> Array:
    def solver(a: Array, b: Array) -> Array:
        a = use.reusable(a)
        return called(use, SOLVE[False], a, *called(use, LU, a), b, failure=replace(SINGULAR, operand=1))[0]

    return solved(use, a, b, solver)


@builtin(makes_floats=True)
def solve_triangular(use: Application, a: Operand, b: Operand, lower: Flag = False) -> Array:
    if a.is_complex:
        return solve(use, triangle(use.called("tril" if lower else "triu"), squared_off(use, a)), b)
    return solved(use, a, b, lambda a, b: called(use, SOLVE_TRIANGULAR[lower, False], a, b, failure=SINGULAR)[0])


@builtin(makes_floats=True)
def inv(use: Application, a: Operand) -> Array:
    a = squared_off(use, a)
    return solve(use, a, Array.generate(a.axes[-2:], lambda index: Value.of(build.equal(*index))))


@builtin(makes_floats=True)
def cholesky(use: Application, a: Operand) -> Array:
    return called(use, CHOLESKY, symmetric(use, a), failure=INDEFINITE)[0]


@builtin(makes_floats=True)
def logdet(use: Application, a: Operand) -> Array:
    a = use.reusable(square(use, a))
    return called(use, LOGDET, a, *called(use, LU, a))[0]


@builtin(makes_floats=True)
def det(use: Application, a: Operand) -> Array:
    a = square(use, a)
    if not (isinstance(side := a.shape[-1], Const) and side.value <= LARGEST_POLYNOMIAL):
        return called(use, DET, a)[0]
    a = use.addressable(a)

    def element(batch: list[Expr]) -> Value:
        @cache
        def minor(columns: tuple[int, ...]) -> Expr:
            """Of the first rows."""
            row, total = build.const(len(columns) - 1), build.const(not columns, a.dtype)
            for k, column in enumerate(columns):
                entry = Array((), a.at([*batch, row, build.const(column)])).expr
                total = entry * minor(columns[:k] + columns[k + 1 :]) - total
            return total

        return Value.of(minor(tuple(range(int(side.value)))))

    return Array.generate(a.axes[:-2], element)


@builtin(makes_floats=True)
def eigh(use: Application, a: Operand) -> Results:
    return Results(called(use, EIGH, symmetric(use, a)))


@builtin(makes_floats=True)
def svd(use: Application, a: Operand, full_matrices: Flag = False) -> Results:
    if full_matrices:
        raise use.place.error("svd gives only the reduced factors; leave out full_matrices")
    return Results(called(use, SVD, matrices(use, a)))


@builtin(makes_floats=True)
def qr(use: Application, a: Operand, mode: Annotated[str, one_of("reduced")] = "reduced") -> Results:
    return Results(called(use, QR, matrices(use, a)))


@builtin(makes_floats=True)
def expm(use: Application, a: Operand) -> Array:
    return called(use, EXPM, square(use, a))[0]
