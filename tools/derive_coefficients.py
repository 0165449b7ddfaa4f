"""Derives the vector maths library's polynomials, and writes `gradpipe/cpu/maths/coefficients.py`.

    python tools/derive_coefficients.py

Each polynomial is the minimax one of the lowest degree that meets its budget.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from numpy.polynomial import chebyshev, polynomial

TARGET = Path(__file__).parents[1] / "engine/gradpipe/cpu/maths/coefficients.py"
NODES = 96
Curve = Callable[[Any], Any]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Fit:
    """P(t) ~ curve(t). An error of 1 in P(t) is a relative error of weight(t) in the function's result.

    `budget` bounds that error, in units of 2^-24 for float32 and 2^-53 for float64.
    """

    name: str
    meaning: str
    curve: Curve
    weight: Curve
    interval: Interval
    budget: float = 0.5
    double_interval: Interval | None = None


def minimax(fit: Fit, interval: Interval, tolerance: float) -> list[Any]:
    """Expands the curve as a Chebyshev series, keeps its head, and folds the tail into the head.

    The tail is so small that float64 can fit it, with Lawson's reweighted least squares.
    """
    low, high = map(mp.mpf, interval)
    middle, radius = (low + high) / 2, (high - low) / 2
    angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
    values = [fit.curve(middle + radius * mp.cos(angle)) for angle in angles]
    series = np.array([mp.fdot(values, [mp.cos(k * a) for a in angles]) * 2 / NODES for k in range(NODES // 2)])
    series[0] /= 2

    grid = np.cos(np.pi * (np.arange(400) + 0.5) / 400)
    weight = np.array([float(abs(fit.weight(middle + radius * point))) for point in grid])
    basis = chebyshev.chebvander(grid, len(series) - 1) * weight[:, None]
    for terms in range(2, len(series)):
        head, tail = basis[:, :terms], basis[:, terms:] @ series[terms:].astype(float)
        emphasis = np.ones_like(grid)
        for _ in range(40):
            root = np.sqrt(emphasis)
            correction = np.linalg.lstsq(head * root[:, None], tail * root)[0]
            error = np.abs(head @ correction - tail)
            emphasis *= error / (emphasis @ error)
        if error.max() <= tolerance:
            to_unit_interval = polynomial.Polynomial(np.array([-middle / radius, 1 / radius]))
            return list(chebyshev.chebval(to_unit_interval, series[:terms] + correction).coef)
    raise ArithmeticError(f"{fit.name} misses its budget at every degree")


def of_square(curve: Curve) -> Curve:
    """The curve as a function of t = x^2."""
    return lambda t: curve(mp.sqrt(t))


def of_inverse_square(curve: Curve) -> Curve:
    """The curve as a function of t = 1 / x^2."""
    return lambda t: curve(1 / mp.sqrt(t))


def exp_tail(r: Any) -> Any:
    return (mp.expm1(r) - r) / r**2


def log_tail(f: Any) -> Any:
    return (mp.log1p(f) - f) / f**2


def scaled_erfcx(q: Any) -> Any:
    x = 3 * (1 + q) / (1 - q)
    return (x + 0.5) * mp.exp(x * x) * mp.erfc(x)


def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def polygamma_fit(k: int) -> Fit:
    def tail(x: Any) -> Any:
        return (abs(mp.psi(k, x)) * x**k / mp.factorial(k - 1) - 1 - k / (2 * x)) * x * x

    meaning = f"|polygamma{k}(x)| x^{k} / {k - 1}! = 1 + {k} / 2x + P(1 / x^2) / x^2"
    return Fit(f"POLYGAMMA{k}", meaning, of_inverse_square(tail), lambda t: t, (0, 1 / 16))


def fits() -> list[Fit]:
    octave = (-0.3467, 0.3467)
    quadrant = (0, float(1.04 * mp.pi / 4) ** 2)  # the quadrant of a large argument is chosen inexactly
    mantissa = (-0.25, 0.5)
    digamma_root = mp.findroot(mp.digamma, 1.46)
    # fmt: off
    return [
        Fit("EXP", "exp(r) = 1 + r P(r)",
            lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r), octave, budget=1.6),
        Fit("EXPM1", "expm1(r) = r + r^2 P(r)",
            exp_tail, lambda r: r * r / mp.expm1(r), octave, budget=0.25),
        Fit("SINH", "sinh(x) = x + x^3 P(x^2)",
            of_square(lambda x: (mp.sinh(x) - x) / x**3), lambda t: t, (0, 1)),
        Fit("LOG", "log1p(f) = f + f^2 P(f)",
            log_tail, lambda f: f * f / mp.log1p(f), mantissa, budget=0.7),
        Fit("LOG1P_UNIT", "log1p(f) = f + f^2 P(f - 1/2), up to f = 1",
            lambda t: log_tail(t + 0.5), lambda t: (t + 0.5) ** 2 / mp.log1p(t + 0.5), (-0.5, 0.5), budget=0.7),
        Fit("ATANH", "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2), with 11 bits to spare",
            of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), lambda t: t * t / 2, (0, 0.04),
            budget=2**-12),
        Fit("SIN", "sin(r) = r + r^3 P(r^2)",
            of_square(lambda r: (mp.sin(r) - r) / r**3), lambda t: t, quadrant),
        Fit("COS", "cos(r) = 1 + r^2 P(r^2)",
            of_square(lambda r: (mp.cos(r) - 1) / r**2), of_square(lambda r: r * r / mp.cos(r)), quadrant),
        Fit("ASIN", "asin(x) = x + x^3 P(x^2)",
            of_square(lambda x: (mp.asin(x) - x) / x**3), lambda t: t, (0, 0.25), budget=0.25),
        Fit("ATAN", "atan(x) = x + x^3 P(x^2)",
            of_square(lambda x: (mp.atan(x) - x) / x**3), of_square(lambda x: x**3 / mp.atan(x)), (0, 1)),
        Fit("ERF", "erf(x) = x P(x^2)",
            of_square(lambda x: mp.erf(x) / x), of_square(lambda x: x / mp.erf(x)), (0, 1), budget=0.7),
        Fit("LOG_ERFC", "log(erfc(1 + t)) = P(t), as far as erf can tell",
            lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t) + 1e-12, (0, 3), double_interval=(0, 5)),
        Fit("ERFCX", "erfcx(x) (x + 1/2) = 1/2 + P((x - 3) / (x + 3))",
            lambda q: scaled_erfcx(q) - 0.5, lambda q: 1 / scaled_erfcx(q), (-1, 1), budget=0.7),
        Fit("ERFINV", "erfinv(x) / x = P(w - 2), where w = -log(1 - x^2)",
            lambda t: erfinv_ratio(t + 2), lambda t: 1 / erfinv_ratio(t + 2), (-2, 4.25)),
        Fit("ERFINV_TAIL", "erfinv(x) / x = P(sqrt(w) - 4.25)",
            lambda t: erfinv_ratio((t + 4.25) ** 2), lambda t: 1 / (t + 4), (-1.75, 1.76)),
        Fit("LGAMMA", "lgamma(2 + t) = t P(t)",
            lambda t: mp.loggamma(2 + t) / t, lambda t: t / mp.loggamma(2 + t), (-0.5, 0.5), budget=0.25),
        Fit("STIRLING", "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
            of_inverse_square(lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)),
            of_inverse_square(lambda x: 1 / (x * mp.loggamma(x))), (0, 1 / 64), budget=0.1),
        Fit("DIGAMMA", "digamma(x) = (x - root) P(x - 3/2)",
            lambda t: mp.digamma(t + 1.5) / (t + 1.5 - digamma_root), lambda t: 1 + t / 2, (-0.5, 0.5)),
        Fit("DIGAMMA_TAIL", "digamma(x) = log(x) - 1 / 2x - P(1 / x^2) / x^2",
            of_inverse_square(lambda x: (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) * x * x), lambda t: t / 2,
            (0, 1 / 64), budget=0.1),
        *map(polygamma_fit, (1, 2, 3)),
    ]
    # fmt: on


def pieces(value: Any, *widths: int) -> list[Any]:
    """A positive value as a sum of positive pieces, each of so many significant bits."""
    if not widths:
        return []
    piece = mp.fadd(value, 0, prec=widths[0], rounding="d")
    return [piece, *pieces(value - piece, *widths[1:])]


def literal(values: list[Any], kind: type = np.float64) -> str:
    numbers = ", ".join(str(kind(float(value))) for value in values)
    return textwrap.fill(f"({numbers})", 108, initial_indent="    ", subsequent_indent="     ")


def by_width(name: str, meaning: str, single: list[Any], double: list[Any]) -> str:
    return f"# {meaning}\n{name} = ByWidth(\n{literal(single, np.float32)},\n{literal(double)},\n)"


def in_float64(name: str, meaning: str, values: list[Any]) -> str:
    return f"# {meaning}\n{name} = (\n{literal(values)}\n)"


def table(fit: Fit) -> str:
    single = minimax(fit, fit.interval, fit.budget * 2**-24)
    double = minimax(fit, fit.double_interval or fit.interval, fit.budget * 2**-53)
    print(f"{fit.name}: {len(single)} and {len(double)} terms")
    return by_width(fit.name, fit.meaning, single, double)


def constants() -> list[str]:
    half_pi, ln2, root = mp.pi / 2, mp.log(2), mp.findroot(mp.digamma, 1.46)
    log2 = Fit("", "", lambda f: mp.log1p(f) / ln2 / f, lambda f: f * ln2 / mp.log1p(f), (-0.25, 0.5))
    exp2 = Fit("", "", lambda r: mp.expm1(r * ln2) / r, lambda r: r / 2**r, (-0.5, 0.5))
    return [
        in_float64("POW_LOG2", "log2(1 + f) = f P(f), for float32's pow", minimax(log2, log2.interval, 2**-33)),
        in_float64("POW_EXP2", "2^r = 1 + r P(r), for float32's pow", minimax(exp2, exp2.interval, 2**-28)),
        by_width("LN2", "log(2) in pieces; an exponent times the first is exact",
                 pieces(ln2, 15, 24), pieces(ln2, 41, 53)),
        by_width("HALF_PI", "pi / 2 in pieces", pieces(half_pi, 24, 24, 24), pieces(half_pi, 53, 53, 53)),
        in_float64("HALF_PI_SHORT", "pi / 2 in pieces; an integer below 2^20 times the first three is exact",
                   pieces(half_pi, 33, 33, 33, 53)),
        by_width("DIGAMMA_ROOT", "digamma's positive root in pieces", pieces(root, 24, 24), pieces(root, 53, 53)),
    ]  # fmt: skip


def main() -> None:
    mp.mp.dps = 60
    header = (
        '"""Polynomials, lowest power first, and constants. Written by tools/derive_coefficients.py."""\n\n'
        "from gradpipe.cpu.maths.formats import ByWidth\n\n# fmt: off"
    )
    TARGET.write_text("\n\n".join([header, *map(table, fits()), *constants()]) + "\n")


if __name__ == "__main__":
    main()
