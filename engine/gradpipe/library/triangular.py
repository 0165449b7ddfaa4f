"""Triangular systems. A zero on the diagonal makes the result NaN."""

from collections.abc import Callable
from math import nan

from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Call
from gradpipe.library import small
from gradpipe.library.host import items, routine, with_fitting_threads
from gradpipe.library.products import product
from gradpipe.library.scripts import MaybeViews, Script, View, Views, like_argument, tangent_rule, total, transpose_rule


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

    def in_place(script: Script, x: Tensor, a: View) -> None:
        small.substitute(script, x, a.T if transposed else a, lower != transposed)

    def expansion(call: Call, typical: Callable[[Expr], float]) -> Block | None:
        a, b = call.arguments
        return small.for_each_column([a], b, call.results[0], in_place) if small.is_small(a.shape[-1]) else None

    name = f"solve_{'lower' if lower else 'upper'}{'_transposed' * transposed}"
    return register(Callee(name, like_argument(1), compute, tangent, transpose, expansion))


SOLVE_TRIANGULAR = {(lower, flip): triangular_solver(lower, flip) for lower in (False, True) for flip in (False, True)}
