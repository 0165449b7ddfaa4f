"""Primitives that make tensors, arrange their elements anew, or reduce them."""

from collections.abc import Sequence
from typing import Any

from gradpipe.importing import arrays
from gradpipe.importing.arrays import formula, reduced, reshape
from gradpipe.importing.extents import whole
from gradpipe.importing.indexing import Index, at, guarded, indexed, inside, running, take_along, tiled
from gradpipe.importing.jax.walker import PRIMITIVES, Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value

REDUCTIONS = {
    "reduce_and": "all",
    "reduce_max": "amax",
    "reduce_min": "amin",
    "reduce_or": "any",
    "reduce_prod": "prod",
    "reduce_sum": "sum",
    "argmax": "argmax",
    "argmin": "argmin",
}
RUNNING = {
    "cumlogsumexp": "logaddexp({}, {})",
    "cummax": "max({}, {})",
    "cummin": "min({}, {})",
    "cumprod": "{} * {}",
    "cumsum": "{} + {}",
}

PRIMITIVES.update(
    broadcast_in_dim=lambda eq, x, *, broadcast_dimensions: arrays.viewed(x, eq.shape, broadcast_dimensions),
    concatenate=lambda _, *parts, dimension: arrays.concatenate(parts, dimension),
    dim_as_value=lambda eq, *, dim: eq.builder.constant(eq.walker.extent(dim), eq.dtype),
    empty=lambda eq: eq.builder.constant(0, eq.dtype),
    empty2=lambda eq: eq.builder.constant(0, eq.dtype),
    iota=lambda eq, *, dimension: arrays.iota(eq.builder.filled(0, "int64", eq.shape), dimension),
    reshape=lambda eq, x, *, dimensions: reshape(arrays.transpose(x, dimensions or range(x.rank)), eq.shape),
    rev=lambda _, x, *, dimensions: arrays.flip(x, dimensions),
    slice=lambda eq, x, *, start_indices, strides: arrays.sliced(x, eq.extents(start_indices), eq.shape, strides),
    split=lambda eq, x, *, axis, sizes: arrays.split(x, axis, eq.extents(sizes)),
    squeeze=lambda _, x, *, dimensions: arrays.squeeze(x, dimensions),
    stack=lambda _, *parts, axis: arrays.stack(parts, axis),
    tile=lambda eq, x: tiled(x, eq.shape),
    transpose=lambda _, x, *, permutation: arrays.transpose(x, permutation),
    unstack=lambda _, x, *, axis: [arrays.row(x, k, axis) for k in range(whole(x.shape[axis]))],
)


@primitive("pad")
def pad(equation: Equation, x: Value, fill: Value, *, padding_config: Sequence[Any]) -> Value:
    widths = [equation.extents(triple) for triple in padding_config]
    if not any(gap for _, _, gap in widths):
        return arrays.pad(x, [(low, high) for low, high, _ in widths], fill=fill)

    def element(index: Index) -> str:
        read = [(i - low) // (gap + 1) for i, (low, _, gap) in zip(index, widths, strict=True)]
        tests = [f"{i - low} % {gap + 1} == 0" for i, (low, _, gap) in zip(index, widths, strict=True) if gap]
        tests += [test for pair in zip(read, x.shape, strict=True) for test in inside(*pair)]
        return guarded(tests, at(x, read), at(fill, []))

    return indexed(equation.builder, x.dtype, equation.shape, element)


@primitive(*REDUCTIONS)
def reduction(equation: Equation, x: Value, *, axes: Sequence[int]) -> Value:
    if (name := REDUCTIONS[equation.name]) in ("all", "any") and x.dtype != "bool":
        raise UnsupportedError("of integers")
    return reduced(name, x, sorted(map(int, axes)))


@primitive(*RUNNING)
def cumulative(equation: Equation, x: Value, *, axis: int, reverse: bool) -> Value:
    if equation.name in ("cumsum", "cumprod") and x.is_float and not reverse:
        return arrays.along(equation.name, x, [axis])
    return running(RUNNING[equation.name], x, axis, reverse)


@primitive("sort")
def sort(_: Equation, *operands: Value, dimension: int, num_keys: int) -> list[Value]:
    if len(operands) == 1:
        return [arrays.along("sort", operands[0], [dimension])]
    order = None
    for key in reversed(operands[:num_keys]):  # Sorts are stable, so the first key goes last.
        step = arrays.along("argsort", take_along(key, order, dimension) if order else key, [dimension], "int64")
        order = take_along(order, step, dimension) if order else step
    assert order
    return [take_along(x, order, dimension) for x in operands]


@primitive("top_k")
def top(equation: Equation, x: Value, *, axis: int = -1) -> list[Value]:
    axis %= x.rank
    keys = formula("where(isnan({0}), -inf, -{0})", x) if x.is_float else arrays.descending(x)
    positions = arrays.part(arrays.along("argsort", keys, [axis], "int64"), axis, 0, equation.shape[axis])
    return [take_along(x, positions, axis), positions]
