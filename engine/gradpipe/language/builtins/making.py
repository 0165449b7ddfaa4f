"""Arrays made from nothing. Each element is a formula of its index."""

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT64, INT
from gradpipe.ir.expr import Expr
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array
from gradpipe.language.builtins.arguments import (
    ZERO,
    Flag,
    Integer,
    MaybeDtype,
    MaybeOperand,
    MaybeSize,
    Operand,
    Size,
    Sizes,
)
from gradpipe.language.builtins.table import builtin
from gradpipe.language.subscripts import range_length
from gradpipe.language.values import WEAK, Scalar, Value

USUAL_POINTS = build.const(50)


def made(use: Application, array: Array, dtype: str | None) -> Array:
    use.context.check_rank(f"The result of {use.name}", array.rank)
    dtype = dtype or use.context.unit.float_type
    return use.settling_as(dtype)(dtype, array)


@builtin("zeros", "ones", makes_floats=True)
def constant(use: Application, shape: Sizes, dtype: MaybeDtype = None) -> Array:
    return made(use, Array(tuple(map(use.new_axis, shape)), Value.literal(int(use.name == "ones"))), dtype)


@builtin(makes_floats=True)
def eye(use: Application, N: Size, M: MaybeSize = None, k: Integer = ZERO, dtype: MaybeDtype = None) -> Array:  # noqa: N803
    axes = use.new_axis(N), use.new_axis(N if M is None else M)
    return made(use, Array.generate(axes, lambda index: Value.of(build.equal(index[1], index[0] + k))), dtype)


@builtin()
def arange(
    use: Application, start: Operand, stop: MaybeOperand = None, step: MaybeOperand = None, dtype: MaybeDtype = None
) -> Array:
    start, stop = (Array.literal(0), start) if stop is None else (start, stop)
    bounds = [use.real(bound.value) for bound in (start, stop, step or Array.literal(1))]
    if any(bound.rank for bound in (start, stop, step) if bound):
        raise use.place.error("arange takes scalars")
    if is_float := any(bound.is_float for bound in bounds):
        length = float_range_length(use, *(bound.to(FLOAT64) for bound in bounds))
    else:
        length = range_length(use, *(bound.to(INT) for bound in bounds))

    def element(index: list[Expr]) -> Scalar:
        return use.scalar("+", bounds[0], use.scalar("*", Value.of(index[0]), bounds[2]))

    return made(use, Array.generate([use.new_axis(length)], element), dtype or (None if is_float else INT))


def float_range_length(use: Application, start: Expr, stop: Expr, step: Expr) -> Expr:
    length = build.maximum(build.cast(build.apply("ceil", (stop - start) / step), INT), 0)
    if not use.context.unit.is_fixed(length):
        raise use.place.error("The length of arange can't depend on a float input or stage; use linspace")
    use.need(~build.equal(step, 0), "the step of arange is zero", code="arithmetic_error")
    return length


@builtin(makes_floats=True)
def linspace(
    use: Application,
    start: Operand,
    stop: Operand,
    num: Size = USUAL_POINTS,
    endpoint: Flag = True,
    *,
    dtype: MaybeDtype = None,
) -> Array:
    axes = (use.new_axis(num), *use.broadcast(start, stop))
    gaps = Value.of(build.maximum(num - int(endpoint), 1))
    share = Array.generate(axes, lambda index: use.scalar("/", Value.of(index[0]), gaps))
    points = use("lerp", start, stop, share)
    if dtype or points.dtype == WEAK:
        return made(use, use("floor", points) if dtype and "int" in dtype else points, dtype)
    return points
