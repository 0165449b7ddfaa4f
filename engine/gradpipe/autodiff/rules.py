"""The derivative of every operator. A rule takes the operands and the result `r`, and gives each operand's partial."""

import math
from collections.abc import Callable
from functools import partial

from gradpipe.ir.build import apply, const, equal, maximum, select
from gradpipe.ir.expr import Apply, Expr, Operand

chain, cos, cosh, digamma, erfcx, exp, gap, log, power, sigmoid, sign, sin, sinh, sqrt = (
    partial(apply, name)
    for name in "chain cos cosh digamma erfcx exp gap log pow sigmoid sign sin sinh sqrt".split()  # noqa: SIM905
)
ERF = 2 / math.sqrt(math.pi)


def partials(node: Apply) -> tuple[Operand, ...]:
    """The derivative of `node` by each of its operands."""
    slopes = RULES[node.op](*node.args, node)
    return slopes if isinstance(slopes, tuple) else (slopes,)


def step(condition: Expr, like: Expr) -> Expr:
    return select(condition, const(1, like.dtype), 0)


def share(wins: Expr, x: Expr, y: Expr) -> Expr:
    """`x`'s share of the derivative of a minimum or maximum: half at a tie."""
    return select(equal(x, y), 0.5, step(wins, x))


def soft_share(x: Expr, lead: Expr) -> Expr:
    """`x`'s share of a `logaddexp`, where it is `lead` above the other term."""
    return select(equal(x, -math.inf), 0, sigmoid(lead))


def hazard(x: Expr, log_ndtr: Expr) -> Expr:
    """The normal density over its distribution function. In the left tail both underflow, but not erfcx."""
    tail = math.sqrt(2 / math.pi) / erfcx(x * -math.sqrt(0.5))
    return select(x < 0, tail, exp(-0.5 * x * x - log_ndtr) * (1 / math.sqrt(2 * math.pi)))


RULES: dict[str, Callable[..., Operand | tuple[Operand, ...]]] = {
    "add": lambda x, y, r: (1, 1),
    "sub": lambda x, y, r: (1, -1),
    "neg": lambda x, r: -1,
    "mul": lambda x, y, r: (y, x),
    "chain": lambda x, y, r: (y, x),
    "div": lambda x, y, r: (1 / y, -chain(r, 1 / y)),
    "mod": lambda x, y, r: (1, -(x // y)),
    "pow": lambda x, y, r: (chain(y, power(x, y - 1)), chain(r, log(x))),
    "abs": lambda x, r: sign(x),
    "min": lambda x, y, r: (share(x < y, x, y), share(y < x, y, x)),
    "max": lambda x, y, r: (share(x > y, x, y), share(y > x, y, x)),
    "relu": lambda x, r: step(r > 0, x),
    "clamp": lambda x, low, high, r: (
        step((low <= x) & (x <= high), x),
        step((x < low) & (low <= high), x),
        step(maximum(x, low) > high, x),
    ),
    "sqrt": lambda x, r: 0.5 * (1 / r),
    "exp": lambda x, r: r,
    "expm1": lambda x, r: exp(x),
    "log": lambda x, r: 1 / x,
    "log1p": lambda x, r: 1 / (1 + x),
    "log2": lambda x, r: (1 / math.log(2)) / x,
    "xlogy": lambda x, y, r: (log(y), chain(x, 1 / y)),
    "sin": lambda x, r: cos(x),
    "cos": lambda x, r: -sin(x),
    "tan": lambda x, r: 1 + r * r,
    "asin": lambda x, r: 1 / sqrt((1 - x) * (1 + x)),
    "acos": lambda x, r: -1 / sqrt((1 - x) * (1 + x)),
    "atan": lambda x, r: 1 / (1 + x * x),
    "atan2": lambda y, x, r: (x / (x * x + y * y), -y / (x * x + y * y)),
    "sinh": lambda x, r: cosh(x),
    "cosh": lambda x, r: sinh(x),
    "tanh": lambda x, r: (1 - r) * (1 + r),
    "sigmoid": lambda x, r: r * (1 - r),
    "softplus": lambda x, r: sigmoid(x),
    "logaddexp": lambda x, y, r: (soft_share(x, gap(x, y)), soft_share(y, -gap(x, y))),
    "gap": lambda x, y, r: (1, -1),
    "erf": lambda x, r: ERF * exp(-x * x),
    "erfc": lambda x, r: -ERF * exp(-x * x),
    "erfcx": lambda x, r: 2 * x * r - ERF,
    "erfinv": lambda x, r: exp(r * r) * (1 / ERF),
    "log_ndtr": hazard,
    "lgamma": lambda x, r: digamma(x),
    "digamma": lambda x, r: apply("polygamma1", x),
    "polygamma1": lambda x, r: apply("polygamma2", x),
    "polygamma2": lambda x, r: apply("polygamma3", x),
    "cast": lambda x, r: 1,
    "custom": lambda value, x, slope, r: (1, slope, 0),
}
WITHOUT_DERIVATIVE = {"sign", "floor", "ceil", "round", "floordiv", "stop_gradient", "polygamma3"}
