"""The determinant, whose derivatives need no inverse, and so are exact at a singular matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.library.elimination import LU, SOLVE, one_for_each, weighted_sum
from gradpipe.library.host import on_finite
from gradpipe.library.products import product
from gradpipe.library.scripts import (
    MaybeViews,
    Script,
    View,
    Views,
    like_argument,
    tangent_rule,
    total,
    transpose_rule,
)


def products_without_each(values: NDArray[Any]) -> NDArray[Any]:
    """Along the last axis, with no division."""
    before, after = np.ones_like(values), np.ones_like(values)
    before[..., 1:] = np.cumprod(values[..., :-1], axis=-1)
    after[..., :-1] = np.cumprod(values[..., :0:-1], axis=-1)[..., ::-1]
    before *= after
    return before


def cofactors(a: NDArray[Any]) -> list[NDArray[Any]]:
    determinant = np.linalg.det(a)[..., None, None]
    is_regular = np.abs(determinant) > np.finfo(a.dtype).tiny
    result = determinant * np.linalg.inv(np.where(is_regular, a, np.eye(a.shape[-1], dtype=a.dtype))).mT
    singular = ~is_regular[..., 0, 0]
    u, s, vh = np.linalg.svd(a[singular])
    result[singular] = np.linalg.det(u @ vh)[..., None, None] * (u * products_without_each(s)[..., None, :]) @ vh
    return [result]


def cofactors_change(pair: NDArray[Any]) -> list[NDArray[Any]]:
    """The derivative of the cofactors of the upper half along the lower. The singular vectors make it diagonal."""
    a, along = np.split(pair, 2, axis=-2)
    u, s, vh = np.linalg.svd(a)
    is_diagonal, turned = np.eye(a.shape[-1], dtype=bool), u.mT @ along @ vh.mT
    minors = np.where(is_diagonal, 0, products_without_each(np.where(is_diagonal, 1, s[..., None, :])))
    change = np.where(is_diagonal, minors @ turned.diagonal(0, -2, -1)[..., None], -minors * turned.mT)
    return [np.linalg.det(u @ vh)[..., None, None] * u @ change @ vh]


def compute_change(arguments: Arrays, results: Arrays) -> None:
    on_finite(cofactors_change)([np.concatenate(arguments, axis=-2)], results)


@tangent_rule
def det_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    return [weighted_sum(script, script.call(COFACTORS, *arguments), total(*tangents))]


@tangent_rule
def cofactors_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    return [script.call(COFACTORS_CHANGE, *arguments, total(*tangents))]


@tangent_rule
def change_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    """From the third order on, the rule needs the inverse B."""
    (a, e), (da, de) = arguments, tangents
    linear = de and script.call(COFACTORS_CHANGE, a, de)
    if not da:
        return [total(linear)]
    factored, c = [a, *script.results(LU, a)], script.call(COFACTORS, a)
    be, bd = (script.call(SOLVE[False], *factored, along) for along in (e, da))
    dc = script.call(COFACTORS_CHANGE, a, da)
    # change = tr(BE) C - C (BE).T, and d(BE) = -BD BE
    dbe = script.stored(-product(script, bd, be))
    terms = [
        scaled(dc, script.summed(be.diagonal, 1)) - product(script, dc, be.T),
        scaled(c, script.summed(dbe.diagonal, 1)) - product(script, c, dbe.T),
    ]
    return [total(linear, *terms)]


def scaled(matrices: View, factors: View) -> View:
    return matrices.times(lambda batch, i, j: factors.at(batch))


@transpose_rule
def change_transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    """A Hessian is symmetric."""
    return script.call(COFACTORS_CHANGE, arguments[0], cotangent)


DET = register(Callee("det", one_for_each, on_finite(lambda a: [np.linalg.det(a)]), det_tangent))
COFACTORS = register(Callee("cofactors", like_argument(0), on_finite(cofactors), cofactors_tangent))
COFACTORS_CHANGE = register(
    Callee("cofactors_change", like_argument(0), compute_change, change_tangent, change_transpose)
)
