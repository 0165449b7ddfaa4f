"""The operator table: each record holds an operator's types, its value and its derivative."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import inf, log, pi, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from gradpipe.ir import build as b
from gradpipe.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, FLOATS, INT, INTEGERS

if TYPE_CHECKING:
    from gradpipe.ir.expr import Expr

NUMBERS = (INT, *FLOATS)
BITS = (BOOL, *INTEGERS)


@dataclass(frozen=True)
class Operator:
    """Operands share one of the types in `operands`; the result has that type too, or is a `result`.

    `value` is the reference, on NumPy scalars. `partials` takes the operands and then the result, and gives
    a derivative for each operand; without it the operator carries none. An operator with an `expansion` is
    replaced by it once derivatives are taken, so no target knows it. `cost` is in multiplications.
    `domain` is where tests sample the operands.
    """

    name: str
    arity: int
    value: Callable[..., Any]
    partials: Callable[..., Any] | None = None
    operands: tuple[str, ...] = FLOATS
    result: str | None = None
    expansion: "Callable[..., Expr] | None" = None
    cost: float = 1
    domain: tuple[float, float] = (-3, 3)


def special(name: str, *first: int) -> Callable[..., Any]:
    """A function of SciPy's, which takes too long to import for every compile."""
    return lambda *args: getattr(import_module("scipy.special"), name)(*first, *args)


def philox(name: str, dtype: str) -> Callable[..., Any]:
    return lambda seed, n: getattr(import_module("gradpipe.ir.philox"), name)(int(seed), int(n), dtype)


def power(x: Any, y: Any) -> Any:
    """`np.power` takes a square root for 0.5, and so gives NaN for -inf, where IEEE 754 gives inf."""
    return pow(int(x), max(int(y), 0), 2**64) if isinstance(x, np.integer) else np.float_power(x, y)


def mirror(i: Any, n: Any, repeats_edge: bool) -> int:
    period = max(2 * int(n) - 2 * (not repeats_edge), 1)
    phase = int(i) % period
    return phase if phase < n else period - phase - repeats_edge


def step(condition: Any, like: Any) -> Any:
    return b.select(condition, b.const(1, like.dtype), 0)


def share(wins: Any, x: Any, y: Any) -> Any:
    """`x`'s share of the derivative of a minimum or maximum: half at a tie."""
    return b.select(b.equal(x, y), 0.5, step(wins, x))


def soft_share(x: Any, lead: Any) -> Any:
    """`x`'s share of a `logaddexp`, where it is `lead` above the other term."""
    return b.select(b.equal(x, -inf), 0, b.apply("sigmoid", lead))


def hazard(x: Any, log_ndtr: Any) -> Any:
    """The normal density over its distribution function. In the left tail both underflow, but not erfcx."""
    tail = sqrt(2 / pi) / b.apply("erfcx", x * -sqrt(0.5))
    return b.select(x < 0, tail, b.apply("exp", -0.5 * x * x - log_ndtr) * (1 / sqrt(2 * pi)))


def call(name: str) -> Callable[..., Any]:
    return lambda *args: b.apply(name, *args)


exp, ln, root, sin, cos, chain = map(call, ("exp", "log", "sqrt", "sin", "cos", "chain"))
larger, smaller, gap = call("max"), call("min"), call("gap")
POSITIVE, UNIT, ERF = (0.2, 4.0), (-0.9, 0.9), 2 / sqrt(pi)

# fmt: off
TABLE = (
    Operator("add", 2, np.add, lambda x, y, r: (1, 1), NUMBERS),
    Operator("sub", 2, np.subtract, lambda x, y, r: (1, -1), NUMBERS),
    Operator("neg", 1, np.negative, lambda x, r: -1, NUMBERS),
    Operator("mul", 2, np.multiply, lambda x, y, r: (y, x), NUMBERS),
    # The chain rule's product, in which 0 wins over inf and NaN.
    Operator("chain", 2, lambda x, y: 0 if x == 0 or y == 0 else x * y, lambda x, y, r: (y, x)),
    Operator("div", 2, np.divide, lambda x, y, r: (1 / y, -chain(r, 1 / y)), cost=16, domain=POSITIVE),
    Operator("floordiv", 2, np.floor_divide, None, NUMBERS, cost=20, domain=POSITIVE),
    Operator("mod", 2, np.mod, lambda x, y, r: (1, -(x // y)), NUMBERS, cost=20, domain=POSITIVE),
    Operator("pow", 2, power, lambda x, y, r: (chain(y, b.apply("pow", x, y - 1)), chain(r, ln(x))), NUMBERS,
             cost=60, domain=POSITIVE),
    Operator("abs", 1, np.abs, lambda x, r: b.apply("sign", x), NUMBERS),
    Operator("sign", 1, np.sign, None, NUMBERS, cost=3,
             expansion=lambda x: b.select(x > 0, 1, b.select(x < 0, -1, x))),
    Operator("floor", 1, np.floor),
    Operator("ceil", 1, np.ceil),
    Operator("round", 1, np.rint),
    Operator("min", 2, np.minimum, lambda x, y, r: (share(x < y, x, y), share(y < x, y, x)), DTYPES, cost=2),
    Operator("max", 2, np.maximum, lambda x, y, r: (share(x > y, x, y), share(y > x, y, x)), DTYPES, cost=2),
    Operator("relu", 1, lambda x: np.maximum(x, 0), lambda x, r: step(r > 0, x), NUMBERS,
             expansion=lambda x: larger(x, 0)),
    Operator("clamp", 3, lambda x, low, high: np.minimum(np.maximum(x, low), high),
             lambda x, low, high, r: (step((low <= x) & (x <= high), x), step((x < low) & (low <= high), x),
                                      step(larger(x, low) > high, x)),
             DTYPES, expansion=lambda x, low, high: smaller(larger(x, low), high), cost=4),

    Operator("sqrt", 1, np.sqrt, lambda x, r: 0.5 * (1 / r), cost=24, domain=POSITIVE),
    Operator("exp", 1, np.exp, lambda x, r: r, cost=14),
    Operator("expm1", 1, np.expm1, lambda x, r: exp(x), cost=18),
    Operator("log", 1, np.log, lambda x, r: 1 / x, cost=20, domain=POSITIVE),
    Operator("log1p", 1, np.log1p, lambda x, r: 1 / (1 + x), cost=26, domain=POSITIVE),
    Operator("log2", 1, np.log2, lambda x, r: (1 / log(2)) / x, cost=20, domain=POSITIVE),
    Operator("xlogy", 2, special("xlogy"), lambda x, y, r: (ln(y), chain(x, 1 / y)), cost=24, domain=POSITIVE,
             expansion=lambda x, y: b.select(b.equal(x, 0) & b.equal(y, y), 0, x * ln(y))),
    Operator("sin", 1, np.sin, lambda x, r: cos(x), cost=24),
    Operator("cos", 1, np.cos, lambda x, r: -sin(x), cost=24),
    Operator("tan", 1, np.tan, lambda x, r: 1 + r * r, cost=40, domain=UNIT),
    Operator("asin", 1, np.arcsin, lambda x, r: 1 / root((1 - x) * (1 + x)), cost=45, domain=UNIT),
    Operator("acos", 1, np.arccos, lambda x, r: -1 / root((1 - x) * (1 + x)), cost=45, domain=UNIT),
    Operator("atan", 1, np.arctan, lambda x, r: 1 / (1 + x * x), cost=35),
    Operator("atan2", 2, np.arctan2, lambda y, x, r: (x / (x * x + y * y), -y / (x * x + y * y)), cost=45,
             domain=POSITIVE),
    Operator("sinh", 1, np.sinh, lambda x, r: b.apply("cosh", x), cost=35),
    Operator("cosh", 1, np.cosh, lambda x, r: b.apply("sinh", x), cost=30),
    Operator("tanh", 1, np.tanh, lambda x, r: (1 - r) * (1 + r), cost=30),
    Operator("sigmoid", 1, special("expit"), lambda x, r: r * (1 - r), cost=30),
    Operator("softplus", 1, lambda x: np.logaddexp(x, 0), lambda x, r: b.apply("sigmoid", x), cost=36),
    Operator("logaddexp", 2, np.logaddexp, lambda x, y, r: (soft_share(x, gap(x, y)), soft_share(y, -gap(x, y))),
             cost=40),
    # The difference that logaddexp itself takes, so that its derivative can share its exponential.
    Operator("gap", 2, lambda x, y: 0 if x == y else x - y, lambda x, y, r: (1, -1), cost=2),
    Operator("erf", 1, special("erf"), lambda x, r: ERF * exp(-x * x), cost=35),
    Operator("erfc", 1, special("erfc"), lambda x, r: -ERF * exp(-x * x), cost=60),
    Operator("erfcx", 1, special("erfcx"), lambda x, r: 2 * x * r - ERF, cost=60, domain=POSITIVE),
    Operator("erfinv", 1, special("erfinv"), lambda x, r: exp(r * r) * (1 / ERF), cost=80, domain=UNIT),
    Operator("log_ndtr", 1, special("log_ndtr"), hazard, cost=100),
    Operator("lgamma", 1, special("gammaln"), lambda x, r: b.apply("digamma", x), cost=120, domain=POSITIVE),
    Operator("digamma", 1, special("digamma"), lambda x, r: b.apply("polygamma1", x), cost=120, domain=POSITIVE),
    # No route goes past the second derivative, which takes digamma to polygamma2.
    Operator("polygamma1", 1, special("polygamma", 1), lambda x, r: b.apply("polygamma2", x), cost=120,
             domain=POSITIVE),
    Operator("polygamma2", 1, special("polygamma", 2), lambda x, r: b.apply("polygamma3", x), cost=120,
             domain=POSITIVE),
    Operator("polygamma3", 1, special("polygamma", 3), cost=120, domain=POSITIVE),
    *(Operator(f"{name}_{dtype}", 2, philox(name, dtype), None, (INT,), dtype, cost=cost)
      for name, cost in (("uniform", 100), ("normal", 160)) for dtype in (FLOAT32, FLOAT64)),

    Operator("lt", 2, np.less, None, DTYPES, BOOL),
    Operator("le", 2, np.less_equal, None, DTYPES, BOOL),
    Operator("eq", 2, np.equal, None, DTYPES, BOOL),
    Operator("ne", 2, np.not_equal, None, DTYPES, BOOL),
    Operator("and", 2, np.bitwise_and, None, BITS),
    Operator("or", 2, np.bitwise_or, None, BITS),
    Operator("xor", 2, np.bitwise_xor, None, BITS),
    Operator("not", 1, np.invert, None, BITS),
    # A shift outside 0 to 63 shifts everything out.
    Operator("shl", 2, lambda x, n: int(x) << int(n) if 0 <= n < 64 else 0, None, (INT,)),
    Operator("shr", 2, lambda x, n: int(x) >> (int(n) if 0 <= n < 64 else 63), None, (INT,)),

    # Boundaries: index i folded into an axis of n > 0 elements. Each is the identity inside the axis.
    Operator("clamp_index", 2, lambda i, n: max(min(i, n - 1), 0), None, (INT,), cost=3),
    Operator("wrap_index", 2, lambda i, n: i % max(n, 1), None, (INT,), cost=6),
    Operator("symmetric_index", 2, partial(mirror, repeats_edge=True), None, (INT,), cost=6),
    Operator("reflect_index", 2, partial(mirror, repeats_edge=False), None, (INT,), cost=6),

    # The operand, converted to the node's type: see `build.cast`.
    Operator("cast", 1, lambda x: x, lambda x, r: 1, DTYPES),
    Operator("stop_gradient", 1, lambda x: x, expansion=lambda x: x, cost=0),
    # custom(value, x, slope) is `value`, with slope * dx added to its derivative.
    Operator("custom", 3, lambda value, x, slope: value, lambda value, x, slope, r: (1, slope, 0),
             expansion=lambda value, x, slope: value, cost=0),
)
# fmt: on

OPERATORS = {operator.name: operator for operator in TABLE}
BOUNDARIES = ("clamp_index", "wrap_index", "symmetric_index", "reflect_index")
