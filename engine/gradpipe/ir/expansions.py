"""Operators that exist for their derivatives' sake. Once those are taken they are replaced, so no target knows them."""

from collections.abc import Callable

from gradpipe.ir.build import apply, equal, maximum, minimum, select
from gradpipe.ir.expr import Apply, Expr

EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "over": lambda x, y: apply("chain", x, 1 / y),
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "relu": lambda x: maximum(x, 0),
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
    "xlogy": lambda x, y: select(equal(x, 0) & equal(y, y), 0, x * apply("log", y)),
    "stop_gradient": lambda x: x,
    "custom": lambda value, x, slope: value,
}


def expanded(node: Expr) -> Expr:
    return EXPANSIONS[node.op](*node.args) if isinstance(node, Apply) and node.op in EXPANSIONS else node
