"""Gathers, scatters, and slices that start where the data say."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from gradpipe.importing.arrays import formula, reshape, viewed
from gradpipe.importing.extents import Extent, Shape
from gradpipe.importing.indexing import Index, at, clamped, guarded, indexed, inside, integer, scattered, updated
from gradpipe.importing.jax.walker import Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value

COMBINATIONS = {
    "scatter": ("set", "{1}"),
    "scatter-add": ("sum", "{} + {}"),
    "scatter-sub": ("sum", "{} + {}"),
    "scatter-mul": ("prod", "{} * {}"),
    "scatter-min": ("min", "min({}, {})"),
    "scatter-max": ("max", "max({}, {})"),
}


def located(
    x: Value, indices: Value, numbers: Any, window: Shape, index: Index, clamps: bool
) -> tuple[Index, list[str]]:
    """The element of x for one of a gather's result or a scatter's updates, and the tests that it exists.

    The dimension numbers of both have the same fields in the same order.
    """
    offset_axes, collapsed, moving, batched, batched_in_indices = numbers
    point = [i for axis, i in enumerate(index) if axis not in offset_axes]
    offsets = (index[axis] for axis in offset_axes)
    place: list[Extent] = [0 if axis in (*collapsed, *batched) else next(offsets) for axis in range(x.rank)]
    for axis, own in zip(batched, batched_in_indices, strict=True):
        place[axis] = point[own]
    tests = []
    for k, axis in enumerate(moving):
        start, last = integer(indices, [*point, k]), x.shape[axis] - window[axis]
        place[axis] += clamped(start, last) if clamps else start
        tests += [] if clamps else inside(start, last + 1)
    return place, tests


@primitive("gather")
def gather(
    equation: Equation,
    x: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any,
) -> Value:
    fills = mode == GatherScatterMode.FILL_OR_DROP
    fill = equation.builder.constant(np.asarray(fill_value if fills else 0), x.dtype)

    def element(index: Index) -> str:
        place, tests = located(x, indices, dimension_numbers, equation.extents(slice_sizes), index, clamps=not fills)
        return guarded(tests, at(x, place), fill)

    return indexed(equation.builder, x.dtype, equation.shape, element)


@primitive(*COMBINATIONS)
def scatter(
    equation: Equation, x: Value, indices: Value, updates: Value, *, dimension_numbers: Any, mode: Any
) -> Value:
    if equation.name == "scatter" and equation.eqn.params["update_jaxpr"] is not None:
        raise UnsupportedError("with a function to apply")
    combine, template = COMBINATIONS[equation.name]
    updates = formula("-{}", updates) if equation.name == "scatter-sub" else updates
    offset_axes, collapsed, _, batched, _ = dimension_numbers
    kept = [axis for axis in range(x.rank) if axis not in (*collapsed, *batched)]
    lengths = dict(zip(kept, (updates.shape[axis] for axis in offset_axes), strict=True))
    window = tuple(lengths.get(axis, 1) for axis in range(x.rank))

    def target(point: Index) -> tuple[Index, list[str]]:
        return located(x, indices, dimension_numbers, window, point, clamps=mode == GatherScatterMode.CLIP)

    if all(extent == 1 for extent in indices.shape[:-1]):  # so there is one window, and nothing collides
        starts, tests = target([0] * updates.rank)
        return updated(x, viewed(reshape(updates, [*lengths.values()]), window, kept), starts, template, tests)
    return scattered(x, updates, target, combine)


def corner(x: Value, starts: Sequence[Value], window: Shape) -> Index:
    return [clamped(integer(start), n - length) for start, n, length in zip(starts, x.shape, window, strict=True)]


@primitive("dynamic_slice")
def dynamic_slice(equation: Equation, x: Value, *starts: Value) -> Value:
    first, kept = corner(x, starts, equation.shape), [n for n in equation.shape if n != 1]

    def element(index: Index) -> str:
        offsets = iter(index)
        return at(x, [start + (0 if n == 1 else next(offsets)) for start, n in zip(first, equation.shape, strict=True)])

    return reshape(indexed(equation.builder, x.dtype, kept, element), equation.shape)


@primitive("dynamic_update_slice")
def dynamic_update_slice(_: Equation, x: Value, update: Value, *starts: Value) -> Value:
    return updated(x, update, corner(x, starts, update.shape))
