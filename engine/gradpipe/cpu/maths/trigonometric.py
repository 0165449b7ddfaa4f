"""The circular functions and their inverses."""

import math

from gradpipe.cpu.maths.arithmetic import polynomial, subtract_multiple
from gradpipe.cpu.maths.coefficients import ASIN, ATAN, COS, HALF_PI, HALF_PI_SHORT, SIN
from gradpipe.cpu.maths.formats import DOUBLE, ByWidth
from gradpipe.cpu.maths.lanes import Real, Word, where

REDUCIBLE = ByWidth(2.0**18, 2.0**20)  # a larger angle needs more bits of pi than HALF_PI has


def _sin_cos_reduced(r: Real) -> tuple[Real, Real]:
    square = r * r
    sine = polynomial(square, SIN).fma(square * r, r).with_sign_of(r)
    return sine, polynomial(square, COS).fma(square, 1)


def _quadrants(x: Real) -> tuple[Word, Real, Real]:
    """(n, sin(r), cos(r)) with x = n pi / 2 + r; only n's low bits count. sin and cos of one x share all this."""
    shifted = x.fma(2 / math.pi, x.format.rounder)
    n = shifted - x.format.rounder
    if x.fuses:
        r = subtract_multiple(x, n, HALF_PI[x.format])
    else:
        r = subtract_multiple(x.to(DOUBLE), n.to(DOUBLE), HALF_PI_SHORT).to(x.format)
    return shifted.bits(), *_sin_cos_reduced(r)


def _or_libm(name: str, x: Real, result: Real) -> Real:
    return result.unless(abs(x) > REDUCIBLE[x.format], lambda: x.libm(name))


def sin(x: Real) -> Real:
    n, sine, cosine = _quadrants(x)
    folded = where(n.has_bit(0), cosine, sine)
    return _or_libm("sin", x, where(n.has_bit(1), -folded, folded))


def cos(x: Real) -> Real:
    n, sine, cosine = _quadrants(x)
    folded = where(n.has_bit(0), -sine, cosine)
    return _or_libm("cos", x, where(n.has_bit(1), -folded, folded))


def tan(x: Real) -> Real:
    n, sine, cosine = _quadrants(x)
    odd = n.has_bit(0)
    return _or_libm("tan", x, where(odd, -cosine, sine) / where(odd, sine, cosine))


def sin_cos_pi(x: Real) -> tuple[Real, Real]:
    """sin(pi x) and cos(pi x), up to a sign that they share."""
    turn = x - x.round()
    steep = abs(turn) > 0.25
    sine, cosine = _sin_cos_reduced(math.pi * where(steep, 0.5 - abs(turn), abs(turn)))
    return where(steep, cosine, sine).with_sign_of(turn), where(steep, sine, cosine)


def _folded_asin(size: Real) -> Real:
    """asin(size) up to 1/2, and from there acos(size) / 2."""
    low = size <= 0.5
    square = where(low, size * size, size.fma(-0.5, 0.5))
    root = where(low, size, square.sqrt())
    return polynomial(square, ASIN).fma(square * root, root)


def asin(x: Real) -> Real:
    angle = _folded_asin(abs(x))
    return where(abs(x) <= 0.5, angle, angle.fma(-2, math.pi / 2)).with_sign_of(x)


def acos(x: Real) -> Real:
    angle = _folded_asin(abs(x)).with_sign_of(x)
    return where(abs(x) <= 0.5, math.pi / 2 - angle, angle.fma(2, where(x < 0, x.like(math.pi), 0)))


def _first_quadrant(rise: Real, run: Real, slope: Real) -> Real:
    """The angle of (run, rise), given the smaller of the two over the larger."""
    square = slope * slope
    angle = polynomial(square, ATAN).fma(square * slope, slope)
    return where(rise > run, math.pi / 2 - angle, angle)


def atan(x: Real) -> Real:
    size = abs(x)
    return _first_quadrant(size, x.like(1), size.at_most(1 / size)).with_sign_of(x)


def atan2(y: Real, x: Real) -> Real:
    rise, run = abs(y), abs(x)
    diagonal = where(rise == 0, rise, 1)  # stands in for 0 / 0 and inf / inf
    angle = _first_quadrant(rise, run, where(rise == run, diagonal, rise.at_most(run) / run.at_least(rise)))
    return where(x.has_sign(), math.pi - angle, angle).with_sign_of(y)
