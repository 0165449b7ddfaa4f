"""The matrix exponential. Its derivative along E is the top right block of the exponential of [[A, E], [0, A]]."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir import build
from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.ir.expr import Expr
from gradpipe.library.host import on_finite
from gradpipe.library.scripts import (
    Index,
    MaybeViews,
    Script,
    View,
    Views,
    like_argument,
    tangent_rule,
    total,
    transpose_rule,
)


@on_finite
def compute(a: NDArray[Any]) -> list[NDArray[Any]]:
    return [import_module("scipy.linalg").expm(a)]


def compute_change(arguments: Arrays, results: Arrays) -> None:
    """The direction is scaled to 1, so that its size doesn't decide the number of squarings."""
    a, along = arguments
    n, scale = a.shape[-1], np.abs(along).sum(axis=(-2, -1), keepdims=True)
    doubled = np.block([[a, along / np.where(scale, scale, 1)], [np.zeros_like(a), a]])
    compute([doubled], [doubled])
    results[0][...] = scale * doubled[..., :n, n:]


def doubled(like: View, diagonal: View | None, corner: View | None) -> View:
    n = like.shape[-1]

    def entry(batch: Index, i: Expr, j: Expr) -> Expr:
        def of(block: View | None, row: Expr, column: Expr) -> Expr:
            return block.at((*batch, row, column)) if block else build.const(0, like.dtype)

        top = build.select(j < n, of(diagonal, i, j), of(corner, i, j - n))
        return build.select(i < n, top, build.select(j < n, 0, of(diagonal, i - n, j - n)))

    return like.matrices(2 * n, 2 * n, entry)


@tangent_rule
def tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    return [script.call(EXPM_CHANGE, *arguments, total(*tangents))]


@tangent_rule
def change_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    a, n = arguments[0], arguments[0].shape[-1]
    change = script.call(EXPM_CHANGE, doubled(a, *arguments), doubled(a, *tangents))
    return [a.matrices(n, n, lambda batch, i, j: change.at((*batch, i, j + n)))]


@transpose_rule
def change_transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    return script.call(EXPM_CHANGE, arguments[0].T, cotangent)


EXPM = register(Callee("expm", like_argument(0), compute, tangent))
EXPM_CHANGE = register(Callee("expm_change", like_argument(0), compute_change, change_tangent, change_transpose))
