"""Operators on each element."""

from functools import reduce
from string import Formatter
from typing import Any

import numpy as np

from gradpipe.importing.arrays import cast, formula, reshape, truncated_quotient, truncated_remainder, where
from gradpipe.importing.indexing import Index, at, indexed
from gradpipe.importing.onnx.files import element_type
from gradpipe.importing.onnx.table import OPERATORS, Node, axis_of, chosen, fixed, is_known, numbers, operator
from gradpipe.importing.values import UnsupportedError, Value

SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Relu Round Sigmoid Sign"
SAME_NAME += " Sin Sinh Softplus Sqrt Tan Tanh"
FORMULAS = {
    **{name: name.lower() + "({0})" for name in SAME_NAME.split()},
    **{name: name.lower() + "({0})" for name in ("Digamma", "Erfc", "Erfinv", "Lgamma")},  # PyTorch's
    "Add": "{0} + {1}",
    "Atan2": "atan2({0}, {1})",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseNot": "~{0}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "Celu": "where({0} > 0, {0}, {alpha} * expm1({0} / {alpha}))",
    "Elu": "where({0} > 0, {0}, {alpha} * expm1({0}))",
    "HardSigmoid": "clamp({alpha} * {0} + {beta}, 0, 1)",
    "HardSwish": "{0} * clamp({0} / 6 + 0.5, 0, 1)",
    "LeakyRelu": "where({0} > 0, {0}, {alpha} * {0})",
    "Mish": "{0} * tanh(softplus({0}))",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "PRelu": "where({0} > 0, {0}, {1} * {0})",
    "Reciprocal": "1 / {0}",
    "Selu": "{gamma} * where({0} > 0, {0}, {alpha} * expm1({0}))",
    "Softsign": "{0} / (1 + abs({0}))",
    "StopGradient": "stop_gradient({0})",
    "Sub": "{0} - {1}",
    "Swish": "{0} * sigmoid({alpha} * {0})",
    "ThresholdedRelu": "where({0} > {alpha}, {0}, 0)",
}
TESTS = {
    "And": "{0} and {1}",
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "IsInf": "isinf({0}) and where({0} > 0, {detect_positive}, {detect_negative})",
    "IsNaN": "isnan({0})",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Not": "not {0}",
    "Or": "{0} or {1}",
    "Xor": "{0} != {1}",
}
GELUS = {
    "none": "0.5 * {0} * (1 + erf({0} * 0.7071067811865476))",
    "tanh": "0.5 * {0} * (1 + tanh(0.7978845608028654 * ({0} + 0.044715 * {0}**3)))",
}


class Formula:
    def __init__(self, template: str, dtype: str | None = None) -> None:
        self.template, self.dtype = template, dtype
        self.attributes = {name for _, name, _, _ in Formatter().parse(template) if name and not name.isdecimal()}

    def __call__(self, _: Node, *operands: Value, **attributes: float) -> Value:
        return formula(
            self.template, *operands, dtype=self.dtype, **{k: f"({float(a)})" for k, a in attributes.items()}
        )


OPERATORS.update({name: Formula(template) for name, template in FORMULAS.items()})
OPERATORS.update({name: Formula(template, "bool") for name, template in TESTS.items()})
OPERATORS.update(
    Identity=lambda _, x: [x],
    Where=lambda _, condition, a, b: where(condition, a, b),
    Div=lambda _, a, b: formula("{} / {}", a, b) if a.is_float else truncated_quotient(a, b),
    Gelu=lambda _, x, *, approximate: formula(chosen(GELUS, approximate, "approximation"), x),
    Cast=lambda _, x, *, to, saturate=1: cast(x, element_type(to)),
    CastLike=lambda _, x, like, *, saturate=1: cast(x, like.dtype),
)


@operator("Max", "Min", "Sum", "Mean")
def combined(node: Node, *operands: Value) -> Value:
    template = {"Max": "max({}, {})", "Min": "min({}, {})"}.get(node.kind, "{} + {}")
    result = reduce(lambda a, b: formula(template, a, b), operands)
    return formula("{} / {}", result, len(operands)) if node.kind == "Mean" else result


@operator("Pow")
def power(_: Node, x: Value, exponent: Value) -> Value:
    exponent = fixed(exponent)
    if x.is_float or not exponent.is_float:
        return formula("{} ** {}", x, cast(exponent, x.dtype) if exponent.is_float else exponent, dtype=x.dtype)
    return cast(formula("{} ** {}", cast(x, "float64"), cast(exponent, "float64")), x.dtype)


@operator("Mod")
def remainder(_: Node, a: Value, b: Value, *, fmod: int) -> Value:
    return truncated_remainder(a, b) if fmod else formula("{} % {}", a, b)


@operator("BitShift")
def shift(_: Node, x: Value, count: Value, *, direction: str) -> Value:
    sign = chosen({"LEFT": "<<", "RIGHT": ">>"}, direction, "direction")
    return formula(f"{{0}} {sign} where({{1}} < 0, 64, {{1}})", x, count)


@operator("Clip")
def clip(_: Node, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    low, high = (fixed(bound) if isinstance(bound, Value) else bound for bound in (min, max))
    if low is not None and high is not None:
        return formula("clamp({}, {}, {})", x, low, high, dtype=x.dtype)
    if (bound := high if low is None else low) is None:
        return x
    return formula(f"where({{0}} {'>' if low is None else '<'} {{1}}, {{1}}, {{0}})", x, bound, dtype=x.dtype)


@operator("Dropout")
def dropout(node: Node, x: Value, ratio: Any = 0.5, training: Any = False, *, seed: int = 0) -> list[Value]:
    ratio = 0.5 if ratio is None else ratio
    if not is_known(ratio, training):
        why = "a dropout in training draws random numbers"
        x = formula("require(not {} or {} == 0, {}, {why!r})", training, ratio, x, why=why)
    elif numbers(training)[0] and numbers(ratio)[0]:
        raise UnsupportedError("in training, where it draws random numbers,")
    return [x, node.builder.filled(True, "bool", x.shape)]


def spread(setting: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point: for the whole of x, for each place along the axis, or for each block along it."""
    if block_size:
        axis = axis_of(axis, x.rank)

        def element(index: Index) -> str:
            return at(setting, [i // block_size if k == axis else i for k, i in enumerate(index)])

        return indexed(x.builder, setting.dtype, x.shape, element)
    if setting.shape in ((), (1,)):
        return reshape(setting, ())
    return reshape(setting, [*setting.shape, *[1] * (x.rank - 1 - axis_of(axis, x.rank))])


def saturated(x: Value, zero: Value) -> Value:
    limits = np.iinfo(zero.dtype)
    return cast(formula("clamp(round({}) + {}, {}, {})", x, zero, limits.min, limits.max, dtype=x.dtype), zero.dtype)


@operator("QuantizeLinear")
def quantize(
    node: Node,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else "uint8"
    zero = spread(zero, x, axis, block_size) if zero else node.builder.constant(0, dtype)
    return saturated(formula("{} / {}", x, spread(scale, x, axis, block_size)), zero)


@operator("DequantizeLinear")
def dequantize(
    _: Node, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0
) -> Value:
    offset = spread(zero, x, axis, block_size) if zero else 0
    return formula("({} - {}) * {}", x, offset, spread(scale, x, axis, block_size))
