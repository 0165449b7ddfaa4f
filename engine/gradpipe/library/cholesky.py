"""The Cholesky factor L of a symmetric matrix, which is NaN unless that is positive definite.

Its derivative and its adjoint are calls of their own, each the solution of a linear equation:

    change    the lower triangular F with   F L.T + L F.T = E
    adjoint   the symmetric G with          tril(2 G L) = tril(C)
"""

from collections.abc import Callable
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir import build
from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.ir.expr import Expr
from gradpipe.ir.statements import Block, Call
from gradpipe.library import small
from gradpipe.library.host import items, routine, with_fitting_threads
from gradpipe.library.products import product
from gradpipe.library.scripts import MaybeViews, Script, View, Views, like_argument, tangent_rule, total, transpose_rule
from gradpipe.library.triangular import SOLVE_TRIANGULAR

PANEL = 48  # columns


@with_fitting_threads
def compute_cholesky(arguments: Arrays, results: Arrays) -> None:
    results[0][...] = arguments[0]
    factorise = routine("lapack", "potrf", results[0])
    for (factor,) in items(results[0]):
        _, failed = factorise(factor.T, lower=False, overwrite_a=True)
        if failed or np.isnan(factor[-1, -1]):
            factor[...] = nan


def expand_cholesky(call: Call, typical: Callable[[Expr], float]) -> Block | None:
    (a,) = call.arguments
    return small.for_each_item([a], call.results, small.cholesky) if small.is_small(a.shape[-1]) else None


@tangent_rule
def tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    return [script.call(CHANGE, *results, total(*tangents))]


def both_sides(script: Script, factor: View, matrix: View, transposed: bool) -> View:
    """inv(L) S inv(L).T, or the same with L.T, where S is the matrix's symmetric part."""
    solve, symmetric = (
        SOLVE_TRIANGULAR[True, transposed],
        (matrix + matrix.T).times(lambda *_: build.const(0.5, matrix.dtype)),
    )
    return script.call(solve, factor, script.call(solve, factor, symmetric).T)


def halved_triangle(matrix: View) -> View:
    halved = matrix.times(lambda _, i, j: build.select(j < i, build.const(1, matrix.dtype), 0.5))
    return halved.where(lambda i, j: j <= i)


def expand_change(call: Call, typical: Callable[[Expr], float]) -> Block:
    script, (factor, along) = Script(call.results[0].stage), map(View.of, call.arguments)
    script.write(call.results[0], product(script, factor, halved_triangle(both_sides(script, factor, along, False))))
    return tuple(script.statements)


def expand_adjoint(call: Call, typical: Callable[[Expr], float]) -> Block | None:
    script, (factor, seed) = Script(call.results[0].stage), map(View.of, call.arguments)
    if not small.is_small(factor.shape[-1]):
        return None
    inner = product(script, factor.T, seed.where(lambda i, j: j <= i))
    script.write(call.results[0], both_sides(script, factor, halved_triangle(inner), True))
    return tuple(script.statements)


def inverted(factor: NDArray[Any]) -> NDArray[Any]:
    inverse = np.empty_like(factor)
    SOLVE_TRIANGULAR[True, False].compute([factor, np.eye(factor.shape[-1])], [inverse])
    return inverse


def halved(matrix: NDArray[Any]) -> Any:
    return np.tril(matrix) / (1 + np.eye(matrix.shape[-1], dtype=matrix.dtype))


def compute_change(arguments: Arrays, results: Arrays) -> None:
    factor, along = arguments
    inverse = inverted(factor)
    results[0][...] = factor @ halved(inverse @ (along + along.mT) @ inverse.mT / 2)


@with_fitting_threads
def compute_adjoint(arguments: Arrays, results: Arrays) -> None:
    """By panels of columns from the last, in a third of the operations that the closed form takes."""
    (factor, seed), (g,) = arguments, results
    for first in reversed(range(0, factor.shape[-1], PANEL)):
        own, later = slice(first, first + PANEL), slice(first + PANEL, None)
        corner, below = factor[..., own, own], factor[..., later, own]
        inverse = inverted(corner)
        g[..., later, own] = side = (seed[..., later, own] / 2 - g[..., later, later] @ below) @ inverse
        g[..., own, later] = side.mT
        half = inverse.mT @ halved(corner.mT @ np.tril(seed[..., own, own] - 2 * (side.mT @ below))) @ inverse
        g[..., own, own] = (half + half.mT) / 2


@tangent_rule
def change_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    (factor, _), (change,), (d_factor, d_along) = arguments, results, tangents
    moved = d_factor and product(script, change, d_factor.T)
    return [script.call(CHANGE, factor, total(d_along, moved and -(moved + moved.T)))]


@tangent_rule
def adjoint_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    (factor, _), (adjoint,), (d_factor, d_seed) = arguments, results, tangents
    moved = d_factor and product(script, adjoint, d_factor)
    return [script.call(ADJOINT, factor, total(d_seed, moved and -(moved + moved)))]


@transpose_rule
def change_transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    return script.call(ADJOINT, arguments[0], cotangent)


@transpose_rule
def adjoint_transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    return script.call(CHANGE, arguments[0], cotangent)


CHOLESKY = register(Callee("cholesky", like_argument(0), compute_cholesky, tangent, expansion=expand_cholesky))
CHANGE = register(
    Callee("cholesky_change", like_argument(0), compute_change, change_tangent, change_transpose, expand_change)
)
ADJOINT = register(
    Callee("cholesky_adjoint", like_argument(0), compute_adjoint, adjoint_tangent, adjoint_transpose, expand_adjoint)
)
