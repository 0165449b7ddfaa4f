"""The extents that declared shapes stand for, for callers that must know them before a run."""

import ast
import operator
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from gradpipe.errors import Error
from gradpipe.language.models import Pipeline
from gradpipe.results import TensorSpec

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: base ** min(exponent, 64 + exponent % 2),
    ast.LShift: lambda value, places: value << min(places, 64),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.And: lambda *values: all(values),
    ast.Or: lambda *values: any(values),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "int64": int,
    "require": lambda checked_by_the_run, value: value,
}


class UnknownSizeError(Exception):
    """Its argument is the part of a size expression that has no value yet, such as a loop's count."""


class Sizes:
    """The values of params, defaults, `given` names (None hides a default), and the sizes bound since."""

    def __init__(self, pipeline: Pipeline, given: Mapping[str, Any]) -> None:
        defaults = {declared.name: declared.default for declared in pipeline.inputs or []}
        params = {param.name: param.value for param in pipeline.params or []}
        values = {**defaults, **given, **params}
        self._values = {
            _normal(name): int(value) for name, value in values.items() if value is not None and value % 1 == 0
        }

    def bind(self, spec: TensorSpec, shape: tuple[int, ...]) -> None:
        """Takes the sizes that stand alone in an input's declaration from its data. The run checks the rest."""
        for entry, extent in zip(spec.shape, shape, strict=False):
            if entry.isidentifier():
                self._values.setdefault(_normal(entry), extent)

    def shape(self, spec: TensorSpec) -> tuple[int, ...]:
        try:
            shape = tuple(self._evaluate(ast.parse(entry.strip(), mode="eval").body) for entry in spec.shape)
            if min(shape, default=0) < 0:
                raise ValueError(f"it is {list(shape)}")
        except (ArithmeticError, ValueError) as reason:
            detail = f"These sizes give {spec.name!r} no valid shape [{', '.join(spec.shape)}]: {reason}."
            raise Error("shape_mismatch", detail) from None
        return shape

    def _evaluate(self, node: ast.expr) -> int:
        value = self._evaluate
        match node:
            case ast.Constant(int(number)):
                result = number
            case ast.Name(name) if name in self._values:
                result = self._values[name]
            case ast.IfExp(test, then, otherwise):
                result = value(then if value(test) else otherwise)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                result = OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                result = OPERATORS[type(op)](value(operand))
            case ast.BoolOp(op, operands):
                result = OPERATORS[type(op)](*map(value, operands))
            case ast.Call(ast.Name(function), arguments) if function in FUNCTIONS:
                result = FUNCTIONS[function](*map(value, arguments))
            case _:
                raise UnknownSizeError(ast.unparse(node))
        if not isinstance(result, int) or abs(result) >= 2**63:
            raise OverflowError(f"{ast.unparse(node)} is not an int64")
        return int(result)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name)
