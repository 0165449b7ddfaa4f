"""Typed scalar values, and the rules by which types meet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT, RANGES, Number
from gradpipe.ir.expr import Const, Expr
from gradpipe.ir.rewrite import Rewrite

# The type of a float that is built only of literals and integers, such as `0.5` or `i / N`.
WEAK = "float"


@dataclass(frozen=True)
class Value:
    """A real number. A weak one has a form for each float type, until the float that it meets chooses one."""

    forms: tuple[Expr, ...]

    @staticmethod
    def of(expr: Expr) -> "Value":
        return Value((expr,))

    @staticmethod
    def typed(dtype: str, make: Callable[[str], Expr]) -> "Value":
        """What `make` builds for a type, or for a weak value, for each float type."""
        if dtype != WEAK:
            return Value.of(make(dtype))
        wide = make(FLOAT64)
        return Value((build.cast(wide, FLOAT32) if isinstance(wide, Const) else make(FLOAT32), wide))

    @staticmethod
    def literal(number: Number) -> "Value":
        dtype = BOOL if isinstance(number, bool) else INT if isinstance(number, int) else WEAK
        return Value.typed(dtype, lambda dtype: build.const(number, dtype))

    @property
    def dtype(self) -> str:
        return self.forms[0].dtype if len(self.forms) == 1 else WEAK

    @property
    def is_float(self) -> bool:
        return self.dtype not in RANGES

    @property
    def parts(self) -> tuple["Value"]:
        return (self,)

    def settled(self, ambient: str) -> Expr:
        """The value in its own type, or if it is weak, in the float type `ambient`."""
        return self.forms[FLOATS.index(ambient) if self.dtype == WEAK else 0]

    def to(self, dtype: str) -> Expr:
        """The value in a type that it is promoted to."""
        return build.cast(self.settled(dtype), dtype)


@dataclass(frozen=True)
class Complex:
    """Two floats of one type. The IR has no complex numbers, and sees only these parts."""

    re: Value
    im: Value

    @property
    def parts(self) -> tuple[Value, Value]:
        return self.re, self.im


Scalar = Value | Complex


def of_parts(parts: Sequence[Value]) -> Scalar:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def of_exprs(parts: Sequence[Expr]) -> Scalar:
    return of_parts([Value.of(part) for part in parts])


def forms_of(scalar: Scalar) -> list[Expr]:
    return [form for part in scalar.parts for form in part.forms]


def rewritten(scalar: Scalar, change: Rewrite) -> Scalar:
    return of_parts([Value(tuple(map(change, part.forms))) for part in scalar.parts])


def convert(expr: Expr, dtype: str) -> Expr:
    return build.apply("ne", expr, 0) if dtype == BOOL and expr.dtype != BOOL else build.cast(expr, dtype)


def arithmetic_type(*values: Scalar) -> str:
    """For complex numbers, the type of their parts."""
    dtypes = {value.parts[0].dtype for value in values}
    return next((dtype for dtype in (FLOAT64, FLOAT32, WEAK) if dtype in dtypes), INT)


def float_type(*values: Scalar) -> str:
    dtype = arithmetic_type(*values)
    return WEAK if dtype == INT else dtype


def shared_type(*values: Scalar) -> str:
    dtypes = {value.parts[0].dtype for value in values}
    return dtypes.pop() if len(dtypes) == 1 else arithmetic_type(*values)


def promoted(dtype: str, compute: Callable[..., Expr], *values: Value) -> Value:
    """A function of expressions, on values that are all brought to one type."""
    return Value.typed(dtype, lambda dtype: compute(*(value.to(dtype) for value in values)))


def typed_parts(dtype: str, make: Callable[[str], Sequence[Expr]]) -> Scalar:
    """The number whose parts `make` builds for a type, or for a weak number, for each float type."""
    made = {each: make(each) for each in (FLOATS if dtype == WEAK else (dtype,))}
    count = len(next(iter(made.values())))
    return of_parts([Value.typed(dtype, lambda each, k=k: made[each][k]) for k in range(count)])  # type: ignore[misc]


def parts_as(scalar: Scalar, dtype: str, count: int = 1) -> list[Expr]:
    """The parts in a type that they are promoted to, with an imaginary part of 0 if that makes up the `count`."""
    parts = [part.to(dtype) for part in scalar.parts]
    return parts + [build.const(0, dtype)] * (count - len(parts))
