"""The error function and its relatives."""

import math

from gradpipe.cpu.maths.arithmetic import exact_product, polynomial
from gradpipe.cpu.maths.coefficients import ERF, ERFCX, ERFINV, ERFINV_TAIL, LOG_ERFC
from gradpipe.cpu.maths.exponential import EXP_RANGE, exp, log, log1p
from gradpipe.cpu.maths.formats import ByWidth
from gradpipe.cpu.maths.lanes import Real, where

ERF_IS_ONE = ByWidth(4.0, 6.0)


def _erf_below_one(x: Real) -> Real:
    return x * polynomial(x * x, ERF)


def erf(x: Real) -> Real:
    size = abs(x)
    tail = exp(polynomial(size.at_most(ERF_IS_ONE[x.format]) - 1, LOG_ERFC))
    return where(size < 1, _erf_below_one(x), (1 - tail).with_sign_of(x))


def _exp_of_square(x: Real, factor: float) -> Real:
    """exp(factor x^2) for a power of two, with the square's rounding error, which exp would magnify."""
    size = abs(x).at_most(math.sqrt(EXP_RANGE[x.format] / abs(factor)))
    exponent, error = exact_product(size * factor, size)
    return exp(exponent) * (1 + error)


def _erfcx_positive(x: Real) -> Real:
    finite = x.at_most(1e30)
    return (0.5 + polynomial((finite - 3) / (finite + 3), ERFCX)) / (x + 0.5)


def erfc(x: Real) -> Real:
    tail = _exp_of_square(x, -1) * _erfcx_positive(abs(x))
    return where(abs(x) < 0.5, 1 - _erf_below_one(x), where(x < 0, 2 - tail, tail))


def erfcx(x: Real) -> Real:
    """exp(x^2) erfc(x)."""
    mirrored = _erfcx_positive(abs(x))
    return where(x < 0, _exp_of_square(x, 1).fma(2, -mirrored), mirrored)


def log_ndtr(x: Real) -> Real:
    """The logarithm of the standard normal distribution function."""
    scaled_tail = 0.5 * _erfcx_positive(abs(x) * math.sqrt(0.5))
    return where(x < 0, (-0.5 * x).fma(x, log(scaled_tail)), log1p(-scaled_tail * _exp_of_square(x, -0.5)))


def erfinv(x: Real) -> Real:
    return where(abs(x) == 1, x * math.inf, x * erfinv_ratio((1 - x) * (1 + x)))


def erfinv_ratio(gap: Real) -> Real:
    """erfinv(x) / x from gap = 1 - x^2, in the variables of Giles, "Approximating the erfinv function"."""
    w = -log(gap)
    return polynomial(w - 2, ERFINV).unless(w > 6.25, lambda: polynomial(w.sqrt() - 4.25, ERFINV_TAIL))
