"""Eigenvalues, singular values and QR. The vectors have no derivative where values repeat, and get an infinite one."""

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.calls import Callee, Type, register
from gradpipe.ir.expr import Tensor
from gradpipe.library.host import on_finite
from gradpipe.library.products import product
from gradpipe.library.scripts import MaybeViews, Script, View, Views, tangent_rule, total
from gradpipe.library.triangular import SOLVE_TRIANGULAR


def over_gaps(matrix: View, values: View) -> View:
    """Each entry off the diagonal over its column's value less its row's, and 0 on it."""
    divided = matrix.times(lambda batch, i, j: 1 / (values.at((*batch, j)) - values.at((*batch, i))))
    return divided.where(lambda i, j: ~build.equal(i, j))


def paired_columns(script: Script, first: View, second: View) -> View:
    """The diagonal of first.T @ second, of which only the second is a tangent."""
    return script.summed(second.times(lambda batch, i, j: first.at((*batch, i, j))).T, 1)


@tangent_rule
def eigh_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    w, v = results
    moved = product(script, total(*tangents), v)
    return [paired_columns(script, v, moved), product(script, v, over_gaps(product(script, v.T, moved), w))]


# Of a symmetric matrix.
EIGH = register(
    Callee("eigh", lambda a: [(a.dtype, a.shape[:-1]), (a.dtype, a.shape)], on_finite(np.linalg.eigh), eigh_tangent)
)


def svd_types(a: Tensor) -> list[Type]:
    *batch, m, n = a.shape
    k = build.minimum(m, n)
    return [(a.dtype, (*batch, m, k)), (a.dtype, (*batch, k)), (a.dtype, (*batch, k, n))]


@tangent_rule
def svd_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    (u, s, vh), da = results, total(*tangents)
    v = script.stored(vh.T)
    moved = product(script, da, v)
    turned = product(script, u.T, moved)

    def vectors_tangent(vectors: View, moved: View, turned: View) -> View:
        """A rotation within their span, and if that is not the whole space, a move out of it."""
        stretched = turned.times(lambda batch, i, j: s.at((*batch, j)))
        sums = (stretched + stretched.T).times(lambda batch, i, j: 1 / (s.at((*batch, i)) + s.at((*batch, j))))
        within = product(script, vectors, over_gaps(sums, s))
        length, count = vectors.shape[-2:]
        if length is count:
            return within
        outside = (moved - product(script, vectors, turned)).times(lambda batch, i, j: 1 / s.at((*batch, j)))
        return within + outside.where(lambda i, j: count < length)

    du, dv = vectors_tangent(u, moved, turned), vectors_tangent(v, product(script, da.T, u), turned.T)
    return [du, paired_columns(script, u, moved), dv.T]


SVD = register(Callee("svd", svd_types, on_finite(lambda a: np.linalg.svd(a, full_matrices=False)), svd_tangent))


@tangent_rule
def qr_tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    """Only the first k columns, those of r's triangle, decide q."""
    (q, r), da = results, total(*tangents)
    m, k = q.shape[-2:]
    moved = script.call(SOLVE_TRIANGULAR[False, True], r.cut(k, k), da.cut(m, k).T).T
    turned = product(script, q.T, moved)
    below = turned.where(lambda i, j: j < i)
    rotation = script.stored(below - below.T)
    dr = product(script, q.T, da) - product(script, rotation, r)
    return [moved + product(script, q, rotation - turned), dr.where(lambda i, j: i <= j)]


QR = register(Callee("qr", lambda a: svd_types(a)[::2], on_finite(np.linalg.qr), qr_tangent))
