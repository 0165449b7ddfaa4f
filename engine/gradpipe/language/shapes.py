"""Extents and broadcasting. Shapes are always checked: at compile time if that can be, or else outside all loops."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.expr import Apply, Const, Expr, Load, Require, nodes
from gradpipe.ir.printer import Printer
from gradpipe.ir.rewrite import bottom_up
from gradpipe.ir.statements import Check
from gradpipe.language.arrays import Array, Axis, axes_of
from gradpipe.language.context import Context, Unit
from gradpipe.language.scopes import counted
from gradpipe.language.tree import Place

LARGEST_SPELT_EXTENT = 64  # in nodes
UNNAMED = "_extent"  # an input's axis that doesn't bind a size; no user's name starts so
RULE = "they must be equal, since only an extent that is declared as 1 broadcasts"


def spelt(unit: Unit, extent: Expr) -> str:
    """An extent as a size expression, in terms of the pipeline's own sizes unless that would be long."""
    sizes: dict[Expr, int] = {}
    printer = Printer()
    for node in nodes(extent):
        sizes[node] = min(1 + sum(sizes[arg] for arg in node.args), LARGEST_SPELT_EXTENT)
        match node:
            case Apply("cast", (Load(tensor),)) if node.dtype == extent.dtype:
                printer.shared[node] = tensor.name
    if sizes[extent] < LARGEST_SPELT_EXTENT:
        return printer.expr(extent)
    return unit.spellings.get(extent, UNNAMED)


def demand(context: Context, check: Check) -> None:
    """Check sizes, as early as their values allow."""
    if build.is_const(check.ok, False) and all(isinstance(detail, Const) for detail in check.details):
        raise check.fault.error(detail.bounds[0] for detail in check.details)
    (context.frame if context.frame.level_of(check.ok) else context.unit.root).check(check)


def demand_equal(context: Context, place: Place, first: Axis, second: Axis, rule: str) -> None:
    def described(axis: Axis) -> str:
        text = spelt(context.unit, axis.extent)
        return (
            f"{axis.origin} is {{}}"
            if text in (UNNAMED, str(axis.extent.bounds[0]))
            else f"{axis.origin} is {text} = {{}}"
        )

    if first.extent is not second.extent:
        fault = place.fault("shape_mismatch", f"{context.title}: {described(first)}, but {described(second)}; {rule}")
        demand(context, Check(build.equal(first.extent, second.extent), fault, (first.extent, second.extent)))


def demand_not_negative(context: Context, place: Place, size: Expr, what: str) -> Expr:
    """Gives the size without the checks inside it, which this one has made."""
    fault = place.fault("shape_mismatch", f"{context.title}: {what} is {{}}, and can't be negative")
    demand(context, Check(size >= 0, fault, (size,)))
    return unchecked(size)


def demand_not_huge(context: Context, place: Place, extent: Expr) -> None:
    limit = context.unit.settings.max_extent
    fault = place.fault(
        "too_large", f"{context.title} has an extent of {{}}; the limit is {limit} (the setting max_extent)"
    )
    demand(context, Check(extent <= limit, fault, (extent,)))


def unchecked(size: Expr) -> Expr:
    return bottom_up(lambda node: node.value if isinstance(node, Require) else node, lambda node: node.may_fault)(size)


def common_axis(context: Context, place: Place, first: Axis, second: Axis) -> Axis:
    if first.is_unit or second.is_unit:
        return second if first.is_unit else first
    demand_equal(context, second.place or place, first, second, RULE)
    return second if isinstance(second.extent, Const) else first


def broadcast(context: Context, place: Place, *shapes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The axes of arrays that meet, aligned at their last."""
    axes: list[Axis] = []
    for shape in shapes:
        for k in range(-min(len(axes), len(shape)), 0):
            axes[k] = common_axis(context, place, axes[k], shape[k])
        axes[:0] = shape[: max(len(shape) - len(axes), 0)]
    return tuple(axes)


def stretched(context: Context, array: Array, name: str, shape: Sequence[Expr], place: Place, remedy: str) -> Array:
    if array.rank > len(shape):
        rank = counted(array.rank, "axis", "axes")
        raise place.error(f"This expression has {rank}, but {name!r} has {len(shape)}; {remedy}")
    wanted = axes_of(name, shape)
    for own, target in zip(reversed(array.axes), reversed(wanted), strict=False):
        if not own.is_unit:
            demand_equal(context, place, target, own, RULE)
    return replace(array, axes=wanted, value=array.stretchable)
