"""Operators that make tensors, or arrange their elements anew."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradpipe.importing import arrays
from gradpipe.importing.arrays import broadcast, cast, formula, reshape, with_extent
from gradpipe.importing.extents import Extent, Size, broadcast_shape, least, most, product, rounded_up, whole
from gradpipe.importing.indexing import Index, at, guarded, indexed, inside, integer, tiled
from gradpipe.importing.onnx.files import element_type
from gradpipe.importing.onnx.table import (
    OPERATORS,
    Integers,
    Node,
    axis_list,
    axis_of,
    chosen,
    fixed,
    is_known,
    numbers,
    operator,
)
from gradpipe.importing.values import UnsupportedError, Value

FAR = 2**31 - 1  # a bound of a slice that means "to the end"
MODES = {  # from a position, to that of its element among n
    "constant": "",
    "edge": "clamp({p}, 0, {n} - 1)",
    "reflect": "{n} - 1 - abs({p} % max(2 * {n} - 2, 1) - {n} + 1)",
    "wrap": "{p} % {n}",
}

OPERATORS.update(
    Shape=lambda node, x, *, start=0, end=None: node.builder.constant(x.shape[start:end], "int64"),
    Size=lambda node, x: node.builder.constant(product(x.shape), "int64"),
    Concat=lambda _, *parts, axis: arrays.concatenate(parts, axis_of(axis, max(x.rank for x in parts))),
    Flatten=lambda _, x, *, axis: reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])]),
    Unsqueeze=lambda node, x, axes: node.along(
        axes, x.rank + count(node, axes), lambda axes: arrays.unsqueeze(x, *axes)
    ),
)


def count(node: Node, items: Integers) -> int:
    return whole(product(node.tensor(items).shape))


@operator("Constant")
def constant(node: Node, **attributes: Any) -> Value:
    ((name, elements),) = attributes.items()
    if "string" in name:
        raise UnsupportedError("with strings")
    dtype = "float32" if "float" in name else "int64" if "int" in name else None
    return node.builder.constant(elements, dtype, node.builder.hint)


@operator("ConstantOfShape")
def filled(node: Node, shape: Value, *, value: Any = None) -> Value:
    element = np.zeros(1, "float32") if value is None else value
    return node.builder.filled(element.flat[0], element.dtype.name, node.shape(shape))


@operator("EyeLike")
def eye(_: Node, x: Value, *, k: int, dtype: int = 0) -> Value:
    diagonal = formula("{} + {} == {}", arrays.iota(x, 0), k, arrays.iota(x, 1), dtype="bool")
    return cast(diagonal, element_type(dtype) if dtype else x.dtype)


@operator("Range")
def arange(node: Node, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    start, limit, delta = (reshape(fixed(x), ()) for x in (start, limit, delta))
    template = "int64(ceil(({} - {}) / {}))" if start.is_float else "-(({1} - {0}) // {2})"
    length = formula("max({}, 0)", formula(template, limit, start, delta, dtype="int64"))
    steps = arrays.arange(start, node.extent(length, 0))
    is_plain = start.is_constant and delta.is_constant and numbers(start) + numbers(delta) == [0, 1]
    return cast(steps, start.dtype) if is_plain else formula("{} + {} * {}", start, steps, delta)


@operator("Reshape")
def reshaped(node: Node, x: Value, shape: Integers, *, allowzero: int = 0) -> Value:
    if is_known(shape):
        extents = [x.shape[k] if n == 0 and not allowzero else n for k, n in enumerate(numbers(shape))]
        rest = product(n for n in extents if n != -1)
        return reshape(x, [product(x.shape) // rest if n == -1 else n for n in extents])
    declared = node.declared()
    kept = [-1 if allowzero or k >= x.rank else x.shape[k] for k in range(len(declared))]
    operands = node.tensor(shape), node.tensor(declared), node.tensor(tuple(kept))
    node.demand(formula("where({0} == -1, {1}, where({0} == 0 and {2} >= 0, {2}, {0}))", *operands), declared)
    return reshape(x, declared)


@operator("Squeeze")
def squeeze(node: Node, x: Value, axes: Integers | None = None) -> Value:
    axes = [axis for axis, extent in enumerate(x.shape) if extent == 1] if axes is None else axes
    return node.along(axes, x.rank, lambda axes: arrays.squeeze(x, axes))


@operator("Expand")
def expand(node: Node, x: Value, shape: Value) -> Value:
    if is_known(shape):
        return broadcast(x, broadcast_shape(x.shape, tuple(numbers(shape))))
    own = node.tensor((*[1] * count(node, shape), *x.shape)[x.rank :])
    node.demand(formula("where({0} == 1, {1}, {0})", shape, own), node.declared()[-count(node, shape) :])
    return broadcast(x, node.declared())


@operator("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    return tiled(x, node.shape(formula("{} * {}", repeats, node.builder.constant(x.shape, "int64"))))


@operator("Split")
def split(node: Node, x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    axis, parts = axis_of(axis, x.rank), len(node.shapes)
    if split is None:
        each = rounded_up(x.shape[axis], parts)
        split = [*[each] * (parts - 1), x.shape[axis] - each * (parts - 1)]
    elif not is_known(split):
        node.demand(split, split := [node.declared(k)[axis] for k in range(parts)])
    return arrays.split(x, axis, numbers(split))


def bound(position: Extent, extent: Extent, low: int) -> Extent:
    """Of a slice, from `low` to `extent + low`. A size is taken not to be negative, unless it plainly is."""
    if isinstance(position, int) and abs(position) >= FAR:
        return low if position < 0 else extent + low
    is_negative = position < 0 if isinstance(position, int) else all(scale < 0 for _, scale in position.terms)
    if is_negative and isinstance(position, Size):
        position = Size.of(f"({position + extent} if {position} < 0 else 0)", is_natural=False)
    elif is_negative:
        position = position + extent
    return least(most(position, low), extent + low)


@operator("Slice")
def sliced(node: Node, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    axes = range(count(node, starts)) if axes is None else axes
    steps = [1] * count(node, starts) if steps is None else steps
    if not is_known(starts, ends, axes, steps) or any(isinstance(step, Size) for step in numbers(steps)):
        return sliced_in_run(node, x, *map(node.tensor, (starts, ends, axes, steps)))
    for axis, start, end, step in zip(axis_list(axes, x.rank), *map(numbers, (starts, ends, steps)), strict=True):
        extent, low = x.shape[axis], -(step < 0)
        first, last = bound(start, extent, low), bound(end, extent, low)
        if step < 0:
            x, first, last = arrays.flip(x, [axis]), extent - 1 - most(first, 0), extent - 1 - last
        x = arrays.part(x, axis, first, most(rounded_up(last - first, abs(step)), 0), abs(step))
    return x


def for_each_axis(node: Node, x: Value, axes: Value, settings: Value, otherwise: Any) -> Value:
    """The settings of some axes, spread over all."""
    settings, axes = cast(settings, "int64"), formula("{} % {}", cast(axes, "int64"), x.rank)
    is_set = formula("{} == {}", arrays.unsqueeze(arrays.arange(x, x.rank), 1), axes, dtype="bool")
    given = arrays.reduced("sum", arrays.where(is_set, settings, 0), [1])
    return arrays.where(arrays.reduced("any", is_set, [1]), given, node.builder.constant(otherwise, "int64"))


def sliced_in_run(node: Node, x: Value, starts: Value, ends: Value, axes: Value, steps: Value) -> Value:
    extents, steps = node.builder.constant(x.shape, "int64"), for_each_axis(node, x, axes, steps, 1)
    within = "clamp(where({0} < 0, {0} + {1}, {0}), {low}, {1} - ({2} < 0))"
    starts = formula(within, for_each_axis(node, x, axes, starts, 0), extents, steps, low=0)
    ends = formula(within, for_each_axis(node, x, axes, ends, x.shape), extents, steps, low=f"-({steps} < 0)")
    shape = node.shape(formula("max(-(({} - {}) // {}), 0)", starts, ends, steps))
    moving = axis_list(axes if is_known(axes) else None, x.rank)

    def element(index: Index) -> str:
        return at(
            x, [integer(starts, [k]) + i * integer(steps, [k]) if k in moving else i for k, i in enumerate(index)]
        )

    return indexed(node.builder, x.dtype, shape, element)


@operator("Pad")
def pad(node: Node, x: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Value:
    folded, half = chosen(MODES, mode, "mode"), count(node, pads) // 2
    fill = reshape(fixed(value), ()) if isinstance(value, Value) else node.builder.constant(value or 0, x.dtype)
    if is_known(pads, axes):
        widths = dict(zip(axis_list(axes, x.rank), zip(numbers(pads), numbers(pads)[half:], strict=False), strict=True))
        return arrays.pad(x, [widths.get(axis, (0, 0)) for axis in range(x.rank)], mode, fill)
    axes = node.tensor(range(x.rank) if axes is None else axes)
    before, after = (for_each_axis(node, x, axes, side, 0) for side in arrays.split(node.tensor(pads), 0, [half] * 2))
    shape = node.shape(formula("{} + {} + {}", before, after, node.builder.constant(x.shape, "int64")))

    def position(axis: int, i: Extent) -> Extent:
        """A negative width cuts first."""
        low, high = (most(-integer(side, [axis]), 0) for side in (before, after))
        return low + Size.of(
            f"({folded.format(p=i - integer(before, [axis]) - low, n=x.shape[axis] - low - high)})", False
        )

    def element(index: Index) -> str:
        if mode != "constant":
            return at(x, [*map(position, range(x.rank), index)])
        read = [i - integer(before, [axis]) for axis, i in enumerate(index)]
        return guarded([test for pair in zip(read, x.shape, strict=True) for test in inside(*pair)], at(x, read), fill)

    return indexed(node.builder, x.dtype, shape, element)


@operator("Trilu")
def triangle(_: Node, x: Value, k: Value | None = None, *, upper: int) -> Value:
    rows, columns = arrays.iota(x, x.rank - 2), arrays.iota(x, x.rank - 1)
    test = f"{{}} - {{}} {'>=' if upper else '<='} {{}}"
    kept = formula(test, columns, rows, reshape(k, ()) if k else 0, dtype="bool")
    return arrays.where(kept, x, x.builder.constant(0, x.dtype))


@operator("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    axis = axis_of(axis, indices.rank + 1)
    classes = node.extent(cast(depth, "int64"), axis)
    indices = arrays.unsqueeze(cast(indices, "int64"), axis)
    places = arrays.iota(broadcast(indices, with_extent(indices.shape, axis, classes)), axis)
    is_hot = formula("{0} == {1} or {0} + {n} == {1}", indices, places, n=classes, dtype="bool")
    return arrays.where(is_hot, arrays.row(values, 1), arrays.row(values, 0))


def shuffled(x: Value, split: Sequence[Extent], order: Sequence[int], joined: Sequence[Extent]) -> Value:
    return reshape(arrays.transpose(reshape(x, split), order), joined)


@operator("DepthToSpace")
def depth_to_space(_: Node, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    forms = {"DCR": ([b, b, c // b**2], (0, 3, 4, 1, 5, 2)), "CRD": ([c // b**2, b, b], (0, 1, 4, 2, 5, 3))}
    depth, order = chosen(forms, mode, "mode")
    return shuffled(x, [n, *depth, h, w], order, [n, c // b**2, h * b, w * b])


@operator("SpaceToDepth")
def space_to_depth(_: Node, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    order = chosen({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    return shuffled(x, [n, c, h // b, b, w // b, b], order, [n, c * b * b, h // b, w // b])
