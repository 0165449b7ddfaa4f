"""The operators of the table as LLVM instructions. Operands are all scalars, or all vectors."""

from collections.abc import Callable, Collection, Sequence

from gradpipe.cpu import ir, maths
from gradpipe.cpu.instructions import Builder, lanes_of, value_type
from gradpipe.cpu.ir import BIT, DOUBLE, I32, I64, shaped
from gradpipe.ir.dtypes import BOOL, FLOAT32, FLOATS, RANGES
from gradpipe.ir.expr import Apply, Const, Expr

COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
FLOAT_INSTRUCTIONS: dict[str, Callable[..., ir.Value]] = {
    "add": Builder.fadd,
    "sub": Builder.fsub,
    "mul": Builder.fmul,
    "chain": Builder.fmul,
    "div": Builder.fdiv,
    "neg": Builder.fneg,
}
FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round": "rint"}
INTEGER_INSTRUCTIONS = {
    "add": Builder.add,
    "mul": Builder.mul,
    "and": Builder.and_,
    "or": Builder.or_,
    "xor": Builder.xor,
}
EXACT_IN_FLOAT64 = 2**52


def is_signed(dtype: str) -> bool:
    return RANGES[dtype][0] < 0


def operate(b: Builder, node: Apply, args: Sequence[ir.Value], common: Collection[str]) -> ir.Value:
    op, dtype = node.op, node.args[0].dtype
    if op == "cast":
        return cast(b, args[0], node.args[0], node.dtype)
    if op in ("min", "max") and dtype in FLOATS and isinstance(node.args[1], Const):
        x, bound = args  # one instruction, which keeps a NaN in x
        if node.args[1].value == node.args[1].value:
            return b.select(b.fcmp_ordered("<" if op == "min" else ">", bound, x), bound, x)
    if op in ("add", "mul", "min", "max"):
        return combine(b, op, dtype, *args)
    if dtype not in FLOATS and node.dtype not in FLOATS:
        return operate_on_integers(b, node, args)
    if op in COMPARISONS:
        return (b.fcmp_unordered if op == "ne" else b.fcmp_ordered)(COMPARISONS[op], *args)
    if op in FLOAT_INSTRUCTIONS:
        return FLOAT_INSTRUCTIONS[op](b, *args)
    if op in FLOAT_INTRINSICS:
        return b.intrinsic(FLOAT_INTRINSICS[op], *args)
    return maths.emit(b, op, args, b.features, op in common)


def combine(b: Builder, op: str, dtype: str, x: ir.Value, y: ir.Value) -> ir.Value:
    """The operators that a reduction may use."""
    if op in ("add", "mul"):
        return (FLOAT_INSTRUCTIONS if dtype in FLOATS else INTEGER_INSTRUCTIONS)[op](b, x, y)
    if dtype not in FLOATS:
        return b.intrinsic(("s" if is_signed(dtype) else "u") + op, x, y)
    extreme = b.select(b.fcmp_ordered("<" if op == "min" else ">", y, x), y, x)
    bits = shaped(ir.integer(x.type.width), lanes_of(x))  # all ones are a NaN, and `or` is quicker than a select
    return b.bitcast(b.or_(b.bitcast(extreme, bits), b.sext(b.fcmp_unordered("uno", y, y), bits)), x.type)


def mend_product(b: Builder, result: ir.Value, x: ir.Value, y: ir.Value, instead: ir.Value | None) -> ir.Value:
    """Where `result` is NaN because 0 met inf or NaN in `x * y`, what it would be if that product were 0."""
    zero = x.type(0)
    vanishes = b.or_(b.fcmp_ordered("==", x, zero), b.fcmp_ordered("==", y, zero))
    return b.select(b.and_(vanishes, b.fcmp_unordered("uno", result, result)), instead or zero, result)


def operate_on_integers(b: Builder, node: Apply, args: Sequence[ir.Value]) -> ir.Value:
    op, x, y = node.op, args[0], args[-1]

    def number(value: int) -> ir.Value:
        return x.type(value)

    if op in COMPARISONS:
        return (b.icmp_signed if is_signed(node.args[0].dtype) else b.icmp_unsigned)(COMPARISONS[op], x, y)
    match op:
        case "not":
            return b.xor(x, number(-1))
        case "abs":
            return b.intrinsic("abs", x, BIT(0))
        case "shl":
            return b.select(b.icmp_unsigned("<", y, number(64)), b.shl(x, y), number(0))
        case "shr":
            return b.ashr(x, b.intrinsic("umin", y, number(63)))
        case "pow":
            return power(b, x, y)
        case "floordiv":
            return floor_divide(b, x, y, *node.args)
        case "mod":
            rest = b.sub(x, b.mul(floor_divide(b, x, y, *node.args), y))
            return b.select(b.icmp_signed("==", y, number(0)), number(0), rest)
        case "clamp_index":
            return b.intrinsic("smax", b.intrinsic("smin", x, b.sub(y, number(1))), number(0))
        case "wrap_index" | "symmetric_index" | "reflect_index":
            return fold_index(b, op, x, y)
    return INTEGER_INSTRUCTIONS[op](b, x, y)


def floor_divide(b: Builder, x: ir.Value, y: ir.Value, dividend: Expr, divisor: Expr) -> ir.Value:
    """Total: by 0 it gives 0, and the least integer by -1 wraps. The processor would trap on both."""
    zero, one = x.type(0), x.type(1)
    if isinstance(divisor, Const) and divisor.value > 0 and int(divisor.value).bit_count() == 1:
        return b.ashr(x, x.type(int(divisor.value).bit_length() - 1))
    by_zero, by_minus_one = (b.icmp_signed("==", y, x.type(value)) for value in (0, -1))
    y = y if divisor.bounds[0] > 0 else b.select(b.or_(by_zero, by_minus_one), one, y)
    if lanes_of(x) and max(map(abs, dividend.bounds + divisor.bounds)) < EXACT_IN_FLOAT64:
        wide = shaped(DOUBLE, lanes_of(x))  # no processor divides vectors of integers
        quotient = b.fptosi(b.intrinsic("floor", b.fdiv(b.sitofp(x, wide), b.sitofp(y, wide))), x.type)
        quotient = b.freeze(quotient)
    elif dividend.bounds[0] >= 0 and divisor.bounds[0] > 0:
        quotient = b.udiv(x, b.intrinsic("umax", y, one))
    else:
        y = b.select(b.or_(by_zero, by_minus_one), one, y)  # an idle lane needn't keep to the bounds
        rest = b.srem(x, y)
        inexact = b.and_(b.icmp_signed("!=", rest, zero), b.icmp_signed("<", b.xor(rest, y), zero))
        quotient = b.sub(b.sdiv(x, y), b.zext(inexact, x.type))
    if divisor.bounds[0] > 0:
        return quotient
    return b.select(by_zero, zero, b.select(by_minus_one, b.sub(zero, x), quotient))


def fold_index(b: Builder, op: str, index: ir.Value, extent: ir.Value) -> ir.Value:
    zero, one = index.type(0), index.type(1)
    twice = b.add(extent, extent)
    periods = {"wrap_index": extent, "symmetric_index": twice, "reflect_index": b.sub(twice, b.add(one, one))}
    period = b.intrinsic("smax", periods[op], one)

    def raised(value: ir.Value) -> ir.Value:
        return b.select(b.icmp_signed("<", value, zero), b.add(value, period), value)

    # Most subscripts are less than one period outside, and need no division.
    near = b.select(b.icmp_signed(">=", index, period), b.sub(index, period), raised(index))
    phase = b.either(b.any(b.icmp_unsigned(">=", near, period)), lambda: raised(b.srem(index, period)), lambda: near)
    back = b.sub(b.sub(period, phase), one if op == "symmetric_index" else zero)
    return b.select(b.icmp_signed("<", phase, extent), phase, back)


def power(b: Builder, base: ir.Value, exponent: ir.Value) -> ir.Value:
    """By squaring, from the exponent's highest bit."""
    one, result = base.type(1), b.variable(base.type)
    exponent = b.intrinsic("smax", exponent, base.type(0))
    b.store(one, result)
    with b.repeat(I64(62), I64(-1), -1) as bit:
        shift = b.splat(bit, lanes_of(base)) if lanes_of(base) else bit
        odd = b.trunc(b.lshr(exponent, shift), shaped(BIT, lanes_of(base)))
        so_far = b.load(result, typ=base.type)
        b.store(b.mul(b.mul(so_far, so_far), b.select(odd, base, one)), result)
    return b.load(result, typ=base.type)


def cast(b: Builder, x: ir.Value, source: Expr, dtype: str) -> ir.Value:
    lanes = lanes_of(x)
    target = shaped(value_type(dtype), lanes)
    if dtype == BOOL:
        return (b.fcmp_unordered if source.dtype in FLOATS else b.icmp_signed)("!=", x, x.type(0))
    if source.dtype in FLOATS:
        return (b.fptrunc if dtype == FLOAT32 else b.fpext)(x, target) if dtype in FLOATS else saturate(b, x, dtype)
    if dtype not in FLOATS:
        return resize(b, x, source.dtype, target)
    short = RANGES["int32"][0] <= source.bounds[0] and source.bounds[1] <= RANGES["int32"][1]
    return b.sitofp(resize(b, x, source.dtype, shaped(I32 if short else I64, lanes)), target)


def resize(b: Builder, x: ir.Value, dtype: str, target: ir.Type) -> ir.Value:
    width = target.width
    if width == value_type(dtype).width:
        return x
    return (b.trunc if width < value_type(dtype).width else b.sext if is_signed(dtype) else b.zext)(x, target)


def saturate(b: Builder, x: ir.Value, dtype: str) -> ir.Value:
    """LLVM's own saturating conversion takes a vector apart."""
    low, high = RANGES[dtype]
    through = shaped(I64 if high > RANGES["int32"][1] else I32, lanes_of(x))
    whole = b.fptosi(x, through)  # poison when out of range, and then not selected
    whole = b.select(b.fcmp_ordered(">=", x, x.type(high + 1)), through(high), whole)
    whole = b.select(b.fcmp_ordered("<", x, x.type(low)), through(low), whole)
    whole = b.select(b.fcmp_unordered("uno", x, x), through(0), whole)
    return b.trunc(whole, shaped(value_type(dtype), lanes_of(x)))
