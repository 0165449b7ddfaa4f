"""Gathers and scatters."""

from gradpipe.importing.arrays import cast, formula, row, with_extent
from gradpipe.importing.extents import Extent, Size, at_most, whole
from gradpipe.importing.indexing import Index, at, indexed, integer, scattered, take, take_along
from gradpipe.importing.onnx.table import OPERATORS, Node, axis_of, chosen, operator
from gradpipe.importing.values import Value

COMBINATIONS = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def from_start(positions: Value, extent: Extent) -> Value:
    """A negative position counts from the end."""
    if positions.known is not None and all(at_most(0, each) for each in positions.known.ravel().tolist()):
        return positions
    return formula("where({0} < 0, {0} + {n}, {0})", cast(positions, "int64"), n=extent)


def pointed(x: Value, indices: Value, point: Index, skipped: int = 0) -> list[Extent]:
    """The subscripts of x that lie along the last axis of `indices`."""
    found = [integer(indices, [*point, k]) for k in range(whole(indices.shape[-1]))]
    pairs = zip(found, x.shape[skipped:], strict=False)
    return [
        i + n * (i < 0) if isinstance(i, int) else Size.of(f"({i + n} if {i} < 0 else {i})", False) for i, n in pairs
    ]


@operator("Gather")
def gather(_: Node, x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(axis, x.rank)
    if not indices.rank and indices.is_constant and isinstance(position := integer(indices), int):
        return row(x, position + x.shape[axis] * (position < 0), axis)
    return take(x, from_start(indices, x.shape[axis]), axis)


@operator("GatherND")
def gather_points(node: Node, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    points = indices.rank - 1
    shape = [*indices.shape[:-1], *x.shape[batch_dims + whole(indices.shape[-1]) :]]

    def element(index: Index) -> str:
        return at(x, [*index[:batch_dims], *pointed(x, indices, index[:points], batch_dims), *index[points:]])

    return indexed(node.builder, x.dtype, shape, element)


@operator("ScatterElements", "Scatter")
def scatter(_: Node, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none") -> Value:
    axis = axis_of(axis, x.rank)
    positions = from_start(indices, x.shape[axis])

    def target(point: Index) -> tuple[Index, list[str]]:
        return with_extent(tuple(point), axis, integer(positions, point)), []

    return scattered(x, updates, target, chosen(COMBINATIONS, reduction, "reduction"))


@operator("ScatterND")
def scatter_points(_: Node, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    def target(point: Index) -> tuple[Index, list[str]]:
        return [*pointed(x, indices, point[: indices.rank - 1]), *point[indices.rank - 1 :]], []

    return scattered(x, updates, target, chosen(COMBINATIONS, reduction, "reduction"))


@operator("ReverseSequence")
def reverse_sequence(node: Node, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    def element(index: Index) -> str:
        t, length = index[time_axis], integer(lengths, [index[batch_axis]])
        source = Size.of(f"({length - 1 - t} if {t} < {length} else {t})")
        return at(x, with_extent(tuple(index), time_axis, source))

    return indexed(node.builder, x.dtype, x.shape, element)


OPERATORS["GatherElements"] = lambda _, x, indices, *, axis: take_along(
    x, from_start(indices, x.shape[axis]), axis_of(axis, x.rank)
)
