"""The derivative of every operator. A rule takes the operands and the result `r`, and gives each operand's partial.

Rules are made of operators, so derivatives of every order follow. The first two keep their relative accuracy over
the whole range of floats, which is why some rules are not the textbook's.
"""

import math
from collections.abc import Callable
from functools import partial

from gradpipe.ir.build import apply, const, equal, maximum, select
from gradpipe.ir.dtypes import FLOAT32, FLOAT64
from gradpipe.ir.expr import Apply, Expr, Operand
from gradpipe.ir.gamma import polygamma

chain, over, power, sign, gap, hypot = (partial(apply, op) for op in ("chain", "over", "pow", "sign", "gap", "hypot"))
sqrt, exp, log, sigmoid, erfcx = (partial(apply, op) for op in ("sqrt", "exp", "log", "sigmoid", "erfcx"))
sin, cos, sinh, cosh, tanh = (partial(apply, op) for op in ("sin", "cos", "sinh", "cosh", "tanh"))

ERF = 2 / math.sqrt(math.pi)
# How many standard deviations out `tail_fractions` takes over, and the depth that it needs from there.
TAIL_AND_DEPTH = {FLOAT32: (2.5, 22), FLOAT64: (4, 42)}


def partials(node: Apply) -> tuple[Operand, ...]:
    """The derivative of `node` by each of its operands."""
    slopes = RULES[node.op](*node.args, node)
    return slopes if isinstance(slopes, tuple) else (slopes,)


def with_slopes(value: Expr, *slopes: tuple[Expr, Expr]) -> Expr:
    """`value`, with its derivative by each operand stated, because that of its formula would cancel or overflow."""
    result = apply("stop_gradient", value)
    for operand, slope in slopes:
        result = apply("custom", result, operand, slope)
    return result


def step(condition: Expr, like: Expr) -> Expr:
    return select(condition, const(1, like.dtype), 0)


def share(wins: Expr, x: Expr, y: Expr) -> Expr:
    """`x`'s share of the derivative of a minimum or maximum: half at a tie."""
    return select(equal(x, y), 0.5, step(wins, x))


def soft_share(x: Expr, lead: Expr) -> Expr:
    """`x`'s share of a `logaddexp`, where it is `lead` above the other term."""
    return select(equal(x, -math.inf), 0, sigmoid(lead))


def one_minus_square(x: Expr) -> Expr:
    return with_slopes((1 - x) * (1 + x), (x, -2 * x))


def pow_partials(x: Expr, y: Expr, r: Expr) -> tuple[Expr, Expr]:
    lower = power(x, y - 1)  # not r / x: r can be out of range where this is not
    by_x, by_y, by_both = chain(y, lower), chain(r, log(x)), chain(lower, 1 + chain(y, log(x)))
    return by_x, with_slopes(by_y, (x, by_both), (y, chain(by_y, log(x))))


def atan_slope(x: Expr, r: Expr) -> Expr:
    slope = 1 / (1 + x * x)
    return with_slopes(slope, (x, -2 * chain(x, slope) * slope))


def atan2_partials(y: Expr, x: Expr, r: Expr) -> tuple[Expr, Expr]:
    inverse = 1 / hypot(x, y)
    by_y, by_x = chain(x * inverse, inverse), -chain(y * inverse, inverse)
    twice, by_both = 2 * by_x * by_y, (by_x - by_y) * (by_x + by_y)
    return with_slopes(by_y, (y, twice), (x, by_both)), with_slopes(by_x, (y, by_both), (x, -twice))


def hypot_partials(x: Expr, y: Expr, r: Expr) -> tuple[Expr, Expr]:
    cosine, sine = (side / select(equal(r, 0), 1, r) for side in (x, y))
    by_both = -chain(sine, over(cosine, r))
    return (
        with_slopes(cosine, (x, chain(sine, over(sine, r))), (y, by_both)),
        with_slopes(sine, (x, by_both), (y, chain(cosine, over(cosine, r)))),
    )


def tail_fractions(z: Expr) -> tuple[Expr, Expr]:
    """The normal hazard at z is z + 1 / (z + 2 / (z + 3 / ...)). These are the fractions that start at 1 and at 2."""
    second = const(0, z.dtype)
    for k in range(TAIL_AND_DEPTH[z.dtype][1], 1, -1):
        second = k / (z + second)
    return 1 / (z + second), second


def erfcx_slope(x: Expr, r: Expr) -> Expr:
    z = math.sqrt(2) * x
    first, _ = tail_fractions(z)
    return select(z > TAIL_AND_DEPTH[x.dtype][0], -math.sqrt(2) * r * first, 2 * x * r - ERF)


def log_ndtr_slope(x: Expr, r: Expr) -> Expr:
    """The normal density over its distribution function. In the left tail both underflow, but not erfcx."""
    left, right = math.sqrt(2 / math.pi) / erfcx(x * -math.sqrt(0.5)), exp(-0.5 * x * x - r) / math.sqrt(2 * math.pi)
    slope = select(x < 0, left, right)
    first, second = tail_fractions(-x)
    curvature = select(-x > TAIL_AND_DEPTH[x.dtype][0], first * (second - first) - 1, -chain(slope, x + slope))
    return with_slopes(slope, (x, curvature))


RULES: dict[str, Callable[..., Operand | tuple[Operand, ...]]] = {
    "add": lambda x, y, r: (1, 1),
    "sub": lambda x, y, r: (1, -1),
    "neg": lambda x, r: -1,
    "mul": lambda x, y, r: (y, x),
    "chain": lambda x, y, r: (y, x),
    "div": lambda x, y, r: (1 / y, -over(r, y)),
    "over": lambda x, y, r: (1 / y, -over(r, y)),
    "mod": lambda x, y, r: (1, -(x // y)),
    "pow": pow_partials,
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
    "hypot": hypot_partials,
    "exp": lambda x, r: r,
    "expm1": lambda x, r: exp(x),
    "log": lambda x, r: 1 / x,
    "log1p": lambda x, r: 1 / (1 + x),
    "log2": lambda x, r: (1 / math.log(2)) / x,
    "log10": lambda x, r: (1 / math.log(10)) / x,
    "xlogy": lambda x, y, r: (log(y), over(x, y)),
    "sin": lambda x, r: cos(x),
    "cos": lambda x, r: -sin(x),
    "tan": lambda x, r: 1 + r * r,
    "asin": lambda x, r: 1 / sqrt(one_minus_square(x)),
    "acos": lambda x, r: -1 / sqrt(one_minus_square(x)),
    "atan": atan_slope,
    "atan2": atan2_partials,
    "sinh": lambda x, r: cosh(x),
    "cosh": lambda x, r: sinh(x),
    "tanh": lambda x, r: apply("tanh_slope", x),
    "tanh_slope": lambda x, r: -2 * tanh(x) * r,
    "asinh": lambda x, r: 1 / hypot(x, 1),
    "acosh": lambda x, r: 1 / (sqrt(x - 1) * sqrt(x + 1)),
    "atanh": lambda x, r: 1 / one_minus_square(x),
    "sigmoid": lambda x, r: apply("sigmoid_slope", x),
    "sigmoid_slope": lambda x, r: -tanh(0.5 * x) * r,
    "softplus": lambda x, r: sigmoid(x),
    "logaddexp": lambda x, y, r: (soft_share(x, gap(x, y)), soft_share(y, -gap(x, y))),
    "gap": lambda x, y, r: (1, -1),
    "erf": lambda x, r: ERF * exp(-x * x),
    "erfc": lambda x, r: -ERF * exp(-x * x),
    "erfcx": erfcx_slope,
    "erfinv": lambda x, r: exp(r * r) * (1 / ERF),
    "log_ndtr": log_ndtr_slope,
    "lgamma": lambda x, r: apply("digamma", x),
    "digamma": lambda x, r: apply("polygamma1", x),
    "polygamma1": lambda x, r: apply("polygamma2", x),
    "polygamma2": lambda x, r: apply("polygamma3", x),
    "polygamma3": lambda x, r: polygamma(4, x),
    "cast": lambda x, r: 1,
    "custom": lambda value, x, slope, r: (1, slope, 0),
}
WITHOUT_DERIVATIVE = {"sign", "floor", "ceil", "round", "floordiv", "stop_gradient"}
