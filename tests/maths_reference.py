"""Exact values of the library's functions, where to sample them, and their error bounds.

Shared with benchmarks/accuracy.py.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from numpy.polynomial import Polynomial

ELEMENTARY_ULPS = 4


@dataclass(frozen=True)
class Reference:
    """Arguments are spread over every binade of `domain`, evenly over each span of `dense`, and near `marks`.

    Where the function is a difference of larger terms, errors count in ulps of at least `floor(*arguments)`.
    """

    exact: Callable
    dense: tuple = ((-1, 1), (-20, 20))
    domain: tuple = (-np.inf, np.inf)
    marks: tuple = (1,)
    ulps: float = ELEMENTARY_ULPS
    floor: Callable = lambda *arguments: 0
    second: Callable | None = None
    has_poles: bool = False  # at 0 and the negative integers


def erfcx(x):
    if x > 1e6:
        return (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))
    return mp.inf if x < -30 else mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    if x < 0:
        return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-mp.ncdf(-min(x, 50)))


def saturating(function):
    """Past 800 nothing changes, and mpmath would labour over the digits of exp(1e300)."""
    return lambda x: function(max(-800, min(x, 800)))


def polygamma(order, x):
    """mpmath would walk up from a negative x one step at a time."""
    if x > 0:
        return mp.psi(order, x)
    cot = mp.cospi(x) / mp.sinpi(x)
    cot_derivative = Polynomial([0, 1])
    for _ in range(order):
        cot_derivative = cot_derivative.deriv() * Polynomial([-1, 0, -1])
    pole = mp.pi ** (order + 1) * sum(factor * cot**k for k, factor in enumerate(cot_derivative.coef.tolist()))
    return (-1) ** order * mp.psi(order, 1 - x) - pole


def exponents(x, random):
    """For pow: half are small, and half take the result anywhere up to overflow."""
    reach = np.log(np.finfo(x.dtype).max) / np.maximum(np.abs(np.log(np.abs(x))), 1e-16)
    y = random.uniform(-1.02, 1.02, x.size) * np.where(random.random(x.size) < 0.5, reach, 5)
    return np.where(x < 0, np.round(y), y)


def neighbours(x, random):
    return np.where(random.random(x.size) < 0.5, random.permutation(x), x * random.uniform(-1, 1, x.size))


GROWTH = (-1, 1), (-20, 20), (-90, 90), (-712, 712)
ANGLES = {"dense": ((-7, 7), (-(2**18), 2**18), (-(2**20), 2**20)), "marks": tuple(np.pi / 2 * np.arange(1, 1e5, 997))}
POSITIVE = {"dense": ((0, 2), (0, 100)), "domain": (0, np.inf)}
UNIT = {"dense": ((-1, 1),), "domain": (-1, 1), "marks": (-1, 0.5, 1)}
TAILS = (-2, 2), (-10, 10), (-40, 40)
GAMMA = {
    "dense": ((0, 3), (-12, 12)),
    "domain": (-1e5, np.inf),
    "marks": (-3, -1, 1, 1.4616321449683623, 2, 8),
    "has_poles": True,
}

REFERENCES = {
    "exp": Reference(saturating(mp.exp), GROWTH, marks=(88.72284, -87.33654, 709.782712893384, -708.3964185322641)),
    "expm1": Reference(saturating(mp.expm1), GROWTH, marks=(0.3466, 88.72284, 709.782712893384)),
    "sinh": Reference(saturating(mp.sinh), GROWTH, marks=(1, 89.41599, 710.4758600739439)),
    "cosh": Reference(saturating(mp.cosh), GROWTH, marks=(89.41599, 710.4758600739439)),
    "tanh": Reference(saturating(mp.tanh)),
    "tanh_slope": Reference(saturating(lambda x: mp.sech(x) ** 2), (*GROWTH, (-45, 45), (-356, 356)), ulps=6),
    "asinh": Reference(mp.asinh, marks=(1, 2**23, 2**52)),
    "acosh": Reference(mp.acosh, ((1, 2), (1, 100)), (1, np.inf), marks=(1, 2**23, 2**52)),
    "atanh": Reference(mp.atanh, **UNIT),
    "sigmoid_slope": Reference(saturating(lambda x: mp.sech(x / 2) ** 2 / 4), GROWTH, ulps=6),
    "sigmoid": Reference(saturating(lambda x: 1 / (1 + mp.exp(-x))), GROWTH),
    "softplus": Reference(lambda x: max(x, 0) + mp.log1p(mp.exp(-min(abs(x), 800))), GROWTH),
    "logaddexp": Reference(
        lambda a, b: max(a, b) + mp.log1p(mp.exp(-min(abs(a - b), 800))), second=neighbours, floor=lambda a, b: 1
    ),
    "log": Reference(mp.log, **POSITIVE),
    "log2": Reference(lambda x: mp.log(x, 2), **POSITIVE),
    "log10": Reference(mp.log10, **POSITIVE),
    "log1p": Reference(mp.log1p, ((-1, 2), (0, 100)), (-1, np.inf), marks=(-1, -0.25, 0.5)),
    "pow": Reference(mp.power, ((0.5, 2), (-20, 20)), marks=(0.75, 1, 1.5), second=exponents),
    "hypot": Reference(mp.hypot, second=neighbours),
    "sin": Reference(mp.sin, **ANGLES),
    "cos": Reference(mp.cos, **ANGLES),
    "tan": Reference(mp.tan, **ANGLES),
    "asin": Reference(mp.asin, **UNIT),
    "acos": Reference(mp.acos, **UNIT),
    "atan": Reference(mp.atan),
    "atan2": Reference(mp.atan2, second=neighbours),
    "erf": Reference(saturating(mp.erf), ((-2, 2), (-7, 7))),
    "erfc": Reference(saturating(mp.erfc), TAILS, ulps=8),
    "erfcx": Reference(erfcx, TAILS, ulps=8),
    "erfinv": Reference(mp.erfinv, **UNIT, ulps=6),
    "log_ndtr": Reference(log_ndtr, TAILS, ulps=10),
    "lgamma": Reference(
        lambda x: mp.loggamma(x).real, **GAMMA, ulps=10, floor=lambda x: max(1, mp.loggamma(1 - x)) if x < 0 else 0
    ),
    "digamma": Reference(lambda x: polygamma(0, x), **GAMMA, ulps=10, floor=lambda x: mp.log(3 - x) if x < 0 else 0),
    "polygamma1": Reference(lambda x: polygamma(1, x), **GAMMA, ulps=12),
    "polygamma2": Reference(lambda x: polygamma(2, x), **GAMMA, ulps=16, floor=lambda x: 1 if x < 0 else 0),
    "polygamma3": Reference(lambda x: polygamma(3, x), **GAMMA, ulps=24),
}


@np.errstate(all="ignore")
def sample_arguments(reference, dtype, count):
    """About `count` values of each argument."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    share = count // (len(reference.dense) + 2)
    signs = random.choice((-1, 1), share)
    everywhere = signs * 2 ** random.uniform(info.minexp, info.maxexp, share)
    near = random.choice(reference.marks, share) * (1 + signs * 2 ** -random.uniform(2, info.nmant + 2, share))
    x = np.concatenate([everywhere, near, *(random.uniform(*span, share) for span in reference.dense)]).astype(dtype)
    low, high = reference.domain
    x = x[(low < x) & (x < high) & ~(reference.has_poles & (x <= 0) & (x == np.round(x)))]
    if not reference.second:
        return [x]
    y = reference.second(x, random).astype(dtype)
    return [x, np.where(np.abs(y) < info.tiny, 1, y)]


class Sample:
    """About `count` arguments of a function, with its exact values there."""

    def __init__(self, name, dtype, count):
        reference, self.info = REFERENCES[name], np.finfo(dtype)
        self.arguments = sample_arguments(reference, dtype, count)
        with mp.workprec(100):
            points = [[mp.mpf(float(number)) for number in point] for point in zip(*self.arguments, strict=True)]
            self.exact = [reference.exact(*point) for point in points]
            self.floors = [reference.floor(*point) for point in points]

    def errors(self, results):
        """In units in the last place of the exact value."""
        return np.array([self._error(*entry) for entry in zip(results.tolist(), self.exact, self.floors, strict=True)])

    def _error(self, result, exact, floor):
        tiny, overflow = float(self.info.tiny), mp.ldexp(1, int(self.info.maxexp))
        if np.isnan(result):
            return np.inf
        if abs(result) <= tiny and abs(exact) <= tiny * (1 + 8 * float(self.info.eps)):  # flushed to zero
            return 0
        result, exact = (max(-overflow, min(number, overflow)) for number in (result, exact))
        _, exponent = mp.frexp(max(abs(exact), floor, tiny))
        return float(mp.ldexp(abs(result - exact), self.info.nmant + 1 - exponent))
