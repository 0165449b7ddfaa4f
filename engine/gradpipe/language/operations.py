"""The operators and built-in functions: each one's types, its errors, and its form in the IR."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import inf

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, DTYPES, FLOATS, INT
from gradpipe.ir.expr import Const, Expr
from gradpipe.language.tree import Place
from gradpipe.language.values import WEAK, Value, arithmetic_type, convert, float_type, promoted, shared_type

LARGEST_MULTIPLIED_POWER = 16


@dataclass(frozen=True)
class Use:
    """One use of an operation. `ambient` is the type of a float that meets no other; `stage` names it in errors."""

    name: str
    place: Place
    ambient: str
    stage: str

    def truth(self, value: Value) -> Expr:
        return convert(value.settled(self.ambient), BOOL)

    def integer(self, value: Value, remedy: str = "cast with int64(...)") -> Expr:
        if value.is_float:
            raise self.place.error(f"{self.name} takes integers, not floats; {remedy}")
        return value.to(INT)

    def checked(self, ok: Expr, operand: Expr, complaint: str) -> Expr:
        return build.require(ok, operand, self.place.fault("arithmetic_error", f"{self.stage} {complaint}"), [operand])


Rule = Callable[..., Value]


@dataclass(frozen=True)
class Operation:
    """`rule` takes the `Use` and then the operands. Without an `arity` there are two or more."""

    rule: Rule
    arity: int | None
    makes_floats: bool = False


def primitive(op: str, result_type: Callable[..., str]) -> Rule:
    return lambda use, *values: promoted(result_type(*values), partial(build.apply, op), *values)


def folded(rule: Rule) -> Rule:
    return lambda use, *values: reduce(partial(rule, use), values)


def on_floats(op: str) -> Rule:
    """An operator that leaves integers as they are."""
    return lambda use, x: promoted(x.dtype, partial(build.apply, op), x) if x.is_float else x


add, subtract, multiply = (primitive(op, arithmetic_type) for op in ("add", "sub", "mul"))
divide = primitive("div", float_type)


def floor_division(op: str) -> Rule:
    def rule(use: Use, x: Value, y: Value) -> Value:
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
            return by_squaring(base, int(n)) if n > 0 else 1 / by_squaring(base, int(-n))
    return build.apply("pow", base, exponent)


def by_squaring(base: Expr, n: int) -> Expr:
    if n == 1:
        return base
    root = by_squaring(base, n // 2)
    return root * root * base if n % 2 else root * root


def lerp(use: Use, a: Value, b: Value, t: Value) -> Value:
    return promoted(arithmetic_type(a, b, t), interpolated, a, b, t)


def interpolated(a: Expr, b: Expr, t: Expr) -> Expr:
    """A step from the nearer end, so that both ends are exact. The derivative needs no such choice."""
    plain = a + (b - a) * t
    if plain.dtype == INT:
        return plain
    step = build.select(t < 0.5, t, t - 1)
    exact = build.select(t < 0.5, a, b) + step * build.select(build.equal(step, 0), 0, build.apply("gap", b, a))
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


def where(use: Use, condition: Value, then: Value, otherwise: Value) -> Value:
    return promoted(shared_type(then, otherwise), partial(build.select, use.truth(condition)), then, otherwise)


def both(use: Use, x: Value, y: Value) -> Value:
    return Value.of(build.select(use.truth(x), use.truth(y), False))


def either(use: Use, x: Value, y: Value) -> Value:
    return Value.of(build.select(use.truth(x), True, use.truth(y)))


def cast(use: Use, x: Value) -> Value:
    return Value.of(convert(x.settled(use.ambient), use.name))


def random(use: Use, seed: Value, n: Value) -> Value:
    return Value.typed(WEAK, lambda dtype: build.apply(f"{use.name}_{dtype}", use.integer(seed), use.integer(n)))


BRACKETS = "put each comparison in brackets, as in (x > 0) & (y > 0)"
# fmt: off
ELEMENTARY = (
    "exp", "expm1", "log", "log1p", "log2", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh",
    "tanh", "erf", "erfc", "erfinv", "log_ndtr", "lgamma", "digamma", "sigmoid", "softplus",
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
    "and": Operation(folded(both), None),
    "or": Operation(folded(either), None),
    "not": Operation(lambda use, x: Value.of(~use.truth(x)), 1),
    "where": Operation(where, 3),
    "isnan": Operation(comparison(lambda x: build.apply("ne", x, x)), 1),
    "isinf": Operation(comparison(is_infinite), 1),
    "clamp": Operation(primitive("clamp", arithmetic_type), 3),
    "lerp": Operation(lerp, 3),
    "logaddexp": Operation(folded(primitive("logaddexp", float_type)), None, makes_floats=True),
    **{name: Operation(folded(primitive(name, shared_type)), None) for name in ("min", "max")},
    **{name: Operation(primitive(name, arithmetic_type), 1) for name in ("abs", "sign", "relu")},
    **{name: Operation(on_floats(name), 1) for name in ("floor", "ceil", "round", "stop_gradient")},
    **{name: Operation(primitive(name, float_type), 1, makes_floats=True) for name in ELEMENTARY},
    **{name: Operation(primitive(name, float_type), 2, makes_floats=True) for name in ("atan2", "xlogy")},
    **{name: Operation(random, 2, makes_floats=True) for name in ("uniform", "normal")},
    **{dtype: Operation(cast, 1, makes_floats=dtype in FLOATS) for dtype in DTYPES},
}
