"""Operators that read an image between its pixels, and Fourier transforms."""

import math
from collections.abc import Sequence
from itertools import product as corners
from typing import Any

from gradpipe.importing import arrays
from gradpipe.importing.arrays import cast, formula, reduced, reshape, row, with_extent
from gradpipe.importing.extents import Extent, Size, whole
from gradpipe.importing.indexing import Index, at, indexed, integer, take, with_boundary
from gradpipe.importing.onnx.table import Node, axis_list, chosen, is_known, numbers, operator, taking
from gradpipe.importing.values import UnsupportedError, Value

# From the place {0} in the result, with the scale {1} and the crop from {2} to {3}, to a coordinate in the image.
COORDINATES = {
    "half_pixel": "({0} + 0.5) / {1} - 0.5",
    "half_pixel_symmetric": "{old} / 2 - {new} / (2 * {1}) + ({0} + 0.5) / {1} - 0.5",
    "pytorch_half_pixel": "where({new} > 1, ({0} + 0.5) / {1} - 0.5, 0)",
    "align_corners": "where({new} > 1, {0} * ({old} - 1) / ({new} - 1), 0)",
    "asymmetric": "{0} / {1}",
    "tf_half_pixel_for_nn": "({0} + 0.5) / {1}",
    "tf_crop_and_resize": "({old} - 1) * where({new} > 1, {2} + {0} * ({3} - {2}) / ({new} - 1), ({2} + {3}) / 2)",
}
ROUNDINGS = {
    "round_prefer_floor": "ceil({} - 0.5)",
    "round_prefer_ceil": "floor({} + 0.5)",
    "floor": "floor({})",
    "ceil": "ceil({})",
}
RADII = {"linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
CUBIC = (
    "where({0} <= 1, (({a} + 2) * {0} - {a} - 3) * {0}**2 + 1,"
    " where({0} < 2, {a} * ((({0} - 5) * {0} + 8) * {0} - 4), 0))"
)


@operator("Resize", "Upsample")
@taking(
    *("antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value"),
    *("keep_aspect_ratio_policy", "mode", "nearest_mode", "scales"),
)
def resize(node: Node, x: Value, *operands: Any, **settings: Any) -> Value:
    builder, axes = node.builder, axis_list(settings.get("axes"), x.rank)
    if node.kind == "Upsample" or node.version < 11:
        operands = None, *(operands or [builder.constant(settings["scales"], "float32")])
        settings |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    crop, scales, sizes = operands if operands[2:] else (*operands, builder.constant([]))
    extents = builder.constant([x.shape[axis] for axis in axes], "int64")
    if has_sizes := 0 not in sizes.shape:
        scales = formula("{} / {}", cast(sizes, "float64"), cast(extents, "float64"))
        policies = {"stretch": "", "not_larger": "min", "not_smaller": "max"}
        if extreme := chosen(policies, settings.get("keep_aspect_ratio_policy", "stretch"), "policy"):
            scales = arrays.broadcast(reduced(extreme, scales, [0]), extents.shape)
            sizes = formula("int64({} * {} + 0.5)", scales, extents, dtype="int64")
    elif is_known(scales):
        pairs = list(zip(numbers(extents), factors := numbers(scales), strict=True))
        ratios = [(extent, *float(factor).as_integer_ratio()) for extent, factor in pairs]
        sizes = builder.constant([extent * above // below for extent, above, below in ratios], "int64")
        scales = builder.constant(factors, "float64")
    else:
        sizes = formula("int64({} * {})", scales := cast(scales, "float64"), extents, dtype="int64")
    is_cropped = settings["coordinate_transformation_mode"] == "tf_crop_and_resize"
    y, outside = x if x.is_float or settings["mode"] == "nearest" else cast(x, "float32"), []
    for k, axis in enumerate(axes):
        old, new = x.shape[axis], node.extent(row(sizes, k), axis)
        if new == old and not is_cropped and (has_sizes or is_one(row(scales, k))):
            continue
        ends = [cast(row(crop, k + side * len(axes)), "float64") if is_cropped else side for side in (0, 1)]
        template = chosen(COORDINATES, settings["coordinate_transformation_mode"], "coordinates")
        places = cast(arrays.arange(x, new), "float64")
        source = formula(template, places, row(scales, k), *ends, old=old, new=new)
        y = resampled(y, axis, source, row(scales, k), settings)
        if is_cropped:
            test = formula("not 0 <= {} <= {last}", source, last=old - 1, dtype="bool")
            outside.append(reshape(test, [new, *[1] * (x.rank - 1 - axis)]))
    for test in outside:
        y = arrays.where(test, builder.constant(settings["extrapolation_value"], y.dtype), y)
    return y if y.dtype == x.dtype else cast(formula("round({})", y), x.dtype)


def is_one(x: Value) -> bool:
    return is_known(x) and numbers(x) == [1]


def resampled(x: Value, axis: int, source: Value, scale: Value, settings: dict[str, Any]) -> Value:
    old, new = x.shape[axis], source.shape[0]
    within = f"clamp(int64({{}}), 0, {old - 1})"
    if settings["mode"] == "nearest":
        nearest = formula(chosen(ROUNDINGS, settings["nearest_mode"], "rounding"), source)
        return take(x, x.builder.named(formula(within, nearest, dtype="int64")), axis)
    radius = reach = chosen(RADII, settings["mode"], "mode")
    if settings.get("antialias"):
        if isinstance(old, Size) or isinstance(new, Size):
            raise UnsupportedError("with antialias, along an axis whose length is a size,")
        reach = math.ceil(radius * max(old / max(new, 1), 1))
    source = arrays.unsqueeze(source, 1)
    taps = formula("floor({}) + {} - {}", source, arrays.arange(x, 2 * reach), reach - 1, dtype="float64")
    distance = formula("abs({} - {}) * min({}, 1)", taps, source, scale if settings.get("antialias") else 1)
    weights = formula(
        "max(1 - {}, 0)" if radius == 1 else CUBIC, distance, a=f"({float(settings.get('cubic_coeff_a', 0))})"
    )
    if settings.get("exclude_outside"):
        weights = formula("where(0 <= {} < {n}, {}, 0)", taps, weights, n=old)
    if settings.get("exclude_outside") or settings.get("antialias"):
        weights = formula("{} / {}", weights, reduced("sum", weights, [1], keepdims=True))
    weights, taps = cast(weights, x.dtype), formula(within, taps, dtype="int64")

    def element(index: Index) -> str:
        point = [index[axis], tap := x.builder.index(x.rank + 1)[-1]]
        pixel = at(x, with_extent(tuple(index), axis, integer(taps, point)))
        return f"sum({at(weights, point)} * {pixel} for {tap} in range({2 * reach}))"

    return indexed(x.builder, x.dtype, with_extent(x.shape, axis, new), element)


@operator("GridSample")
def grid_sample(node: Node, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str) -> Value:
    boundaries = {"zeros": "zero", "border": "clamp", "reflection": "reflect" if align_corners else "symmetric"}
    image = with_boundary(x, chosen(boundaries, padding_mode, "padding"))

    def taps(k: int, extent: Extent) -> list[tuple[Value, Value]]:
        """The pixels that count along an axis, with their weights."""
        template = "({} + 1) * ({n} - 1) / 2" if align_corners else "(({} + 1) * {n} - 1) / 2"
        source = formula(template, row(grid, x.rank - 3 - k, grid.rank - 1), n=extent)
        if mode == "nearest":
            return [(formula("int64(round({}))", source, dtype="int64"), node.builder.filled(1, x.dtype, source.shape))]
        low, radius = formula("int64(floor({}))", source, dtype="int64"), chosen(RADII, mode, "mode")
        offsets = range(1 - radius, 1 + radius)
        distances = [
            formula("{0} - {1} - {2}" if d <= 0 else "{1} + {2} - {0}", source, low, d, dtype=x.dtype) for d in offsets
        ]
        weights = [formula("1 - {}" if radius == 1 else CUBIC, distance, a="(-0.75)") for distance in distances]
        return [(formula("{} + {}", low, d), weight) for d, weight in zip(offsets, weights, strict=True)]

    def element(index: Index) -> str:
        point, terms = [index[0], *index[2:]], []
        for corner in corners(*map(taps, range(x.rank - 2), x.shape[2:])):
            pixel = at(image, [*index[:2], *(integer(position, point) for position, _ in corner)])
            terms.append(" * ".join([*(at(weight, point) for _, weight in corner), pixel]))
        return " + ".join(terms)

    if x.rank > 5:
        raise UnsupportedError("with more than three spatial axes")
    return indexed(node.builder, x.dtype, [*x.shape[:2], *grid.shape[1:-1]], element)


def transformed(x: Value, axis: int, length: Extent, inverse: int, onesided: int) -> Value:
    """The last axis holds the real parts, and perhaps the imaginary ones."""
    parts = [row(x, k, x.rank - 1) for k in range(whole(x.shape[-1]))]
    dtype = "complex128" if x.dtype == "float64" else "complex64"
    signal = formula("complex({}, {})", *parts, dtype=dtype) if parts[1:] else parts[0]
    name, kept = ("irfft" if inverse else "rfft") if onesided else "ifft" if inverse else "fft", length
    if name == "rfft":
        name, kept = "fft" if parts[1:] else name, length // 2 + 1
    shape = with_extent(signal.shape, axis, kept if name == "rfft" else length)
    y = arrays.call(f"{name}({{}}, {length}, {axis})", signal, shape=shape, dtype=x.dtype if name == "irfft" else dtype)
    y = arrays.part(y, axis, 0, kept)
    found = [y] if name == "irfft" else [formula(each, y, dtype=x.dtype) for each in ("real({})", "imag({})")]
    return arrays.stack(found, y.rank)


@operator("DFT")
def dft(node: Node, x: Value, length: Any = None, axis: Any = -2, *, inverse: int, onesided: int) -> Value:
    def result(axes: Sequence[int]) -> Value:
        if (axis := axes[0]) == x.rank - 1:
            raise ValueError("the last axis holds the parts of complex numbers")
        usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
        return transformed(x, axis, numbers(length)[0] if length else usual, inverse, onesided)

    return node.along(axis, x.rank, result)


@operator("STFT")
def stft(node: Node, x: Value, step: Value, window: Any = None, length: Any = None, *, onesided: int) -> Value:
    hop, width = numbers(step)[0], window.shape[0] if window else numbers(length)[0]

    def element(index: Index) -> str:
        sample = at(x, [index[0], index[1] * hop + index[2], index[3]])
        return f"{sample} * {at(window, [index[2]])}" if window else sample

    frames = indexed(node.builder, x.dtype, [x.shape[0], (x.shape[1] - width) // hop + 1, width, x.shape[2]], element)
    return transformed(frames, 2, width, 0, onesided)
