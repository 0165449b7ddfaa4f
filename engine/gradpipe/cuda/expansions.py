"""Operators that CUDA lacks, or defines otherwise, in terms of those in `primitives`.

They are written in the IR, so that every constant has its operand's type and the simulator runs the very formulas
that a device would. In a register every integer is an `int64`.
"""

from collections.abc import Callable
from functools import partial
from math import sqrt

from gradpipe.ir import build, philox
from gradpipe.ir.build import apply, cast, const, equal, select
from gradpipe.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT, RANGES
from gradpipe.ir.expr import Apply, Const, Expr, intern
from gradpipe.ir.gamma import digamma, polygamma


def primitive(name: str, *args: Expr, dtype: str | None = None) -> Expr:
    """A call that the operator table doesn't know."""
    return intern(Apply, name, args, dtype or args[0].dtype, None)


def is_nan(x: Expr) -> Expr:
    return apply("ne", x, x)


def extreme(smallest: bool, x: Expr, y: Expr) -> Expr:
    if x.dtype == BOOL:
        return x & y if smallest else x | y
    wins = y < x if smallest else y > x
    return select(wins | is_nan(y) if x.dtype in FLOATS else wins, y, x)


def sigmoid(x: Expr) -> Expr:
    small = apply("exp", -apply("abs", x))
    return select(x < 0, small, 1) / (1 + small)


def sigmoid_slope(x: Expr) -> Expr:
    small = apply("exp", -apply("abs", x))
    return small / ((1 + small) * (1 + small))


def softplus(x: Expr) -> Expr:
    return build.maximum(x, 0) + apply("log1p", apply("exp", -apply("abs", x)))


def gap(x: Expr, y: Expr) -> Expr:
    return select(equal(x, y), 0, x - y)  # not NaN for two equal infinities


def logaddexp(x: Expr, y: Expr) -> Expr:
    return build.maximum(x, y) + apply("log1p", apply("exp", -apply("abs", gap(x, y))))


def log_ndtr(x: Expr) -> Expr:
    scaled_tail = 0.5 * apply("erfcx", apply("abs", x) * sqrt(0.5))
    size = build.minimum(apply("abs", x), 40)
    square = size * size
    gaussian = apply("exp", -0.5 * square) * (1 - 0.5 * primitive("fma", size, size, -square))
    return select(x < 0, apply("log", scaled_tail) - (0.5 * x) * x, apply("log1p", -(scaled_tail * gaussian)))


def crosses(rest: Expr, divisor: Expr) -> Expr:
    """Whether a truncated division's remainder has the other sign than a floored one's."""
    return apply("ne", rest, 0) & apply("xor", rest < 0, divisor < 0)


def real_mod(x: Expr, y: Expr) -> Expr:
    rest = primitive("fmod", x, y)
    return select(crosses(rest, y), rest + y, rest)


def real_floordiv(x: Expr, y: Expr) -> Expr:
    rest = primitive("fmod", x, y)
    quotient = (x - rest) / y - select(crosses(rest, y), const(1, x.dtype), 0)
    whole = apply("floor", quotient)
    return select(equal(y, 0), x / y, select(quotient - whole > 0.5, whole + 1, whole))


def divide(op: str, x: Expr, y: Expr) -> Expr:
    """Total: by 0 both give 0, and the least integer by -1 wraps."""
    if isinstance(y, Const) and y.value > 0 and int(y.value).bit_count() == 1:
        return apply("shr", x, int(y.value).bit_length() - 1) if op == "floordiv" else x & (int(y.value) - 1)
    if y.bounds[0] > 0:
        return primitive(f"{'unsigned' if x.bounds[0] >= 0 else 'floored'}_{op}", x, y)
    by_zero, by_minus_one = equal(y, 0), equal(y, -1)
    result = primitive(f"floored_{op}", x, select(by_zero | by_minus_one, 1, y))
    return select(by_zero, 0, select(by_minus_one, -x, result)) if op == "floordiv" else result


def shift_left(x: Expr, n: Expr) -> Expr:
    return select(build.within(n, 0, 64), primitive("wrapping_shl", x, n & 63), 0)


def shift_right(x: Expr, n: Expr) -> Expr:
    return primitive("arithmetic_shr", x, select(build.within(n, 0, 64), n, 63))


def wrapped(i: Expr, n: Expr) -> Expr:
    return select(build.within(i, 0, n), i, i % build.maximum(n, 1))


def mirrored(repeats_edge: bool, i: Expr, n: Expr) -> Expr:
    period = build.maximum(2 * n - 2 * (not repeats_edge), 1)
    phase = wrapped(i, period)
    return select(phase < n, phase, period - phase - int(repeats_edge))


def narrowed(x: Expr, dtype: str) -> Expr:
    low, high = RANGES[dtype]
    return x if low <= x.bounds[0] and x.bounds[1] <= high else apply("xor", x & (high - low), -low) + low


def converted(x: Expr, dtype: str) -> Expr | None:
    """None where the processor's own conversion is the language's."""
    if dtype == BOOL:
        return apply("ne", x, 0)
    if dtype in FLOATS or x.dtype == BOOL:
        return None
    low, high = RANGES[dtype]
    if x.dtype in FLOATS:
        inside = select(x < low, low, primitive("truncate", x, dtype=INT))
        return select(is_nan(x), 0, select(x >= high + 1, high, inside))
    return None if dtype == INT else narrowed(cast(x, INT), dtype)


def random_words(seed: Expr, n: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """See `ir.philox`."""

    def halves(x: Expr) -> tuple[Expr, Expr]:
        return apply("shr", x, 32) & philox.WORD, x & philox.WORD

    (b, a), (key_high, key_low) = halves(n), halves(seed)
    c: Expr = const(0)
    d: Expr = const(0)
    for _ in range(philox.ROUNDS):
        (first_high, first_low), (second_high, second_low) = (
            halves(word * multiplier) for word, multiplier in zip((a, c), philox.MULTIPLIERS, strict=True)
        )
        a, c = apply("xor", apply("xor", second_high, b), key_low), apply("xor", apply("xor", first_high, d), key_high)
        b, d = second_low, first_low
        key_low, key_high = (
            (key_low + philox.KEY_STEPS[0]) & philox.WORD,
            (key_high + philox.KEY_STEPS[1]) & philox.WORD,
        )
    return a, b, c, d


def top_bits(high: Expr, low: Expr, count: int) -> Expr:
    return apply("shr", high, 32 - count) if count <= 32 else high * 2 ** (count - 32) + apply("shr", low, 64 - count)


def uniform(dtype: str, seed: Expr, n: Expr) -> Expr:
    precision = {FLOAT32: 24, FLOAT64: 53}[dtype]
    return cast(top_bits(*random_words(seed, n)[:2], precision), dtype) * 2.0**-precision


def normal(dtype: str, seed: Expr, n: Expr) -> Expr:
    """The distance from the middle, or from the nearer end, is taken in integers, where it is exact."""
    centred = 2 * top_bits(*random_words(seed, n)[2:], 52) + 1 - 2**52
    distance = apply("abs", centred)
    near = sqrt(2) * apply("erfinv", cast(distance, dtype) * 2.0**-52)
    far = -primitive("normcdfinv", cast(2**52 - distance, dtype) * 2.0**-53)
    size = select(distance < 2**51, near, far)
    return select(centred < 0, -size, size)


Expansion = Callable[..., Expr]
COMMON: dict[str, Expansion] = {"min": partial(extreme, True), "max": partial(extreme, False)}
OF_FLOATS: dict[str, Expansion] = {
    **COMMON,
    "sigmoid": sigmoid,
    "sigmoid_slope": sigmoid_slope,
    "tanh_slope": lambda x: 4 * sigmoid_slope(2 * x),
    "softplus": softplus,
    "logaddexp": logaddexp,
    "gap": gap,
    "log_ndtr": log_ndtr,
    "digamma": digamma,
    **{f"polygamma{order}": partial(polygamma, order) for order in (1, 2, 3)},
    "mod": real_mod,
    "floordiv": real_floordiv,
}
OF_INTEGERS: dict[str, Expansion] = {
    **COMMON,
    "abs": lambda x: select(x < 0, -x, x),
    "floordiv": partial(divide, "floordiv"),
    "mod": partial(divide, "mod"),
    "shl": shift_left,
    "shr": shift_right,
    "clamp_index": lambda i, n: build.maximum(build.minimum(i, n - 1), 0),
    "wrap_index": wrapped,
    "symmetric_index": partial(mirrored, True),
    "reflect_index": partial(mirrored, False),
    **{f"{draw.__name__}_{dtype}": partial(draw, dtype) for draw in (uniform, normal) for dtype in FLOATS},
}


def expansion(node: Apply) -> Expr | None:
    """The same value in simpler operators, unless the node is simple."""
    operand = node.args[0]
    if node.op == "cast":
        return converted(operand, node.dtype)
    if node.op == "not" and node.dtype != BOOL:
        return sum(RANGES[node.dtype]) - cast(operand, INT)
    rule = (OF_FLOATS if operand.dtype in FLOATS else OF_INTEGERS).get(node.op)
    return rule(*node.args) if rule else None
