"""Inputs, of the pipeline and of a block: their sizes are bound to the actual extents, and the rest is checked."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.dtypes import PART_TYPES, part_type
from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT32, INTEGERS
from gradpipe.ir.expr import Expr, Tensor, Var
from gradpipe.ir.statements import Parameter
from gradpipe.language import tree
from gradpipe.language.arrays import Array, Axis, axes_of
from gradpipe.language.context import Binding, Context
from gradpipe.language.evaluator import size
from gradpipe.language.shapes import UNNAMED, demand_equal, demand_not_huge, unchecked
from gradpipe.language.values import of_exprs


def size_named(entry: tree.Extent) -> tree.Symbol | None:
    """The size that stands alone in a shape entry."""
    node = entry.value
    return node.symbol if isinstance(node, tree.Name) and node.symbol.role == "size" else None


def bind_sizes(
    context: Context, inputs: Sequence[tree.Declaration], actual: Sequence[Sequence[Expr]]
) -> dict[tree.Symbol, Axis]:
    """Gives each size the first axis that has it."""
    sizes: dict[tree.Symbol, Axis] = {}
    for declared, extents in zip(inputs, actual, strict=True):
        for entry, axis in zip(declared.shape or (), axes_of(declared.symbol.name, extents), strict=False):
            if symbol := size_named(entry):
                sizes.setdefault(symbol, axis)
    context.unit.bindings.update({symbol: Binding(Array.scalar(axis.extent)) for symbol, axis in sizes.items()})
    return sizes


def checked_shape(
    context: Context,
    declared: tree.Declaration,
    actual: Sequence[Expr],
    sizes: dict[tree.Symbol, Axis],
    place: tree.Place,
) -> tuple[Expr, ...]:
    """The declared shape, which from here on is known to be the actual one."""
    extents = []
    for entry, axis in zip(declared.shape or (), axes_of(declared.symbol.name, actual), strict=True):
        extent = size(context, entry, "An extent")
        if context.frame.level_of(extent):
            raise entry.place.error("Inside a loop, a shape can't depend on a counter; pass a size for it")
        context.unit.spellings.setdefault(extent, entry.text)
        if symbol := size_named(entry):
            demand_equal(context, place, axis, sizes[symbol], f"both are declared as {symbol.name}")
        else:
            demand_equal(context, place, axis, Axis(extent, "its declared extent"), "they must be equal")
        extents.append(unchecked(extent))
        context.unit.spellings.setdefault(extents[-1], entry.text)
    return tuple(extents)


def bind_inputs(context: Context, inputs: Sequence[tree.Declaration]) -> tuple[Parameter, ...]:
    """A complex input has one more axis, for its two parts."""
    unit = context.unit

    def declare(declared: tree.Declaration, shape: tuple[Expr, ...]) -> Tensor:
        name, dtype, axes = declared.symbol.name, declared.dtype or FLOAT32, axes_of(declared.symbol.name, shape)
        if dtype in PART_TYPES:
            tensor = Tensor(name, part_type(dtype), (*shape, build.const(2)), name)
            array = Array.generate(axes, lambda index: of_exprs([tensor[*index, part] for part in (0, 1)]))
        else:
            array = Array.of(name, tensor := Tensor(name, dtype, shape, name))
        unit.bindings[declared.symbol] = Binding(array, declared.boundary)
        return tensor

    # Any shape may use a scalar, whichever is declared first.
    scalars = {declared.symbol: declare(declared, ()) for declared in inputs if not declared.shape}
    unit.root.sizes.update(tensor for tensor in scalars.values() if tensor.dtype in INTEGERS)
    actual = [
        tuple(extent_variable(declared, axis) for axis in range(len(declared.shape or ()))) for declared in inputs
    ]
    unit.root.homes.update({extent: unit.root for extents in actual for extent in extents})
    sizes = bind_sizes(context, inputs, actual)
    parameters = []
    for declared, extents in zip(inputs, actual, strict=True):
        name = declared.symbol.name
        place = tree.Place() / "inputs" / name  # in the request, which is what is wrong
        own = replace(context, title=f"Input {name!r}")
        for extent in extents:
            demand_not_huge(own, place, extent)
        tensor = scalars.get(declared.symbol) or declare(declared, checked_shape(own, declared, extents, sizes, place))
        parameters.append(Parameter(tensor, (*extents, Var("_parts")) if declared.dtype in PART_TYPES else extents))
    return tuple(parameters)


def extent_variable(declared: tree.Declaration, axis: int) -> Var:
    """The first axis that has a size is that size."""
    entry = (declared.shape or ())[axis]
    symbol = size_named(entry)
    return Var(symbol.name if symbol and symbol.place == entry.place else UNNAMED)
