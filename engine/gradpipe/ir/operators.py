"""The operator table: each record holds an operator's types, its reference value and its cost.

Derivatives are in `autodiff/rules.py`, and the operators that stand for others in `expansions.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from gradpipe.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, FLOATS, INT, INTEGERS

NUMBERS = (INT, *FLOATS)
BITS = (BOOL, *INTEGERS)


@dataclass(frozen=True)
class Operator:
    """Operands share one of the types in `operands`; the result has that type too, or is a `result`.

    `value` is the reference, on NumPy scalars. `cost` is in multiplications. `domain` is where tests sample
    the operands.
    """

    name: str
    arity: int
    value: Callable[..., Any]
    operands: tuple[str, ...] = FLOATS
    result: str | None = None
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


POSITIVE, UNIT = (0.2, 4.0), (-0.9, 0.9)

# fmt: off
TABLE = (
    Operator("add", 2, np.add, NUMBERS),
    Operator("sub", 2, np.subtract, NUMBERS),
    Operator("neg", 1, np.negative, NUMBERS),
    Operator("mul", 2, np.multiply, NUMBERS),
    # The chain rule's product, in which 0 wins over inf and NaN.
    Operator("chain", 2, lambda x, y: 0 if x == 0 or y == 0 else x * y),
    Operator("div", 2, np.divide, cost=16, domain=POSITIVE),
    # The chain rule's quotient: a product with 1 / y, whose derivative never forms 1 / y^2, which can overflow.
    Operator("over", 2, lambda x, y: 0 if x == 0 or np.isinf(y) else x * (1 / y), cost=16, domain=POSITIVE),
    Operator("floordiv", 2, np.floor_divide, NUMBERS, cost=20, domain=POSITIVE),
    Operator("mod", 2, np.mod, NUMBERS, cost=20, domain=POSITIVE),
    Operator("pow", 2, power, NUMBERS, cost=60, domain=POSITIVE),
    Operator("abs", 1, np.abs, NUMBERS),
    Operator("sign", 1, np.sign, NUMBERS, cost=3),
    Operator("floor", 1, np.floor),
    Operator("ceil", 1, np.ceil),
    Operator("round", 1, np.rint),
    Operator("min", 2, np.minimum, DTYPES, cost=2),
    Operator("max", 2, np.maximum, DTYPES, cost=2),
    Operator("relu", 1, lambda x: np.maximum(x, 0), NUMBERS),
    Operator("clamp", 3, lambda x, low, high: np.minimum(np.maximum(x, low), high), DTYPES, cost=4),

    Operator("sqrt", 1, np.sqrt, cost=24, domain=POSITIVE),
    Operator("hypot", 2, np.hypot, cost=32),
    Operator("exp", 1, np.exp, cost=14),
    Operator("expm1", 1, np.expm1, cost=18),
    Operator("log", 1, np.log, cost=20, domain=POSITIVE),
    Operator("log1p", 1, np.log1p, cost=26, domain=POSITIVE),
    Operator("log2", 1, np.log2, cost=20, domain=POSITIVE),
    Operator("log10", 1, np.log10, cost=50, domain=POSITIVE),
    Operator("xlogy", 2, special("xlogy"), cost=24, domain=POSITIVE),
    Operator("sin", 1, np.sin, cost=24),
    Operator("cos", 1, np.cos, cost=24),
    Operator("tan", 1, np.tan, cost=40, domain=UNIT),
    Operator("asin", 1, np.arcsin, cost=45, domain=UNIT),
    Operator("acos", 1, np.arccos, cost=45, domain=UNIT),
    Operator("atan", 1, np.arctan, cost=35),
    Operator("atan2", 2, np.arctan2, cost=45, domain=POSITIVE),
    Operator("sinh", 1, np.sinh, cost=35),
    Operator("cosh", 1, np.cosh, cost=30),
    Operator("tanh", 1, np.tanh, cost=30),
    Operator("asinh", 1, np.arcsinh, cost=70),
    Operator("acosh", 1, np.arccosh, cost=55, domain=(1.2, 4)),
    Operator("atanh", 1, np.arctanh, cost=45, domain=UNIT),
    Operator("sigmoid", 1, special("expit"), cost=30),
    # Once tanh or sigmoid has rounded to 1, its slope can't be had from it. These share its exponential instead.
    Operator("tanh_slope", 1, lambda x: np.cosh(x) ** -2, cost=30),
    Operator("sigmoid_slope", 1, lambda x: (2 * np.cosh(x / 2)) ** -2, cost=30),
    Operator("softplus", 1, lambda x: np.logaddexp(x, 0), cost=36),
    Operator("logaddexp", 2, np.logaddexp, cost=40),
    # The difference that logaddexp itself takes, so that its derivative can share its exponential.
    Operator("gap", 2, lambda x, y: 0 if x == y else x - y, cost=2),
    Operator("erf", 1, special("erf"), cost=35),
    Operator("erfc", 1, special("erfc"), cost=60),
    Operator("erfcx", 1, special("erfcx"), cost=60, domain=POSITIVE),
    Operator("erfinv", 1, special("erfinv"), cost=80, domain=UNIT),
    Operator("log_ndtr", 1, special("log_ndtr"), cost=100),
    Operator("lgamma", 1, special("gammaln"), cost=120, domain=POSITIVE),
    Operator("digamma", 1, special("digamma"), cost=120, domain=POSITIVE),
    *(Operator(f"polygamma{order}", 1, special("polygamma", order), cost=120, domain=POSITIVE) for order in (1, 2, 3)),
    *(Operator(f"{name}_{dtype}", 2, philox(name, dtype), (INT,), dtype, cost=cost)
      for name, cost in (("uniform", 100), ("normal", 160)) for dtype in (FLOAT32, FLOAT64)),

    Operator("lt", 2, np.less, DTYPES, BOOL),
    Operator("le", 2, np.less_equal, DTYPES, BOOL),
    Operator("eq", 2, np.equal, DTYPES, BOOL),
    Operator("ne", 2, np.not_equal, DTYPES, BOOL),
    Operator("and", 2, np.bitwise_and, BITS),
    Operator("or", 2, np.bitwise_or, BITS),
    Operator("xor", 2, np.bitwise_xor, BITS),
    Operator("not", 1, np.invert, BITS),
    # A shift outside 0 to 63 shifts everything out.
    Operator("shl", 2, lambda x, n: int(x) << int(n) if 0 <= n < 64 else 0, (INT,)),
    Operator("shr", 2, lambda x, n: int(x) >> (int(n) if 0 <= n < 64 else 63), (INT,)),

    # Boundaries: index i folded into an axis of n > 0 elements. Each is the identity inside the axis.
    Operator("clamp_index", 2, lambda i, n: max(min(i, n - 1), 0), (INT,), cost=3),
    Operator("wrap_index", 2, lambda i, n: i % max(n, 1), (INT,), cost=6),
    Operator("symmetric_index", 2, partial(mirror, repeats_edge=True), (INT,), cost=6),
    Operator("reflect_index", 2, partial(mirror, repeats_edge=False), (INT,), cost=6),

    # The operand, converted to the node's type: see `build.cast`.
    Operator("cast", 1, lambda x: x, DTYPES),
    Operator("stop_gradient", 1, lambda x: x, cost=0),
    # custom(value, x, slope) is `value`, with slope * dx added to its derivative.
    Operator("custom", 3, lambda value, x, slope: value, cost=0),
)
# fmt: on

OPERATORS = {operator.name: operator for operator in TABLE}
BOUNDARIES = ("clamp_index", "wrap_index", "symmetric_index", "reflect_index")
