"""The matrix product that the other records' rules use. A pipeline's own `@` is plain loops, which fuse."""

from collections.abc import Callable

import numpy as np

from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.ir.expr import Expr
from gradpipe.ir.statements import Block, Call
from gradpipe.library.host import with_fitting_threads
from gradpipe.library.scripts import Index, MaybeViews, Script, View, Views, tangent_rule, total, transpose_rule
from gradpipe.library.small import is_small

THIN = 8  # with so few rows, columns or terms, memory sets the pace, and plain loops can fuse


def product(script: Script, a: View, b: View) -> View:
    return script.call(MATMUL, a, b)


@with_fitting_threads
def compute(arguments: Arrays, results: Arrays) -> None:
    np.matmul(arguments[0], arguments[1], out=results[0])


@tangent_rule
def tangent(script: Script, arguments: Views, results: Views, tangents: MaybeViews) -> Views:
    (a, b), (da, db) = arguments, tangents
    return [total(da and product(script, da, b), db and product(script, a, db))]


@transpose_rule
def transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    a, b = arguments
    return product(script, a.T, cotangent) if linear else product(script, cotangent, b.T)


def expansion(call: Call, typical: Callable[[Expr], float]) -> Block | None:
    a, b = call.arguments
    (rows, terms), columns = a.shape[-2:], b.shape[-1]
    if min(map(typical, (rows, terms, columns))) > THIN and not all(map(is_small, (rows, terms, columns))):
        return None
    script, result = Script(a.stage), View.of(call.results[0])

    def term(index: Index) -> Expr:
        *batch, i, j, k = index
        return a[*batch, i, k] * b[*batch, k, j]

    script.write(call.results[0], script.summed(View(a.dtype, (*result.shape, terms), term), 1))
    return tuple(script.statements)


MATMUL = register(
    Callee("matmul", lambda a, b: [(a.dtype, (*a.shape[:-1], b.shape[-1]))], compute, tangent, transpose, expansion)
)
