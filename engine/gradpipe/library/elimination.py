"""Gaussian elimination, and what it gives: solutions and determinants.

The factors of `LU` carry no derivative. The calls that use them take the matrix too, and have their rules in that.
"""

from collections.abc import Callable
from functools import partial
from math import nan
from typing import Any

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.calls import Arrays, Callee, Type, register
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Call
from gradpipe.library import small
from gradpipe.library.host import items, routine, with_fitting_threads
from gradpipe.library.products import product
from gradpipe.library.scripts import MaybeViews, Script, View, Views, like_argument, tangent_rule, total, transpose_rule

# A pivot counts as zero if it is within so many roundings of the terms that cancelled in it.
NOISE = 2


def noise(dtype: Any) -> float:
    return NOISE * float(np.finfo(dtype).eps)


@with_fitting_threads
def compute_lu(arguments: Arrays, results: Arrays) -> None:
    (a,), (factors, pivots) = arguments, results
    factorise = routine("lapack", "getrf", a)
    for matrix, own, rows in items(a, factors, pivots):
        own.T[...], rows[...], _ = factorise(matrix)
    cancelled = np.abs(np.tril(factors * factors.mT, -1)).sum(axis=-1)
    diagonal = np.einsum("...kk->...k", factors)
    diagonal[np.abs(diagonal) < noise(a.dtype) * cancelled] = 0


def expand_lu(call: Call, typical: Callable[[Expr], float]) -> Block | None:
    (a,) = call.arguments
    factorise = partial(small.lu, noise=noise(a.dtype))
    return small.for_each_item([a], call.results, factorise) if small.is_small(a.shape[-1]) else None


# The factors by columns, and the row that each step swapped with its own: both as LAPACK has them.
LU = register(Callee("lu", lambda a: [(a.dtype, a.shape), (INT, a.shape[:-1])], compute_lu, expansion=expand_lu))


def solver(transposed: bool) -> Callee:
    """x from (a, factors, pivots, b), where a or its transpose times x is b. It is NaN if a is singular."""

    @with_fitting_threads
    def compute(arguments: Arrays, results: Arrays) -> None:
        solve = routine("lapack", "getrs", results[0])
        for factors, pivots, b, x in items(*arguments[1:], *results):
            x[...], _ = solve(factors.T, pivots, b, trans=transposed)
        results[0][~arguments[1].diagonal(0, -2, -1).all(axis=-1)] = nan

    @tangent_rule
    def tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
        (x,), (da, _, _, db) = results, tangents
        change = total(db, da and -product(script, da.T if transposed else da, x))
        return [script.call(SOLVE[transposed], *arguments[:3], change)]

    @transpose_rule
    def transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
        return script.call(SOLVE[not transposed], *arguments[:3], cotangent)

    def expansion(call: Call, typical: Callable[[Expr], float]) -> Block | None:
        a, *factors, b = call.arguments
        solve = partial(small.lu_solve, transposed=transposed)
        return small.for_each_column(factors, b, call.results[0], solve) if small.is_small(a.shape[-1]) else None

    return register(
        Callee("solve" + "_transposed" * transposed, like_argument(3), compute, tangent, transpose, expansion)
    )


SOLVE = {transposed: solver(transposed) for transposed in (False, True)}


def one_for_each(a: Tensor, *factors: Tensor) -> list[Type]:
    return [(a.dtype, a.shape[:-2])]


def weighted_sum(script: Script, weights: View, tangent: View) -> View:
    return script.summed(tangent.times(lambda batch, i, j: weights.at((*batch, i, j))), 2)


@tangent_rule
def logdet_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    a = arguments[0]
    identity = a.like(lambda index: build.cast(build.equal(*index[-2:]), a.dtype))
    return [weighted_sum(script, script.call(SOLVE[False], *arguments, identity).T, total(tangents[0]))]


def compute_logdet(arguments: Arrays, results: Arrays) -> None:
    results[0][...] = np.log(np.abs(arguments[1].diagonal(0, -2, -1))).sum(axis=-1)


def expand_logdet(call: Call, typical: Callable[[Expr], float]) -> Block:
    script, pivots = Script(call.results[0].stage), View.of(call.arguments[1]).diagonal
    logarithms = pivots.like(lambda index: build.apply("log", build.apply("abs", pivots.at(index))))
    script.write(call.results[0], script.summed(logarithms, 1))
    return tuple(script.statements)


LOGDET = register(Callee("logdet", one_for_each, compute_logdet, logdet_tangent, expansion=expand_logdet))
