"""Triangular systems. A zero on the diagonal makes the result NaN."""

from collections.abc import Callable, Sequence
from math import nan

from gradpipe.ir import build
from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Call
from gradpipe.library import medium, small
from gradpipe.library.host import items, routine, with_fitting_threads
from gradpipe.library.products import product
from gradpipe.library.scripts import MaybeViews, Script, View, Views, like_argument, tangent_rule, total, transpose_rule
from gradpipe.library.small import Matrix, less_products


def substituted(a: Matrix, b: Sequence[Expr], lower: bool, scales: Sequence[Expr] | None) -> list[Expr]:
    """`scales` are the reciprocals of the diagonal, unless that is all ones."""
    if not lower:
        return substituted([row[::-1] for row in a[::-1]], b[::-1], True, scales and scales[::-1])[::-1]
    x: list[Expr] = []
    for i, row in enumerate(a):
        x.append(less_products(b[i], row, x) * (scales[i] if scales else 1))
    return x


def reciprocals(a: Matrix) -> list[Expr]:
    """Of the diagonal: all NaN if it has a zero."""
    is_regular = build.all_of(~build.equal(row[i], 0) for i, row in enumerate(a))
    one = build.select(is_regular, build.const(1, a[0][0].dtype), nan)
    return [one / row[i] for i, row in enumerate(a)]


def triangular_solver(lower: bool, transposed: bool) -> Callee:
    """x from (a, b), where the triangle of a, or its transpose, times x is b."""

    @with_fitting_threads
    def compute(arguments: Arrays, results: Arrays) -> None:
        results[0][...] = arguments[1]
        solve = routine("blas", "trsm", results[0])
        for a, x in items(arguments[0], results[0]):
            solve(1, a.T, x.T, side=1, lower=not lower, trans_a=transposed, overwrite_b=True)
        results[0][~arguments[0].diagonal(0, -2, -1).all(axis=-1)] = nan

    @tangent_rule
    def tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
        (a, _), (x,), (da, db) = arguments, results, tangents
        used = da and da.where(lambda i, j: j <= i if lower else i <= j)
        change = total(db, used and -product(script, used.T if transposed else used, x))
        return [script.call(SOLVE_TRIANGULAR[lower, transposed], a, change)]

    @transpose_rule
    def transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
        return script.call(SOLVE_TRIANGULAR[lower, not transposed], arguments[0], cotangent)

    def column(a: Matrix, b: Sequence[Expr]) -> list[Expr]:
        return substituted(small.transposed(a) if transposed else a, b, lower != transposed, reciprocals(a))

    def in_place(script: Script, x: Tensor, a: View) -> None:
        medium.substitute(script, x, a.T if transposed else a, lower != transposed)

    def expansion(call: Call, typical: Callable[[Expr], float]) -> Block | None:
        a, b = call.arguments
        if small.is_small(a.shape[-1]):
            return small.for_each_column([a], b, call.results[0], column)
        return medium.for_each_column([a], b, call.results[0], in_place) if medium.is_medium(a.shape[-1]) else None

    name = f"solve_{'lower' if lower else 'upper'}{'_transposed' * transposed}"
    return register(Callee(name, like_argument(1), compute, tangent, transpose, expansion))


SOLVE_TRIANGULAR = {(lower, flip): triangular_solver(lower, flip) for lower in (False, True) for flip in (False, True)}
