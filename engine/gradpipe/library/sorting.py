"""The order of the elements along the last axis: stable, with NaN last."""

from collections.abc import Callable

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.calls import Arrays, Callee, register
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Expr
from gradpipe.ir.statements import Block, Call, Store, index_over, nest
from gradpipe.library.scripts import is_short


def precedes(x: Expr, y: Expr) -> Expr:
    return ~(y <= x) & build.equal(x, x)


def compute(arguments: Arrays, results: Arrays) -> None:
    results[0][...] = np.argsort(arguments[0], stable=True)


def expansion(call: Call, typical: Callable[[Expr], float]) -> Block | None:
    """An element's rank is the number of those that go before it."""
    (a,), (order,) = call.arguments, call.results
    if not is_short(a.shape[-1]):
        return None
    *batch, place = index_over(a.shape)
    values = [(i, a[*batch, i]) for i in range(a.shape[-1].bounds[0])]
    source: Expr = build.const(0)
    for i, x in values:
        earlier = (~precedes(x, y) if j < i else precedes(y, x) for j, y in values if j != i)
        rank = build.affine((build.cast(test, INT), 1) for test in earlier)
        source = build.select(build.equal(rank, place), i, source)
    return nest([*batch, place], a.shape, Store(order, (*batch, place), source))


ARGSORT = register(Callee("argsort", lambda a: [(INT, a.shape)], compute, expansion=expansion))
