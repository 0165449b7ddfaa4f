"""The operations on complex numbers, in terms of their parts."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from gradpipe.ir import build
from gradpipe.ir.expr import Const, Expr

LARGEST_MULTIPLIED_POWER = 100  # as in NumPy

exp, log, sqrt, sin, cos, sinh, cosh, hypot, constant = (
    partial(build.apply, op) for op in ("exp", "log", "sqrt", "sin", "cos", "sinh", "cosh", "hypot", "stop_gradient")
)


class Pair(NamedTuple):
    re: Expr
    im: Expr


def times(x: Expr, y: Expr) -> Expr:
    """A part that is the constant 0 is absent, so `2j * x` costs one product, and is no NaN where `x` is infinite."""
    return next((zero for zero, other in ((x, y), (y, x)) if build.is_const(zero, 0) and not other.may_fault), x * y)


def multiply(z: Pair, w: Pair) -> Pair:
    return Pair(times(z.re, w.re) - times(z.im, w.im), times(z.re, w.im) + times(z.im, w.re))


def divide(z: Pair, w: Pair) -> Pair:
    if build.is_const(w.im, 0):
        return Pair(z.re / w.re, z.im / w.re)
    # The scale keeps the squares in range. It cancels, so it needs no derivative.
    scale = constant(build.maximum(build.apply("abs", w.re), build.apply("abs", w.im)))
    mirrored = Pair(w.re / scale, -w.im / scale)
    above, below = multiply(z, mirrored), multiply(w, mirrored).re
    return Pair(above.re / below, above.im / below)


def power(z: Pair, w: Pair) -> Pair:
    one = Pair(*(build.const(part, z.re.dtype) for part in (1, 0)))
    match w:
        case (Const(n), Const(0)) if abs(n) <= LARGEST_MULTIPLIED_POWER and n % 1 == 0:
            result = one
            for bit in f"{abs(int(n)):b}":
                result = multiply(multiply(result, result), z if bit == "1" else one)
            return result if n >= 0 else divide(one, result)
    at_zero = Pair(build.select(is_zero(w), one.re, 0), one.im)
    is_pole = ~is_zero(w) & (w.re <= 0)
    return choose(is_zero(z) & ~is_pole, at_zero, exponential(multiply(w, logarithm(z))))


def magnitude(z: Pair) -> Expr:
    return hypot(*z)


def angle(z: Pair) -> Expr:
    return build.apply("atan2", z.im, z.re)


def exponential(z: Pair) -> Pair:
    return Pair(times(exp(z.re), cos(z.im)), times(exp(z.re), sin(z.im)))


def logarithm(z: Pair) -> Pair:
    return Pair(log(magnitude(z)), angle(z))


def root(z: Pair) -> Pair:
    """The larger part comes from a sum that doesn't cancel, and the smaller from the larger."""
    larger = sqrt(0.5 * magnitude(z) + 0.5 * build.select(z.re < 0, -z.re, z.re))
    smaller = build.select(build.equal(larger, 0), 0, 0.5 * z.im / larger)
    side = build.select(constant(angle(z)) < 0, build.const(-1, z.re.dtype), 1)  # -0.0 is below the cut
    return choose(z.re < 0, Pair(side * smaller, side * larger), Pair(larger, smaller))


def choose(condition: Expr, z: Pair, w: Pair) -> Pair:
    return Pair(build.select(condition, z.re, w.re), build.select(condition, z.im, w.im))


def is_zero(z: Pair) -> Expr:
    return build.equal(z.re, 0) & build.equal(z.im, 0)


def is_equal(z: Pair, w: Pair) -> Expr:
    return build.equal(z.re, w.re) & build.equal(z.im, w.im)


# Each rule takes a pair for each operand, and gives a pair, a float or a bool.
COMPLEX_RULES: dict[str, Callable[..., Pair | Expr]] = {
    "+": lambda z, w: Pair(z.re + w.re, z.im + w.im),
    "-": lambda z, w: Pair(z.re - w.re, z.im - w.im),
    "*": multiply,
    "/": divide,
    "**": power,
    "unary -": lambda z: Pair(-z.re, -z.im),
    "unary +": lambda z: z,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conj": lambda z: Pair(z.re, -z.im),
    "abs": magnitude,
    "angle": angle,
    "exp": exponential,
    "log": logarithm,
    "sqrt": root,
    "sin": lambda z: Pair(times(sin(z.re), cosh(z.im)), times(cos(z.re), sinh(z.im))),
    "cos": lambda z: Pair(times(cos(z.re), cosh(z.im)), -times(sin(z.re), sinh(z.im))),
    "stop_gradient": lambda z: Pair(constant(z.re), constant(z.im)),
    "==": is_equal,
    "!=": lambda z, w: ~is_equal(z, w),
    "isnan": lambda z: ~is_equal(z, z),
    "isinf": lambda z: build.equal(build.apply("abs", z.re), inf) | build.equal(build.apply("abs", z.im), inf),
}
