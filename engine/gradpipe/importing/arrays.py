"""Operations in the language's array notation."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_letters
from typing import Any

from gradpipe.importing.extents import Extent, Shape, Size, at_most, broadcast_shape, common, least, most, product
from gradpipe.importing.values import Value, View

NARROW_INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "uint32")
MAY_OVERFLOW = re.compile(r"[-+*~]|<<|abs")
ONLY_WRAPS = re.compile(r"(\{\d*\}|[-+ ()]|\*(?!\*))*")  # so that its operands' own overflow can wait

Pads = Sequence[tuple[Extent, Extent]]


def formula(template: str, *operands: Value | float | Size, dtype: str | None = None, **constants: Any) -> Value:
    """Element by element, with broadcasting. The type is that of the last tensor, unless it is given."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    builder, dtype = tensors[0].builder, dtype or tensors[-1].dtype
    wraps = dtype in NARROW_INTEGERS and MAY_OVERFLOW.search(template)
    waits = wraps and ONLY_WRAPS.fullmatch(template)
    narrow = {x: unbroadcast((waits and x.unwrapped) or x) for x in tensors}
    text = template.format(*(narrow[x] if isinstance(x, Value) else f"({x})" for x in operands), **constants)
    used = [x.shape for x in narrow.values() if x.text in text]
    result = builder.expression(text, "int64" if wraps else dtype, broadcast_shape(*used))
    return broadcast(wrapped(result, dtype), broadcast_shape(*(x.shape for x in tensors)))


def wrapped(x: Value, dtype: str) -> Value:
    result = cast(x, dtype)
    if result is not x and not result.is_constant:
        result.unwrapped = x
    return result


def cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    is_narrowed = "complex" in x.dtype and "complex" not in dtype and dtype != "bool"
    return formula(f"{dtype}(real({{}}))" if is_narrowed else f"{dtype}({{}})", x, dtype=dtype)


def where(condition: Value, then: Value | float, otherwise: Value | float) -> Value:
    if isinstance(then, Value) and isinstance(otherwise, Value) and (truth := decided(condition)) is not None:
        return broadcast(then if truth else otherwise, broadcast_shape(condition.shape, then.shape, otherwise.shape))
    return formula("where({}, {}, {})", condition, then, otherwise)


def scalar_of(x: Value) -> Any:
    """What all its elements are, or None if that is not known."""
    scalar = unbroadcast(x)
    if scalar.is_constant and scalar.known is not None and scalar.known.size == 1 and scalar.known.dtype != object:
        return scalar.known.item()
    return None


def decided(condition: Value) -> bool | None:
    return None if (scalar := scalar_of(condition)) is None else bool(scalar)


def truncated_quotient(a: Value, b: Value) -> Value:
    """Of integers, rounded towards 0 as in C."""
    is_natural = all(x.known is not None and all(at_most(0, n) for n in x.known.ravel().tolist()) for x in (a, b))
    if is_natural and a.is_constant and b.is_constant:
        return formula("{} // {}", a, b)
    result = formula("{0} // {1} + ({0} % {1} != 0 and ({0} < 0) != ({1} < 0))", a, b)
    result.known = formula("{} // {}", a, b).known if is_natural else None
    return result


def truncated_remainder(a: Value, b: Value) -> Value:
    """With the sign of the dividend, as in C."""
    return formula("where({0} < 0, -(-{0} % abs({1})), {0} % abs({1}))", a, b)


# Views


def viewed(x: Value, shape: Sequence[Extent], axes: Iterable[int | None]) -> Value:
    """Each axis of x becomes one of `axes` in the new shape, and the others broadcast."""
    shape, moved = tuple(shape), [None if extent == 1 else axis for extent, axis in zip(x.shape, axes, strict=True)]
    if view := x.view:
        x, moved = view.base, [None if axis is None else moved[axis] for axis in view.axes]
    own = tuple(shape[axis] if axis in moved else 1 for axis in range(len(shape)))
    if shape == x.shape and all(axis in (None, k) for k, axis in enumerate(moved)):
        return x
    text = rearranged(x, moved, len(shape), is_whole=own == shape)
    result = x.builder.inline(text if own == shape else f"broadcast_to({text}, {shape})", x.dtype, shape)
    result.view = View(x, tuple(moved))
    return result


def rearranged(x: Value, moved: Sequence[int | None], rank: int, is_whole: bool) -> str:
    """Unless it `is_whole`, new axes in front are left to broadcasting."""
    text, kept = x.text, [axis for axis in moved if axis is not None]
    if len(kept) < len(moved):
        text += subscripts("0" if axis is None else ":" for axis in moved)
    if (order := tuple(map(kept.index, sorted(kept)))) != tuple(range(len(kept))):
        text = f"{text}.T" if order == (1, 0) else f"transpose({text}, {order})"
    first = 0 if is_whole else min(kept, default=rank)
    return text + subscripts(":" if axis in kept else "None" for axis in range(first, rank))


def subscripts(items: Iterable[object]) -> str:
    text = ", ".join(map(str, items))
    text = re.sub(r"(^|, ):(, :)*$", "", text)
    return f"[{text}]" if text else ""


def unbroadcast(x: Value) -> Value:
    """The smallest array that broadcasts to it."""
    if not x.view:
        return x
    kept = [axis for axis in x.view.axes if axis is not None]
    first = min(kept, default=x.rank)
    shape = [x.shape[axis] if axis in kept else 1 for axis in range(first, x.rank)]
    return viewed(x.view.base, shape, [None if axis is None else axis - first for axis in x.view.axes])


def broadcast(x: Value, shape: Sequence[Extent]) -> Value:
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.rank > len(shape) or any(common(own, new) != 1 and new == 1 for own, new in pairs):
        raise ValueError(f"the shape {x.shape} doesn't broadcast to {tuple(shape)}")
    if x.rank == len(shape) and all(own != 1 or new == 1 for own, new in zip(x.shape, shape, strict=True)):
        return x
    return viewed(x, shape, range(len(shape) - x.rank, len(shape)))


def transpose(x: Value, order: Sequence[int]) -> Value:
    order = list(order)
    return viewed(x, [x.shape[axis] for axis in order], map(order.index, range(x.rank)))


def moved(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(x, order)


def reshape(x: Value, shape: Sequence[Extent]) -> Value:
    old, new = ([axis for axis, extent in enumerate(each) if extent != 1] for each in (x.shape, shape))
    if [x.shape[axis] for axis in old] == [shape[axis] for axis in new]:
        return viewed(x, shape, map(dict(zip(old, new, strict=True)).get, range(x.rank)))
    if isinstance(gap := product(x.shape) - product(shape), int) and gap:
        raise ValueError(f"the shape {x.shape} can't become {tuple(shape)}")
    if not (scalar := unbroadcast(x)).rank:
        return broadcast(scalar, shape)
    return x.builder.expression(f"reshape({x}, {tuple(shape)})", x.dtype, shape)


def flatten(x: Value) -> Value:
    return reshape(x, [product(x.shape)])


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    return reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


def unsqueeze(x: Value, *axes: int) -> Value:
    extents = iter(x.shape)
    return reshape(x, [1 if axis in axes else next(extents) for axis in range(x.rank + len(axes))])


def with_extent(shape: Shape, axis: int, *extents: Extent) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


# Slices and joins


def sliced(x: Value, starts: Sequence[Extent], lengths: Sequence[Extent], steps: Sequence[int] | None = None) -> Value:
    """All of it lies inside x."""
    items = []
    for start, length, step, extent in zip(starts, lengths, steps or [1] * x.rank, x.shape, strict=True):
        start = 0 if length == 0 else start
        stop = start if length == 0 else start + (length - 1) * step + 1
        if isinstance(length, Size) and step > 1:
            stop = most(stop, start)
        bounds = f"{'' if start == 0 else start}:{'' if stop == extent else stop}"
        items.append(bounds + (f":{step}" if step > 1 and length != 1 else ""))
    if not (scalar := unbroadcast(x)).rank:
        return broadcast(scalar, lengths)
    if not subscripts(items):
        return x
    if 1 in lengths:
        picks = (start if length == 1 else item for start, length, item in zip(starts, lengths, items, strict=True))
        rest = [length for length in lengths if length != 1]
        return reshape(x.builder.expression(x.text + subscripts(picks), x.dtype, rest), lengths)
    return x.builder.expression(x.text + subscripts(items), x.dtype, lengths)


def part(x: Value, axis: int, start: Extent, length: Extent, step: int = 1) -> Value:
    """A slice of one axis."""
    steps = [step if k == axis else 1 for k in range(x.rank)]
    return sliced(x, with_extent((0,) * x.rank, axis, start), with_extent(x.shape, axis, length), steps)


def row(x: Value, position: Extent, axis: int = 0) -> Value:
    return squeeze(part(x, axis, position, 1), [axis])


def split(x: Value, axis: int, lengths: Sequence[Extent]) -> list[Value]:
    return [part(x, axis, sum(lengths[:k]), length) for k, length in enumerate(lengths)]


def flip(x: Value, axes: Sequence[int]) -> Value:
    return x.builder.expression(f"flip({x}, {one_or_tuple(axes)})", x.dtype, x.shape) if axes else x


def concatenate(arrays: Sequence[Value], axis: int) -> Value:
    arrays = [x for x in arrays if x.shape[axis if x.rank > axis else 0] != 0] or arrays[:1]
    first = arrays[0]
    if len(arrays) == 1:
        return first
    shape = with_extent(first.shape, axis, sum(x.shape[axis] for x in arrays))
    text = f"concatenate({list(arrays)}{f', axis={axis}' if axis else ''})"
    result = first.builder.expression(text, first.dtype, shape, can_merge=False)
    result.pieces = tuple(arrays) if axis == first.rank - 1 else ()
    return result


def stack(arrays: Sequence[Value], axis: int) -> Value:
    return concatenate([unsqueeze(x, axis) for x in arrays], axis)


def pad(x: Value, pads: Pads, mode: str = "constant", fill: Value | None = None) -> Value:
    """A negative width cuts."""
    cuts = [[-width if isinstance(width, int) and width < 0 else 0 for width in pair] for pair in pads]
    x = sliced(x, [low for low, _ in cuts], [n - low - high for n, (low, high) in zip(x.shape, cuts, strict=True)])
    widths = tuple((low + cut[0], high + cut[1]) for (low, high), cut in zip(pads, cuts, strict=True))
    if all(pair == (0, 0) for pair in widths):
        return x
    how = (
        f", {mode!r}"
        if mode != "constant"
        else f", constant_values={fill}"
        if fill and decided(fill) is not False
        else ""
    )
    shape = [n + low + high for n, (low, high) in zip(x.shape, widths, strict=True)]
    return x.builder.expression(f"pad({x}, {widths}{how})", x.dtype, shape, can_merge=False)


# Reductions and products


def one_or_tuple(axes: Sequence[int]) -> str:
    return str(axes[0] if len(axes) == 1 else tuple(axes))


def reduced(name: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    if not axes:
        return x
    dtype = "int64" if name.startswith("arg") or (name in ("sum", "prod") and not x.is_float) else x.dtype
    shape = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    text = f"{name}({x}, axis={one_or_tuple(axes)})" if shape else f"{name}({x})"
    result = x.builder.expression(text, dtype, shape, can_merge=False)
    result = result if name.startswith("arg") else wrapped(result, x.dtype)
    return unsqueeze(result, *axes) if keepdims else result


def along(name: str, x: Value, axes: Sequence[int], dtype: str | None = None) -> Value:
    """A function that keeps the shape, such as softmax."""
    return x.builder.expression(f"{name}({x}, axis={one_or_tuple(axes)})", dtype or x.dtype, x.shape, can_merge=False)


def arange(like: Value, count: Extent) -> Value:
    return like.builder.inline(f"arange({count})", "int64", [count])


def iota(x: Value, axis: int) -> Value:
    """The positions along one of its axes, to broadcast against it."""
    return reshape(arange(x, x.shape[axis]), [x.shape[axis], *[1] * (x.rank - 1 - axis)])


def contracted(operands: Sequence[Value], labels: Sequence[Sequence[Any]], kept: Sequence[Any]) -> Value:
    """The product, summed over the labels that are not kept. The labels may be anything."""
    extents: dict[Any, Extent] = {}
    for x, own in zip(operands, labels, strict=True):
        extents |= {label: common(extents.get(label, 1), n) for label, n in zip(own, x.shape, strict=True)}
    letters = dict(zip(dict.fromkeys([*kept, *extents]), ascii_letters[8:] + ascii_letters[:8], strict=False))
    *terms, result = ("".join(map(letters.__getitem__, own)) for own in (*labels, kept))
    text = f"einsum('{','.join(terms)}->{result}', {', '.join(map(str, operands))})"
    if len(terms) == 2 and is_matmul(terms[0], terms[1], result):
        text = f"{operands[0]} @ {operands[1]}"
    builder, dtype = operands[0].builder, operands[0].dtype
    wide = "int64" if dtype in NARROW_INTEGERS else dtype
    return wrapped(builder.expression(text, wide, [extents[label] for label in kept], can_merge=False), dtype)


def is_matmul(left: str, right: str, result: str) -> bool:
    if not (left and right) or len(set(left)) < len(left) or len(set(right)) < len(right):
        return False
    column = right[-1] if right[1:] else ""
    batch = max(left[:-2], right[:-2], key=len)
    is_aligned = batch.endswith(left[:-2]) and batch.endswith(right[:-2]) and left[-1] == right[-min(len(right), 2)]
    return is_aligned and result == batch + left[-2:-1] + column


def matmul(a: Value, b: Value) -> Value:
    rows, columns = ["row"] * (a.rank > 1), ["column"] * (b.rank > 1)
    left, right = [*range(2 - a.rank, 0), *rows, "inner"], [*range(2 - b.rank, 0), "inner", *columns]
    return contracted([a, b], [left, right], [*range(2 - max(a.rank, b.rank), 0), *rows, *columns])


def call(template: str, *operands: Value, shape: Sequence[Extent] | None = None, dtype: str | None = None) -> Value:
    """A function of whole arrays, whose result is like its last operand unless it is told otherwise."""
    last = operands[-1]
    shape = last.shape if shape is None else shape
    return last.builder.expression(template.format(*operands), dtype or last.dtype, shape, can_merge=False)


def batch_shape(*matrices: Value) -> Shape:
    return broadcast_shape(*(x.shape[:-2] for x in matrices))


def solve_triangular(a: Value, b: Value, lower: bool) -> Value:
    return call(f"solve_triangular({{}}, {{}}, lower={lower})", a, b, shape=(*batch_shape(a, b), *b.shape[-2:]))


def factorised(name: str, a: Value) -> list[Value]:
    """By `eigh`, `qr` or `svd`."""
    *batch, m, n = a.shape
    k = least(m, n)
    shapes = {"eigh": ([m], [m, m]), "qr": ([m, k], [k, n]), "svd": ([m, k], [k], [k, n])}[name]
    return a.builder.results(f"{name}({a})", *((a.dtype, [*batch, *shape]) for shape in shapes))


def descending(x: Value) -> Value:
    """Keys that sort the other way."""
    return formula("-{}" if x.is_float else "~int64({})", x, dtype=x.dtype if x.is_float else "int64")
