"""lgamma and its first four derivatives.

Each shifts a small argument by the recurrence gamma(x + 1) = x gamma(x), has an asymptotic form for a large
one, and reflects a negative one by gamma(x) gamma(1 - x) = pi / sin(pi x).
"""

import math

from gradpipe.cpu.maths import coefficients
from gradpipe.cpu.maths.arithmetic import polynomial
from gradpipe.cpu.maths.coefficients import DIGAMMA, DIGAMMA_ROOT, DIGAMMA_TAIL, LGAMMA, STIRLING
from gradpipe.cpu.maths.exponential import log
from gradpipe.cpu.maths.lanes import Real, where
from gradpipe.cpu.maths.trigonometric import sin_cos_pi

ASYMPTOTIC = 8
POLYGAMMA_SHIFT = 4
POLYGAMMA = {1: coefficients.POLYGAMMA1, 2: coefficients.POLYGAMMA2, 3: coefficients.POLYGAMMA3}


def lgamma(x: Real) -> Real:
    reflects = x < -0.5
    direct = _lgamma_direct(where(reflects, -x, x))

    def reflected() -> Real:
        sine, _ = sin_cos_pi(x)
        return where(x == -math.inf, math.inf, -log(abs(x * sine) * (1 / math.pi)) - direct.at_most(1e30))

    return direct.unless(reflects, reflected)


def _lgamma_direct(x: Real) -> Real:
    """From -1/2 up. Small arguments move to 2 + t with |t| <= 1/2, which keeps the zeros at 1 and 2 exact."""
    nearest = x.round()
    t = x - nearest
    product = where(nearest < 1, abs(x.fma(x, x)), where(nearest < 2, x, 1))
    for k in range(2, ASYMPTOTIC):
        product = where(nearest > k, product * (t + k), product)
    small = x < ASYMPTOTIC
    logarithm = log(where(small, product, x))
    shifted = t.fma(polynomial(t, LGAMMA), where(nearest < 2, -logarithm, logarithm))
    inverse = 1 / x
    series = polynomial(inverse * inverse, STIRLING).fma(inverse, (math.log(2 * math.pi) - 1) / 2)
    return where(small, shifted, (x - 0.5).fma(logarithm - 1, series))


def digamma(x: Real) -> Real:
    direct = _digamma_direct(where(x < 0, 1 - x, x))

    def reflected() -> Real:
        sine, cosine = sin_cos_pi(x)
        return where(sine == 0, math.nan, direct - math.pi * cosine / sine)

    return direct.unless(x < 0, reflected)


def _digamma_direct(x: Real) -> Real:
    """From 0 up. Small arguments move to 1 + t with t in [0, 1), where the root is factored out."""
    whole = x.floor()
    t = x - whole
    root, root_error = DIGAMMA_ROOT[x.format]
    near_root = ((t - (x.like(root) - 1)) - root_error) * polynomial(t - 0.5, DIGAMMA)
    # The steps 1 / (t + k) add up as one fraction, to divide only once.
    above, below = where(x < 1, x.like(-1), 0), where(x < 1, x, 1)
    for k in range(1, ASYMPTOTIC - 1):
        passed, step = whole > k, t + k
        above, below = where(passed, above.fma(step, below), above), where(passed, below * step, below)
    small = x < ASYMPTOTIC
    ratio = where(small, above, 1) / where(small, below, x)
    series = polynomial(ratio * ratio, DIGAMMA_TAIL).fma(ratio, 0.5)
    return where(small, near_root + ratio, series.fma(-ratio, log(x)))


def polygamma(order: int, x: Real) -> Real:
    direct = _polygamma_direct(order, where(x < 0, 1 - x, x))

    def reflected() -> Real:
        sine, cosine = sin_cos_pi(x)
        pole = _integer_power(math.pi / sine, order + 1)
        if order == 2:
            return where(sine == 0, math.nan, direct - 2 * cosine * pole)
        return (pole if order == 1 else pole * (cosine * cosine).fma(4, 2)) - direct

    return direct.unless(x < 0, reflected)


def _polygamma_direct(order: int, x: Real) -> Real:
    """From 0 up: the first terms of order! sum(1 / (x + k)^(order + 1)), and an asymptotic form for the rest."""
    inverse = 1 / (x + POLYGAMMA_SHIFT)
    series = polynomial(inverse * inverse, POLYGAMMA[order]).fma(inverse, order / 2).fma(inverse, 1)
    total = series * math.factorial(order - 1)
    for _ in range(order):  # after the factorial, or the power would underflow where the result doesn't
        total *= inverse
    for k in range(POLYGAMMA_SHIFT - 1, 0, -1):
        total += math.factorial(order) / _integer_power(x + k, order + 1)
    total += math.factorial(order) / x / _integer_power(x, order)  # one more factor of x could underflow
    return total if order % 2 else -total


def _integer_power(x: Real, exponent: int) -> Real:
    return x if exponent == 1 else x * _integer_power(x, exponent - 1)
