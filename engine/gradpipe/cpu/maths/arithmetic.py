"""Polynomials, sums and products with their rounding errors, hypot, and floored division."""

import math
from collections.abc import Sequence

from gradpipe.cpu.maths.formats import ByWidth
from gradpipe.cpu.maths.lanes import Mask, Real, where

LONGEST_CHAIN = 6


def polynomial(x: Real, table: ByWidth[Sequence[float]] | Sequence[float]) -> Real:
    """Horner's rule, lowest power first. A long one runs as two chains in x^2, which halves its latency."""
    coefficients = table[x.format] if isinstance(table, ByWidth) else table
    if len(coefficients) <= LONGEST_CHAIN:
        return _horner(x, coefficients)
    square = x * x
    rest = _horner(square, coefficients[2::2]).fma(x, _horner(square, coefficients[1::2]))
    return rest.fma(x, coefficients[0])


def _horner(x: Real, coefficients: Sequence[float]) -> Real:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def nearest_integer(x: Real, factor: float) -> Real:
    """x * factor, rounded; it must be far below 1 / epsilon."""
    return x.fma(factor, x.format.rounder) - x.format.rounder


def subtract_multiple(x: Real, count: Real, pieces: Sequence[float]) -> Real:
    """x - count * sum(pieces), with the cancellation done before the small pieces come in."""
    for piece in pieces:
        x = count.fma(-piece, x)
    return x


def exact_sum(large: Real, small: Real) -> tuple[Real, Real]:
    """The rounded sum and what rounding lost, if `large` is 0 or the larger in magnitude."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Real, b: Real) -> tuple[Real, Real]:
    """The rounded product and what rounding lost."""
    product = a * b
    if a.fuses:
        return product, a.fma(b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Real) -> tuple[Real, Real]:
    high = (x.bits() & -(1 << (x.format.fraction_bits // 2 + 1))).as_real()
    return high, x - high


def hypot(a: Real, b: Real) -> Real:
    """Sides whose squares would leave the range are scaled by a power of two."""
    longer, shorter = abs(a).at_least(abs(b)), abs(b).at_most(abs(a))
    limit, shift = 2.0 ** (2 * a.format.bias // 5), 2.0 ** (7 * a.format.bias // 10)
    scale, back = (where(longer > limit, 1 / s, where(longer < 1 / limit, a.like(s), 1)) for s in (shift, 1 / shift))
    x, y = longer * scale, shorter * scale
    return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, x.fma(x, y * y).sqrt() * back)


def mod(a: Real, b: Real) -> Real:
    remainder = _truncated_remainder(a, b)
    return where(_overshoots(remainder, b), remainder + b, remainder).with_sign_of(b)


def floordiv(a: Real, b: Real) -> Real:
    remainder, ratio = _truncated_remainder(a, b), a / b
    nearly = (a - remainder) / b
    nearly = where(_overshoots(remainder, b), nearly - 1, nearly)
    below = nearly.floor()
    return where(b == 0, ratio, where(nearly - below > 0.5, below + 1, below).with_sign_of(ratio))


def _overshoots(remainder: Real, b: Real) -> Mask:
    return (remainder != 0) & ((remainder < 0) ^ (b < 0))


def _truncated_remainder(a: Real, b: Real) -> Real:
    """C's fmod. One fused step is exact while the quotient is off by at most 1."""
    if not a.fuses:
        return a.libm("fmod", b)
    size, step = abs(a), abs(b)
    quotient = (size / step).floor()
    rest = quotient.fma(-step, size)
    rest = where(rest < 0, rest + step, rest).with_sign_of(a)
    beyond = ((quotient >= 1 / a.format.epsilon) & (step > 0)) | (step == math.inf)
    return rest.unless(beyond, lambda: a.libm("fmod", b))
