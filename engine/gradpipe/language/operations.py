"""The operators and built-in functions: each one's types, its errors, and its form in the IR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import inf

from gradpipe.dtypes import INEXACT, PART_TYPES, TENSOR_TYPES, part_type
from gradpipe.errors import Error
from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT
from gradpipe.ir.expr import Const, Expr
from gradpipe.language.complexes import COMPLEX_RULES, Pair, is_zero
from gradpipe.language.tree import Place
from gradpipe.language.values import (
    WEAK,
    Complex,
    Scalar,
    Value,
    arithmetic_type,
    convert,
    float_type,
    of_exprs,
    parts_as,
    promoted,
    shared_type,
    typed_parts,
)
from gradpipe.library.densities import DENSITIES

LARGEST_MULTIPLIED_POWER = 16
ORDERINGS = ("<", "<=", ">", ">=", "min", "max", "argmin", "argmax", "clamp", "sort", "argsort", "searchsorted")


@dataclass(frozen=True)
class Use:
    """One use of an operation. `ambient` is the type of a float that meets no other; `stage` names it in errors."""

    name: str
    place: Place
    ambient: str
    stage: str

    def scalar(self, name: str, *operands: Scalar) -> Scalar:
        """An entry of `OPERATIONS`."""
        operation = OPERATIONS[name]
        if operation.takes_complex or not any(isinstance(operand, Complex) for operand in operands):
            return operation.rule(self, *operands)
        if name not in COMPLEX_RULES:
            raise self.not_for_complex()

        def compute(dtype: str) -> Sequence[Expr]:
            result = COMPLEX_RULES[name](*(Pair(*parts_as(operand, dtype, 2)) for operand in operands))
            return result if isinstance(result, Pair) else [result]

        dtype = float_type(*operands)
        settled = compute(self.ambient if dtype == WEAK else dtype)
        return Value.of(settled[0]) if settled[0].dtype == BOOL else typed_parts(dtype, compute)

    def not_for_complex(self) -> Error:
        reason = ", which have no order" if self.name in ORDERINGS else ""
        return self.place.error(f"{self.name} takes no complex numbers{reason}; take real(z), imag(z) or abs(z) first")

    def real(self, value: Scalar) -> Value:
        if isinstance(value, Complex):
            raise self.not_for_complex()
        return value

    def truth(self, value: Scalar) -> Expr:
        if isinstance(value, Complex):
            return ~is_zero(Pair(*(part.settled(self.ambient) for part in value.parts)))
        return convert(value.settled(self.ambient), BOOL)

    def integer(self, value: Value, remedy: str = "cast with int64(...)") -> Expr:
        if value.is_float:
            raise self.place.error(f"{self.name} takes integers, not floats; {remedy}")
        return value.to(INT)

    def checked(self, ok: Expr, operand: Expr, complaint: str) -> Expr:
        return build.require(ok, operand, self.place.fault("arithmetic_error", f"{self.stage} {complaint}"), [operand])


Rule = Callable[..., Scalar]


@dataclass(frozen=True)
class Operation:
    """`rule` takes the `Use` and then the operands. Without an `arity` there are two or more.

    Complex operands go to `COMPLEX_RULES` instead, unless the rule `takes_complex`.
    """

    rule: Rule
    arity: int | None
    makes_floats: bool = False
    takes_complex: bool = False


def primitive(op: str, result_type: Callable[..., str]) -> Rule:
    return lambda use, *values: promoted(result_type(*values), partial(build.apply, op), *values)


def formula(compute: Callable[..., Expr]) -> Operation:
    """A function of floats that is written in the IR's operators."""
    arity = compute.__code__.co_argcount
    return Operation(lambda use, *values: promoted(float_type(*values), compute, *values), arity, makes_floats=True)


def folded(rule: Rule) -> Rule:
    return lambda use, *values: reduce(partial(rule, use), values)


def on_floats(op: str) -> Rule:
    """An operator that leaves integers as they are."""
    return lambda use, x: promoted(x.dtype, partial(build.apply, op), x) if x.is_float else x


add, subtract, multiply = (primitive(op, arithmetic_type) for op in ("add", "sub", "mul"))
divide = primitive("div", float_type)


def floor_division(op: str) -> Rule:
    def rule(use: Use, x: Value, y: Value) -> Scalar:
        if not (x.is_float or y.is_float):
            divisor = y.to(INT)
            y = Value.of(use.checked(~build.equal(divisor, 0), divisor, f"divides an integer by zero in {use.name}"))
        return primitive(op, arithmetic_type)(use, x, y)

    return rule


def power(use: Use, base: Value, exponent: Value) -> Value:
    dtype = arithmetic_type(base, exponent)
    if dtype == INT:
        n = exponent.to(INT)
        complaint = "raises an integer to the negative power {}; make the base a float, as in 10.0 ** -3"
        exponent = Value.of(use.checked(n >= 0, n, complaint))
    return promoted(dtype, raised, base, exponent)


def raised(base: Expr, exponent: Expr) -> Expr:
    match exponent:
        case Const(n) if 0 < abs(n) <= LARGEST_MULTIPLIED_POWER and n % 1 == 0 and not isinstance(base, Const):
            return by_squaring(base, int(n)) if n > 0 else reciprocal_power(base, int(-n))
    return build.apply("pow", base, exponent)


def reciprocal_power(base: Expr, n: int) -> Expr:
    """The slope of 1 / x**n would overflow long before that of (1 / x)**n does."""
    value = 1 / by_squaring(base, n)
    return build.apply("custom", build.apply("stop_gradient", value), by_squaring(1 / base, n), 1) if n > 1 else value


def by_squaring(base: Expr, n: int) -> Expr:
    if n == 1:
        return base
    root = by_squaring(base, n // 2)
    return root * root * base if n % 2 else root * root


def clamp(use: Use, x: Value, low: Value, high: Value) -> Value:
    return promoted(arithmetic_type(x, low, high), clamped, x, low, high)


def clamped(x: Expr, low: Expr, high: Expr) -> Expr:
    """An integer's bounds are plain to see in a minimum and a maximum. A float's slope at a tie needs its own rule."""
    return build.minimum(build.maximum(x, low), high) if x.dtype == INT else build.apply("clamp", x, low, high)


def lerp(use: Use, a: Value, b: Value, t: Value) -> Value:
    return promoted(arithmetic_type(a, b, t), interpolated, a, b, t)


def interpolated(a: Expr, b: Expr, t: Expr) -> Expr:
    """A step from the nearer end, so that both ends are exact. The derivative needs no such choice."""
    plain = a + (b - a) * t
    if plain.dtype == INT:
        return plain
    exact = build.select(t < 0.5, a, b) + (b - a) * build.select(t < 0.5, t, t - 1)
    return build.apply("custom", build.apply("stop_gradient", exact), plain, 1)


def bitwise(op: str, remedy: str) -> Rule:
    def rule(use: Use, *values: Value) -> Value:
        logical = shared_type(*values) == BOOL
        return Value.of(build.apply(op, *(x.to(BOOL) if logical else use.integer(x, remedy) for x in values)))

    return rule


def shift(op: str) -> Rule:
    def rule(use: Use, x: Value, by: Value) -> Value:
        n = use.integer(by)
        return Value.of(build.apply(op, use.integer(x), use.checked(n >= 0, n, "shifts by the negative count {}")))

    return rule


def comparison(test: Callable[..., Expr]) -> Rule:
    def rule(use: Use, *values: Value) -> Value:
        dtype = shared_type(*values)
        return Value.of(test(*(value.to(use.ambient if dtype == WEAK else dtype) for value in values)))

    return rule


def is_infinite(x: Expr) -> Expr:
    return build.equal(build.apply("abs", x if x.dtype in FLOATS else build.cast(x, FLOATS[0])), inf)


def where(use: Use, condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    test, count = use.truth(condition), max(len(then.parts), len(otherwise.parts))

    def choose(dtype: str) -> list[Expr]:
        return list(map(partial(build.select, test), parts_as(then, dtype, count), parts_as(otherwise, dtype, count)))

    return typed_parts(shared_type(then, otherwise), choose)


def both(use: Use, x: Scalar, y: Scalar) -> Value:
    return Value.of(build.select(use.truth(x), use.truth(y), False))


def either(use: Use, x: Scalar, y: Scalar) -> Value:
    return Value.of(build.select(use.truth(x), True, use.truth(y)))


def cast(dtype: str, use: Use, x: Scalar) -> Scalar:
    if dtype == BOOL:
        return Value.of(use.truth(x))
    if isinstance(x, Complex) and dtype not in PART_TYPES:
        raise use.place.error(f"A complex number can't be cast to {dtype}; take real(z), imag(z) or abs(z)")
    parts = [convert(part.settled(use.ambient), part_type(dtype)) for part in x.parts]
    return of_exprs([*parts, build.const(0, part_type(dtype))][: 1 + (dtype in PART_TYPES)])


def make_complex(use: Use, re: Value, im: Value) -> Scalar:
    return typed_parts(float_type(re, im), lambda dtype: (re.to(dtype), im.to(dtype)))


def random(use: Use, seed: Value, n: Value) -> Value:
    return Value.typed(WEAK, lambda dtype: build.apply(f"{use.name}_{dtype}", use.integer(seed), use.integer(n)))


BRACKETS = "put each comparison in brackets, as in (x > 0) & (y > 0)"
# fmt: off
ELEMENTARY = (
    "exp", "expm1", "log", "log1p", "log2", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh",
    "tanh", "erf", "erfc", "erfinv", "log_ndtr", "lgamma", "digamma", "sigmoid", "softplus", "asinh", "acosh", "atanh",
    "log10",
)
# fmt: on
OPERATIONS = {
    "+": Operation(add, 2),
    "-": Operation(subtract, 2),
    "*": Operation(multiply, 2),
    "/": Operation(divide, 2, makes_floats=True),
    "//": Operation(floor_division("floordiv"), 2),
    "%": Operation(floor_division("mod"), 2),
    "**": Operation(power, 2),
    "unary -": Operation(primitive("neg", arithmetic_type), 1),
    "unary +": Operation(lambda use, x: promoted(arithmetic_type(x), lambda same: same, x), 1),
    "&": Operation(bitwise("and", BRACKETS), 2),
    "|": Operation(bitwise("or", BRACKETS), 2),
    "^": Operation(bitwise("xor", "for a power, write **"), 2),
    "~": Operation(bitwise("not", "put a comparison in brackets, as in ~(x > 0)"), 1),
    "<<": Operation(shift("shl"), 2),
    ">>": Operation(shift("shr"), 2),
    "<": Operation(comparison(Expr.__lt__), 2),
    "<=": Operation(comparison(Expr.__le__), 2),
    ">": Operation(comparison(Expr.__gt__), 2),
    ">=": Operation(comparison(Expr.__ge__), 2),
    "==": Operation(comparison(build.equal), 2),
    "!=": Operation(comparison(partial(build.apply, "ne")), 2),
    "and": Operation(folded(both), None, takes_complex=True),
    "or": Operation(folded(either), None, takes_complex=True),
    "not": Operation(lambda use, x: Value.of(~use.truth(x)), 1, takes_complex=True),
    "where": Operation(where, 3, takes_complex=True),
    "complex": Operation(make_complex, 2, makes_floats=True),
    "real": Operation(lambda use, x: x, 1),
    "conj": Operation(lambda use, x: x, 1),
    "imag": Operation(lambda use, x: Value.typed(x.dtype, partial(build.const, 0)), 1),
    "angle": Operation(lambda use, x: use.scalar("atan2", Value.literal(0), x), 1, makes_floats=True),
    "isnan": Operation(comparison(lambda x: build.apply("ne", x, x)), 1),
    "isinf": Operation(comparison(is_infinite), 1),
    "clamp": Operation(clamp, 3),
    "lerp": Operation(lerp, 3),
    "logaddexp": Operation(folded(primitive("logaddexp", float_type)), None, makes_floats=True),
    **{name: Operation(folded(primitive(name, shared_type)), None) for name in ("min", "max")},
    **{name: Operation(primitive(name, arithmetic_type), 1) for name in ("abs", "sign", "relu")},
    **{name: Operation(on_floats(name), 1) for name in ("floor", "ceil", "round", "stop_gradient")},
    **{name: Operation(primitive(name, float_type), 1, makes_floats=True) for name in ELEMENTARY},
    **{name: Operation(primitive(name, float_type), 2, makes_floats=True) for name in ("atan2", "hypot", "xlogy")},
    **{density.__name__: formula(density) for density in DENSITIES},
    **{name: Operation(random, 2, makes_floats=True) for name in ("uniform", "normal")},
    **{
        dtype: Operation(partial(cast, dtype), 1, makes_floats=dtype in INEXACT, takes_complex=True)
        for dtype in TENSOR_TYPES
    },
}
