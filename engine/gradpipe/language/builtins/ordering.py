"""Sorting and searching."""

from typing import Annotated

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Var
from gradpipe.language.applications import Application
from gradpipe.language.arrays import UNIT, Array
from gradpipe.language.builtins.arguments import ZERO, Anything, MaybeAxis, MaybeOperand, Operand, one_of
from gradpipe.language.builtins.calling import called
from gradpipe.language.builtins.shaping import flattened
from gradpipe.language.builtins.table import builtin
from gradpipe.language.deferred import Range, Reduction, without_surrogates
from gradpipe.language.joining import concatenated
from gradpipe.language.values import WEAK, shared_type
from gradpipe.library.sorting import ARGSORT, precedes


@builtin("sort", "argsort")
def sort(
    use: Application, a: Operand, axis: MaybeAxis = -1, kind: Anything = None, *, stable: Anything = None
) -> Array:
    use.real(a.value)
    a = use.reusable(use.settled(flattened(use, a) if axis is None else a))
    last = use.axis(axis or 0, a.rank)
    order = [*range(last), *range(last + 1, a.rank), last]
    positions = called(use, ARGSORT, a.permuted(order))[0].permuted([order.index(k) for k in range(a.rank)])
    if use.name == "argsort":
        return Array(a.axes, positions.value)
    return a.reindexed(a.axes, lambda index: [*index[:last], positions.expr, *index[last + 1 :]])


def taken(vector: Array, positions: Array) -> Array:
    """At positions that are known to be inside it."""
    return Array(positions.axes, vector.at([positions.expr]))


@builtin()
def searchsorted(
    use: Application, a: Operand, v: Operand, side: Annotated[str, one_of("left", "right")] = "left"
) -> Array:
    use.need_rank(a, 1, 1)
    a, v, k = use.addressable(a), use.addressable(v), Var("k")
    dtype = use.ambient if (shared := shared_type(a.value, v.value)) == WEAK else shared
    entry, sought = (without_surrogates(use.real(value).to(dtype)) for value in (a.at([k]), v.value))
    goes_before = precedes(entry, sought) if side == "left" else ~precedes(sought, entry)
    count = Reduction("bisect", "add", (Range(k, ZERO, a.shape[0]),), (goes_before,)).value
    return Array(v.axes, Array.scalar(count).value)


@builtin(makes_floats=True)
def interp(
    use: Application,
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: MaybeOperand = None,
    right: MaybeOperand = None,
    period: MaybeOperand = None,
) -> Array:
    for table in (xp, fp):
        use.need_rank(table, 1, 1)
    points = use.need_equal(xp.axes[0], fp.axes[0], "interp takes a value for each point").extent
    use.need(points > 0, "interp needs at least one point")
    if period:
        return periodic(use, x, xp, use.addressable(fp), use("abs", period))
    x, xp, fp = map(use.addressable, (x, xp, fp))
    above = searchsorted(use, xp, x, "right")
    high = Array(x.axes, Array.scalar(build.minimum(build.maximum(above.expr, 1), points - 1)).value)
    low = Array(x.axes, Array.scalar(build.maximum(high.expr - 1, 0)).value)
    (x0, x1), (f0, f1) = ((taken(table, low), taken(table, high)) for table in (xp, fp))
    share = use("where", use("==", x0, x1), Array.literal(1.0), use("/", use("-", x, x0), use("-", x1, x0)))
    parts = [use("lerp", use(part, f0), use(part, f1), share) for part in ("real", "imag")[: 1 + fp.is_complex]]
    between = use("complex", *parts) if fp.is_complex else parts[0]
    outside = use("where", use("<", x, x0), left or f0, right or f1)
    return use("where", use("or", use("<", x, x0), use(">", x, x1)), outside, between)


def periodic(use: Application, x: Array, xp: Array, fp: Array, period: Array) -> Array:
    """The points within one period, in order, and one more on each side."""
    use.need_rank(period, 0, 0)
    xp = use.reusable(use("%", xp, period))
    order = sort(use.called("argsort"), xp)
    xp, fp = taken(xp, order), taken(fp, order)

    def end(table: Array, position: Expr) -> Array:
        return Array((UNIT,), table.at([position]))

    last = xp.shape[0] - 1
    xp = concatenated(use, [use("-", end(xp, last), period), xp, use("+", end(xp, ZERO), period)], 0)
    fp = concatenated(use, [end(fp, last), fp, end(fp, ZERO)], 0)
    return interp(use, use("%", x, period), use.stored(xp), use.stored(fp))
