"""Extents and broadcasting. Shapes are always checked: at compile time if that can be, or else outside all loops."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.expr import Apply, Const, Expr, Load, Require, Var, nodes
from gradpipe.ir.printer import Printer
from gradpipe.ir.rewrite import bottom_up
from gradpipe.ir.statements import Check
from gradpipe.language.context import Array, Context, Unit
from gradpipe.language.reductions import Domain, domain_of
from gradpipe.language.scopes import counted
from gradpipe.language.tree import Place

LARGEST_SPELT_EXTENT = 64  # in nodes
UNNAMED = "_extent"  # an input's axis that doesn't bind a size; no user's name starts so
RULE = "they must be equal, since only an extent that is declared as 1 broadcasts"


@dataclass(frozen=True)
class Axis:
    """An extent, and the words for its origin."""

    extent: Expr
    origin: str


def axes_of(name: str, shape: Sequence[Expr]) -> list[Axis]:
    return [Axis(extent, f"axis {axis} of {name!r}") for axis, extent in enumerate(shape)]


def spelt(unit: Unit, extent: Expr) -> str:
    """An extent as a size expression, in terms of the pipeline's own sizes unless that would be long."""
    sizes: dict[Expr, int] = {}
    printer = Printer()
    for node in nodes(extent):
        sizes[node] = min(1 + sum(sizes[arg] for arg in node.args), LARGEST_SPELT_EXTENT)
        match node:
            case Apply("cast", (Load(tensor),)) if node.dtype == extent.dtype:
                printer.shared[node] = tensor.name
    return unit.spellings[extent] if sizes[extent] == LARGEST_SPELT_EXTENT else printer.expr(extent)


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


class Broadcast:
    """The shape of one whole-array expression: that of all its bare tensors, broadcast together.

    Every operation works element by element, so the expression is a scalar in one formal variable for each axis.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.axes: list[Axis] = []
        self.index: list[Var] = []

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def domain(self) -> Domain:
        return domain_of(self.index, self.shape)

    def flat_position(self) -> Expr:
        position: Expr = build.const(0)
        for var, extent in zip(self.index, self.shape, strict=True):
            position = position * extent + var
        return position

    def widen(self, rank: int) -> None:
        while len(self.axes) < rank:
            self.index.insert(0, Var("ijklmn"[(rank - len(self.axes) - 1) % 6]))
            self.axes.insert(0, Axis(build.const(1), ""))

    def read(self, array: Array, place: Place) -> Expr:
        self.widen(len(array.shape))
        index: list[Expr] = []
        for k, axis in enumerate(axes_of(array.name, array.shape), -len(array.shape)):
            if build.is_const(axis.extent, 1):
                index.append(build.const(0))
                continue
            if not build.is_const(self.axes[k].extent, 1):
                demand_equal(self.context, place, self.axes[k], axis, RULE)
            if build.is_const(self.axes[k].extent, 1) or isinstance(axis.extent, Const):
                self.axes[k] = axis
            index.append(self.index[k])
        return build.load(array.tensor, index)

    def stretch_to(self, name: str, shape: Sequence[Expr], place: Place, remedy: str) -> None:
        if len(self.axes) > len(shape):
            rank = counted(len(self.axes), "axis", "axes")
            raise place.error(f"This expression has {rank}, but {name!r} has {len(shape)}; {remedy}")
        self.widen(len(shape))
        wanted = axes_of(name, shape)
        for own, target in zip(self.axes, wanted, strict=True):
            if not build.is_const(own.extent, 1):
                demand_equal(self.context, place, target, own, RULE)
        self.axes = wanted
