"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from gradpipe.importing.arrays import cast, formula, reshape, scalar_of
from gradpipe.importing.extents import Shape, product
from gradpipe.importing.indexing import integer, scattered, take
from gradpipe.importing.jax.walker import Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value
from gradpipe.importing.windows import Window, convolution, first_positions, pooled


def windows_of(equation: Equation, lengths: Shape, dilations: str, spacings: str) -> list[Window]:
    """The last two name the parameters that hold them."""
    given, ones, extent = equation.eqn.params, [1] * len(lengths), equation.walker.extent
    settings = lengths, given["window_strides"], given["padding"], given.get(dilations, ones), given.get(spacings, ones)
    return [
        Window(length, int(stride), extent(before), extent(after), int(dilation), int(spacing))
        for length, stride, (before, after), dilation, spacing in zip(*settings, strict=True)
    ]


def pool_windows(equation: Equation) -> list[Window]:
    lengths = equation.extents(equation.eqn.params["window_dimensions"])
    return windows_of(equation, lengths, "window_dilation", "base_dilation")


@primitive("conv_general_dilated")
def conv(
    equation: Equation,
    x: Value,
    kernel: Value,
    *,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
) -> Value:
    lengths = tuple(kernel.shape[axis] for axis in dimension_numbers.rhs_spec[2:])
    windows = windows_of(equation, lengths, "rhs_dilation", "lhs_dilation")
    x, kernel = cast(x, equation.dtype), cast(kernel, equation.dtype)
    groups = equation.extents([feature_group_count, batch_group_count])
    return convolution(x, kernel, windows, groups[0], layouts=dimension_numbers, batch_groups=groups[1])


@primitive("reduce_window_max", "reduce_window_min", "reduce_window_sum")
def pool(equation: Equation, x: Value) -> Value:
    name = equation.name.removeprefix("reduce_window_")
    return pooled(name, x, pool_windows(equation), {"max": "-inf", "min": "inf", "sum": 0}[name], equation.shape)


@primitive("reduce_window")
def general_pool(equation: Equation, x: Value, start: Value, *others: Value, jaxpr: Any) -> Value:
    """What JAX emits when it can't see that the start is the reduction's identity."""
    names = [eqn.primitive.name for eqn in jaxpr.eqns]
    if others or not (names in (["max"], ["min"]) or (names == ["add"] and scalar_of(start) == 0)):
        raise UnsupportedError("with a reduction other than max, min or a sum from 0")
    found = pooled(names[0].replace("add", "sum"), x, pool_windows(equation), start, equation.shape)
    return found if names == ["add"] else formula(names[0] + "({}, {})", found, start)


def selected(equation: Equation, x: Value, select_prim: Any) -> Value:
    """The flat position of each window's extreme."""
    windows = pool_windows(equation)
    strides: Sequence[Any] = [product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    return first_positions(x, pooled("max" if select_prim.name == "ge" else "min", x, windows), windows, strides)


@primitive("select_and_scatter_add")
def pool_cotangent(equation: Equation, cotangent: Value, x: Value, *, select_prim: Any) -> Value:
    positions, zeros = selected(equation, x, select_prim), x.builder.filled(0, x.dtype, [product(x.shape)])
    return reshape(scattered(zeros, cotangent, lambda point: ([integer(positions, point)], []), "sum"), x.shape)


@primitive("select_and_gather_add")
def pool_tangent(equation: Equation, tangent: Value, x: Value, *, select_prim: Any) -> Value:
    return take(reshape(tangent, [product(x.shape)]), selected(equation, x, select_prim), 0)
