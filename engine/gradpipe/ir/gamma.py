"""The derivatives of `lgamma` in elementary operators: for CUDA, and for the orders that have no operator."""

from math import factorial, inf, nan, pi

from numpy.polynomial import Polynomial

from gradpipe.ir.build import apply, const, equal, select
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, convert
from gradpipe.ir.expr import Expr

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# How far the gamma functions' argument is shifted up, and the terms of the asymptotic series from there.
SHIFT_AND_TERMS = {FLOAT32: (4, 4), FLOAT64: (10, 8)}
DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17


def series(coefficients: list[float], x: Expr) -> Expr:
    """With no constant term."""
    total = coefficients[-1] * x
    for coefficient in reversed(coefficients[:-1]):
        total = (total + coefficient) * x
    return total


def sin_cos_pi(x: Expr) -> tuple[Expr, Expr]:
    """Of `pi * x`, up to a common sign."""
    rest = x - apply("round", x)
    return apply("sin", pi * rest), apply("sin", pi * (0.5 - apply("abs", rest)))


def digamma(x: Expr) -> Expr:
    """As its difference from the value at its positive root, which keeps the error relative there."""
    shift, terms = SHIFT_AND_TERMS[x.dtype]
    tail = [BERNOULLI[j] / (2 * j + 2) for j in range(terms)]
    root, root_error = DIGAMMA_ROOT
    rounded = convert(root, x.dtype)
    y = select(x < 0, 1 - x, x)
    gap = (y - rounded) - ((root - rounded) + root_error)
    total = (gap / (y + shift)) * (0.5 / (root + shift)) + apply("log1p", gap * (1 / (root + shift)))
    for k in reversed(range(shift)):
        total = total + (gap / (y + k)) * (1 / (root + k))
    inverse = 1 / (y + shift)
    at_root = sum(coefficient / (root + shift) ** (2 * j + 2) for j, coefficient in enumerate(tail))
    direct = select(equal(y, inf), inf, total + (at_root - series(tail, inverse * inverse)))
    sine, cosine = sin_cos_pi(x)
    return select(x < 0, select(equal(sine, 0), nan, direct - pi * cosine / sine), direct)


def polygamma(order: int, x: Expr) -> Expr:
    shift, terms = SHIFT_AND_TERMS[x.dtype]
    shift += 2 * (order - 1)  # the series' terms grow with the order
    tail = [BERNOULLI[j] * factorial(2 * j + 1 + order) / factorial(2 * j + 2) for j in range(terms)]
    y = select(x < 0, 1 - x, x)
    inverse = 1 / (y + shift)
    total = factorial(order - 1) + (factorial(order) / 2) * inverse + series(tail, inverse * inverse)
    total = scaled(total, inverse, order)
    for k in reversed(range(shift)):
        total = total + scaled(const(factorial(order), x.dtype), 1 / (y + k), order + 1)
    sine, cosine = sin_cos_pi(x)
    pole = pi ** (order + 1) * derivative_of_cot(order, cosine / sine)
    if order % 2:
        return select(x < 0, -total - pole, total)
    return select(x < 0, select(equal(sine, 0), nan, -total - pole), -total)


def derivative_of_cot(order: int, cot: Expr) -> Expr:
    """A polynomial in the cotangent itself, which is even or odd, since cot' = -1 - cot^2."""
    derivative = Polynomial([0, 1])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-1, 0, -1])
    first, *others = derivative.coef[1 - order % 2 :: 2].tolist()
    even: Expr = first + series(others, cot * cot)
    return even if order % 2 else even * cot


def scaled(value: Expr, factor: Expr, times: int) -> Expr:
    for _ in range(times):
        value = value * factor
    return value
