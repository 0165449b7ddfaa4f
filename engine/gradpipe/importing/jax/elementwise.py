"""Primitives on each element."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from gradpipe.importing.arrays import call, cast, formula, scalar_of, truncated_quotient, truncated_remainder, where
from gradpipe.importing.jax.walker import PRIMITIVES, Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value

SAME_NAME = "acos acosh asin asinh atan atanh ceil conj cos cosh digamma erf erfc exp expm1 floor imag lgamma log log1p"
SAME_NAME += " real sin sinh sqrt stop_gradient tan tanh"
FORMULAS = {
    **{name: name + "({0})" for name in SAME_NAME.split()},
    "add": "{0} + {1}",
    "add_any": "{0} + {1}",
    "and": "{0} & {1}",
    "atan2": "atan2({0}, {1})",
    "cbrt": "sign({0}) * abs({0}) ** (1 / 3)",
    "clamp": "where({1} <= {0}, {0}, where({1} >= {2}, {2}, {1}))",
    "complex": "complex({0}, {1})",
    "eq": "{0} == {1}",
    "erf_inv": "erfinv({0})",
    "exp2": "2 ** {0}",
    "ge": "{0} >= {1}",
    "gt": "{0} > {1}",
    "is_finite": "abs({0}) < inf",
    "le": "{0} <= {1}",
    "logistic": "sigmoid({0})",
    "lt": "{0} < {1}",
    "mul": "{0} * {1}",
    "ne": "{0} != {1}",
    "neg": "-{0}",
    "not": "~{0}",
    "or": "{0} | {1}",
    "pow": "{0} ** {1}",
    "rsqrt": "1 / sqrt({0})",
    "shift_left": "{0} << {1}",
    "shift_right_arithmetic": "{0} >> {1}",
    "square": "{0} ** 2",
    "sub": "{0} - {1}",
    "xor": "{0} ^ {1}",
    # In the order of a sort, where NaN is last
    "eq_to": "{0} == {1} or isnan({0}) and isnan({1})",
    "le_to": "{0} <= {1} or isnan({1})",
    "lt_to": "{0} < {1} or isnan({1}) and not isnan({0})",
}
IDENTITIES = ["copy", "device_put", "name", "optimization_barrier", "pvary", "reshard", "sharding_constraint", "stage"]


def entry(template: str) -> Callable[..., Value]:
    return lambda equation, *operands: formula(template, *operands, dtype=equation.dtype)


PRIMITIVES.update({name: entry(template) for name, template in FORMULAS.items()})
PRIMITIVES.update(dict.fromkeys(IDENTITIES, lambda _, *operands: operands))
PRIMITIVES.update(
    convert_element_type=lambda equation, x: cast(x, equation.dtype),
    div=lambda _, a, b: formula("{} / {}", a, b) if a.is_float else truncated_quotient(a, b),
    integer_pow=lambda _, x, *, y: formula("{} ** {}", x, y),
    rem=lambda _, a, b: truncated_remainder(a, b),
    round=lambda _, x, *, rounding_method: formula(
        "round({})" if rounding_method else "sign({0}) * floor(abs({0}) + 0.5)", x
    ),
    sign=lambda _, x: formula("where({0} == 0, 0, {0} / abs({0}))" if "complex" in x.dtype else "sign({})", x),
)


@primitive("abs")
def absolute(equation: Equation, x: Value) -> Value:
    """JAX gives it the derivative 1 at 0."""
    if not x.dtype.startswith("float"):
        return formula("abs({})", x, dtype=equation.dtype)
    return formula(equation.builder.function("magnitude", "abs({0})", "1 if {0} >= 0 else -1") + "({})", x)


@primitive("bessel_i0e", "bessel_i1e")
def bessel(equation: Equation, x: Value) -> Value:
    """Up to 30, the midpoint rule on a periodic integral; beyond, the asymptotic series. Both reach rounding."""
    order, k = int(equation.name[-2]), equation.builder.index(1)[0]
    angle, series = f"{x.dtype}({np.pi / 32} * ({k} + 0.5))", "1"
    for n in range(14, 0, -1):
        series = f"1 + {((2 * n - 1) ** 2 - 4 * order) / (8 * n)} / abs({{0}}) * ({series})"
    term = f"{f'{{0}} * sin({angle})**2 * ' * order}exp(-2 * abs({{0}}) * sin({angle} / 2)**2)"
    far = f"{'sign({0}) * ' * order}({series}) / sqrt({2 * np.pi} * abs({{0}}))"
    return call(f"mean({term} for {k} in range(32)) if abs({{0}}) < 30 else {far}", equation.builder.named(x))


@primitive("polygamma")
def polygamma(equation: Equation, order: Value, x: Value) -> Value:
    if scalar_of(order) not in range(4):
        raise UnsupportedError("of an order that is not a constant up to 3")
    point = equation.builder.copy(x)
    result = call("digamma({})", point)
    for _ in range(int(scalar_of(order))):
        result = call("jvp({}, {}, 1)", result, point)
    return result


@primitive("max", "min")
def extreme(equation: Equation, a: Value, b: Value) -> Value:
    if scalar_of(a) == (-np.inf if equation.name == "max" else np.inf):
        return b
    return formula(equation.name + "({}, {})", a, b)


@primitive("select_n")
def select(_: Equation, which: Value, *cases: Value) -> Value:
    def pick(otherwise: Value, k: int) -> Value:
        is_chosen = which if which.dtype == "bool" else formula("{} == {}", which, k, dtype="bool")
        return where(is_chosen, cases[k], otherwise)

    return reduce(pick, range(1, len(cases)), cases[0])


@primitive("shift_right_logical")
def shift_right(_: Equation, x: Value, count: Value) -> Value:
    if x.dtype == "int64":
        return formula(
            "where({0} < 0 and {1} > 0, ({0} >> 1 & {2}) >> max({1} - 1, 0), {0} >> {1})", x, count, 2**63 - 1
        )
    return cast(formula("({} & {}) >> {}", x, 2 ** np.iinfo(x.dtype).bits - 1, count, dtype="int64"), x.dtype)


@primitive("reduce_precision")
def reduce_precision(_: Equation, x: Value, *, mantissa_bits: int) -> Value:
    if mantissa_bits < np.finfo(x.dtype).nmant:
        raise UnsupportedError("to fewer bits")
    return x
