"""Exponentials, logarithms, and the functions made of them."""

import math

from gradpipe.cpu.maths.arithmetic import nearest_integer, polynomial, subtract_multiple
from gradpipe.cpu.maths.coefficients import EXP, EXPM1, LN2, LOG, LOG1P_UNIT, SINH
from gradpipe.cpu.maths.formats import ByWidth
from gradpipe.cpu.maths.lanes import Real, where

LOG2_E = math.log2(math.e)
EXP_RANGE = ByWidth(105.0, 746.0)  # past it exp is 0 or inf, subnormals and halving included
SATURATION = 40.0  # exp(-SATURATION) is lost beside 1


def octaves(x: Real) -> tuple[Real, Real]:
    """(n, r) with exp(x) = 2^n exp(r) and |r| <= log(2) / 2."""
    n = nearest_integer(x, LOG2_E)
    return n, subtract_multiple(x, n, LN2[x.format])


def exp(x: Real) -> Real:
    n, series = _exp_parts(x.at_most((x.format.bias + 1.25) * math.log(2)))
    if x.scales_at_once:
        return series.scaled(n)
    usual = n.at_most(x.format.bias)  # the last half octave needs one more doubling
    result = series * usual.power_of_two()
    return result.fma(n - usual, result)


def _decay(x: Real) -> Real:
    """exp(-|x|). A function and its derivative both call this, so that LLVM computes it once."""
    n, series = _exp_parts(-abs(x))
    return series.scaled(n) if x.scales_at_once else series * n.power_of_two()


def _exp_parts(x: Real) -> tuple[Real, Real]:
    """(n, exp(x) / 2^n). Far below 0, 2^n is exactly 0."""
    n, r = octaves(x.at_least(-EXP_RANGE[x.format] if x.scales_at_once else -x.format.bias * math.log(2)))
    return n, polynomial(r, EXP).fma(r, 1)


def _expm1_reduced(r: Real) -> Real:
    return polynomial(r, EXPM1).fma(r * r, r)


def expm1(x: Real) -> Real:
    n, r = octaves(x.at_least(-SATURATION).at_most(EXP_RANGE[x.format]))
    inverse_scale = (-n).at_least(-2 * x.format.fraction_bits).power_of_two()
    return where(x == 0, x, (_expm1_reduced(r) + (1 - inverse_scale)).scaled(n))


def _tanh_parts(x: Real) -> tuple[Real, Real, Real]:
    """(1 - d, 4 d, 1 / (1 + d)) with d = exp(-2 |x|)."""
    size = abs(x).at_most((x.format.bias + 2) * math.log(2) / 2)  # where the scale below is exactly 0
    n, r = octaves(-2 * size)
    scale, reduced = (n + 2).power_of_two(), _expm1_reduced(r)
    rise = reduced.fma(-0.25 * scale, scale.fma(-0.25, 1))
    return rise, (reduced + 1) * scale, 1 / (2 - rise)


def tanh(x: Real) -> Real:
    rise, _, inverse = _tanh_parts(x)
    return (rise * inverse).with_sign_of(x)


def tanh_slope(x: Real) -> Real:
    _, decay, inverse = _tanh_parts(x)
    return decay * inverse * inverse


def _half_exp(size: Real) -> Real:
    """exp(size) / 2, which is finite a little further than exp is."""
    n, r = octaves(size.at_most(EXP_RANGE[size.format]))
    return (_expm1_reduced(r) + 1).scaled(n - 1)


def sinh(x: Real) -> Real:
    size, square = abs(x), x * x
    half = _half_exp(size)
    return where(size < 1, polynomial(square, SINH).fma(square * size, size), half - 0.25 / half).with_sign_of(x)


def cosh(x: Real) -> Real:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log1p_reduced(f: Real) -> Real:
    return polynomial(f, LOG).fma(f * f, f)


def log(x: Real) -> Real:
    mantissa, exponent = x.split()
    return exponent.fma(math.log(2), _log1p_reduced(mantissa - 1))


def log2(x: Real) -> Real:
    mantissa, exponent = x.split()
    return _log1p_reduced(mantissa - 1).fma(LOG2_E, exponent)


def log1p(x: Real) -> Real:
    rounded = 1 + x
    mantissa, exponent = rounded.split()
    lost = x - (rounded - 1)
    f = (mantissa - 1) + where(lost != 0, lost.scaled(-exponent), 0)
    return exponent.fma(math.log(2), _log1p_reduced(f)).with_sign_of(x)


def _log1p_or_doubled(x: Real, size: Real) -> Real:
    """log1p(x), where x tends to 2 size. Far out, where computing x may overflow, log(2 size)."""
    is_far = size > 1 / size.format.epsilon
    return log1p(where(is_far, size, x)) + where(is_far, x.like(math.log(2)), 0)


def asinh(x: Real) -> Real:
    size = abs(x)
    return _log1p_or_doubled(size.fma(size / (1 + x.fma(x, 1).sqrt()), size), size).with_sign_of(x)


def acosh(x: Real) -> Real:
    excess = x - 1
    return where(x < 1, math.nan, _log1p_or_doubled(excess + excess.fma(excess, 2 * excess).sqrt(), x))


def atanh(x: Real) -> Real:
    size = abs(x)
    return (0.5 * log1p(2 * size / (1 - size))).with_sign_of(x)


def _log1p_decay(x: Real) -> Real:
    """log(1 + exp(-|x|)). The logarithm's argument spans one octave, so it needs no reduction."""
    f = _decay(x)
    return polynomial(f - 0.5, LOG1P_UNIT).fma(f * f, f)


def sigmoid(x: Real) -> Real:
    decay = _decay(x)
    return where(x < 0, decay, 1) * (1 / (1 + decay))  # one division serves x and -x


def sigmoid_slope(x: Real) -> Real:
    decay = _decay(x)
    inverse = 1 / (1 + decay)
    return decay * inverse * inverse


def softplus(x: Real) -> Real:
    return x.at_least(0) + _log1p_decay(x)


def gap(a: Real, b: Real) -> Real:
    return where(a == b, 0, a - b)  # equal infinities are 0 apart


def logaddexp(a: Real, b: Real) -> Real:
    return a.at_least(b) + _log1p_decay(gap(a, b))
