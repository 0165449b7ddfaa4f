"""pow and log10, which need a logarithm with more bits than the result. In pow its error grows by up to 700."""

import math
from fractions import Fraction

from gradpipe.cpu.maths.arithmetic import exact_product, exact_sum, nearest_integer, polynomial
from gradpipe.cpu.maths.coefficients import ATANH, EXPM1, LN2, POW_EXP2, POW_LOG2
from gradpipe.cpu.maths.exponential import EXP_RANGE, LOG2_E, log
from gradpipe.cpu.maths.formats import DOUBLE, SINGLE
from gradpipe.cpu.maths.lanes import Real, where

TWO_THIRDS = 2 / 3, float(Fraction(2, 3) - Fraction(2 / 3))
LOG10_E = 0.4342944819032518, 1.098319650216765e-17


def power(x: Real, y: Real) -> Real:
    size = abs(x)
    magnitude = (_single_power if x.format is SINGLE else _double_power)(size, y)
    magnitude = where((size == 1) | (y == 0), 1, magnitude)
    whole = y.floor() == y
    odd = whole & ((y * 0.5).floor() != y * 0.5)
    signed = where(odd, magnitude.with_sign_of(x), magnitude)
    return where((x < 0) & (size < math.inf) & ~whole, math.nan, signed)


def _single_power(x: Real, y: Real) -> Real:
    """2^(y log2(x)) in float64, with polynomials just long enough for float32."""
    mantissa, exponent = x.split()
    f = (mantissa - 1).to(DOUBLE)
    t = y.to(DOUBLE) * polynomial(f, POW_LOG2).fma(f, exponent.to(DOUBLE))
    t = t.at_least(-2 * SINGLE.bias).at_most(2 * SINGLE.bias)
    n = (t + DOUBLE.rounder) - DOUBLE.rounder
    r = t - n
    return (polynomial(r, POW_EXP2).fma(r, 1) * n.power_of_two()).to(SINGLE)


def _double_power(x: Real, y: Real) -> Real:
    """exp(y log(x)), each step carried as a float and its error."""
    logarithm, log_error = _extended_log(x)
    t, t_error = exact_product(y, logarithm)
    limit = EXP_RANGE.double
    t_error = where(abs(t) < limit, y.fma(log_error, t_error), 0)
    t = t.at_least(-limit).at_most(limit)

    n = nearest_integer(t, LOG2_E)
    ln2, ln2_error = LN2.double
    r, r_error = exact_sum(n.fma(-ln2, t), n.fma(-ln2_error, t_error))
    head, head_error = exact_sum(r.like(1), r)
    return (head + polynomial(r, EXPM1).fma(r * r, r_error.fma(head, head_error))).scaled(n)


def log10(x: Real) -> Real:
    """Rounded once, so that a power of ten gives a whole number."""
    factor, factor_error = LOG10_E
    if x.format is SINGLE:
        return (log(x.to(DOUBLE)) * factor).to(SINGLE)
    logarithm, log_error = _extended_log(x)
    product, product_error = exact_product(logarithm, x.like(factor))
    errors = logarithm.fma(factor_error, log_error.fma(factor, product_error))
    return where(abs(logarithm) < math.inf, product + errors, logarithm)


def _extended_log(x: Real) -> tuple[Real, Real]:
    """log(x) to 64 bits, from log(m) = 2 atanh(s) with s = (m - 1) / (m + 1)."""
    mantissa, exponent = x.split()
    f = mantissa - 1
    divisor, divisor_error = exact_sum(f.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    back, back_error = exact_product(s, divisor)
    s_error = ((f - back) - s.fma(divisor_error, back_error)) * inverse

    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(square, s)
    cube_error = square_error.fma(s, cube_error)
    factor, factor_error = exact_sum(s.like(TWO_THIRDS[0]), square * polynomial(square, ATANH))
    curve, curve_error = exact_product(cube, factor)
    curve_error = cube_error.fma(factor, cube.fma(factor_error + TWO_THIRDS[1], curve_error))
    slope = square.fma(square.fma(2, 2), 2)  # of 2 atanh, which carries the error of s into the result

    ln2, ln2_error = LN2.double
    line, line_error = exact_sum(exponent * ln2, s + s)
    total, total_error = exact_sum(line, curve)
    errors = exponent.fma(ln2_error, s_error.fma(slope, curve_error) + line_error + total_error)
    total, total_error = exact_sum(total, errors)
    return where(abs(exponent) < math.inf, total, exponent), total_error
