"""Functions that rearrange elements. Each is a change of subscripts, and copies nothing."""

from collections.abc import Callable, Sequence
from itertools import pairwise, permutations
from math import gcd
from typing import Annotated

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.dtypes import FLOAT64
from gradpipe.ir.expr import Apply, Const, Expr
from gradpipe.ir.views import flat_position, unflattened
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array, Axis
from gradpipe.language.builtins.arguments import (
    ZERO,
    Argument,
    Axes,
    Constant,
    Integer,
    Integers,
    MaybeAxis,
    Operand,
    Operands,
    Size,
    Sizes,
    items_of,
    one_of,
    to_array,
    to_size,
    wrong,
)
from gradpipe.language.builtins.table import builtin
from gradpipe.language.joining import concatenated, stacked
from gradpipe.language.shapes import stretched
from gradpipe.language.values import Scalar, Value, rewritten

# NumPy's names for the boundaries.
ROUNDING = 2**16  # the largest literal divisor that a reshape sees through
FOLDS = {"edge": "clamp_index", "wrap": "wrap_index", "reflect": "reflect_index", "symmetric": "symmetric_index"}


@builtin(".shape")
def shape(use: Application, a: Operand) -> tuple[Array, ...]:
    return tuple(map(Array.scalar, a.shape))


@builtin(".ndim")
def ndim(use: Application, a: Operand) -> Array:
    return Array.literal(a.rank)


@builtin(".size")
def size(use: Application, a: Operand) -> Array:
    return Array.scalar(build.product(a.shape))


@builtin("len")
def length(use: Application, a: Operand) -> Array:
    use.need_rank(a, 1)
    return Array.scalar(a.shape[0])


@builtin("transpose", ".T")
def transpose(use: Application, a: Operand, axes: Axes = None) -> Array:
    order = use.axes(range(a.rank)[::-1] if axes is None else axes, a.rank)
    if len(order) != a.rank:
        raise use.place.error(f"{use.name} is given {len(order)} of {a.rank} axes; list them all, in their new order")
    return a.permuted(order)


@builtin(".mT")
def matrix_transpose(use: Application, a: Operand) -> Array:
    use.need_rank(a, 2)
    return a.permuted([*range(a.rank - 2), a.rank - 1, a.rank - 2])


@builtin()
def reshape(use: Application, a: Operand, shape: Sizes) -> Array:
    unknown = [axis for axis, extent in enumerate(shape) if build.is_const(extent, -1)]
    if len(unknown) > 1:
        raise use.place.error("Only one extent in reshape can be -1")
    axes = [use.new_axis(extent) for axis, extent in enumerate(shape) if axis not in unknown]
    given = [axis.extent for axis in axes]
    if unknown:
        axes.insert(unknown[0], use.new_axis(quotient(use, a.shape, given)))
    elif cancelled(a.shape, given) != (build.const(1),) * 2:
        old, new = build.product(a.shape), build.product(given)
        use.need(build.equal(old, new) & fits(given), "reshape can't turn {} elements into {}", old, new)
    use.context.check_rank("The result of reshape", len(axes))
    return reshaped(use, a, axes)


@builtin()
def broadcast_to(use: Application, array: Operand, shape: Sizes) -> Array:
    use.context.check_rank("The result of broadcast_to", len(shape))
    extents = [use.new_axis(extent).extent for extent in shape]
    return stretched(use.context, array, "the result of broadcast_to", extents, use.place, "give a longer `shape`")


def factors(extent: Expr) -> list[Expr]:
    match extent, build.terms(extent):
        case Apply("mul", args), _:
            return [factor for arg in args for factor in factors(arg)]
        case _, (atoms, 0) if len(atoms) == 1 and extent not in atoms:
            ((atom, scale),) = atoms.items()
            return [build.const(scale), *factors(atom)]
    return [extent]


def cancelled(above: Sequence[Expr], below: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The two products, without the factors that they share."""
    top, bottom = ([factor for extent in side for factor in factors(extent)] for side in (above, below))
    for factor in list(top):
        if factor in bottom and not isinstance(factor, Const):
            top.remove(factor)
            bottom.remove(factor)
    scales = [build.product(f for f in side if isinstance(f, Const)).bounds[0] for side in (top, bottom)]
    first, second = (
        build.product(f for f in side if not isinstance(f, Const)) * (scale // (gcd(*scales) or 1))
        for side, scale in zip((top, bottom), scales, strict=True)
    )
    return first, second


def fits(extents: Sequence[Expr]) -> Expr:
    """That their product doesn't wrap."""
    volume = build.const(1, FLOAT64)
    for extent in extents:
        volume *= build.cast(extent, FLOAT64)
    return volume < 2.0**62


def quotient(use: Application, old: Sequence[Expr], given: Sequence[Expr]) -> Expr:
    above, below = cancelled(old, given)
    if not build.is_const(below, 1):
        is_whole = (below > 0) & build.equal(above % build.maximum(below, 1), 0) & fits(given)
        complaint = "reshape can't divide {} elements into parts of {}"
        use.need(is_whole, complaint, build.product(old), build.product(given))
    return above // build.maximum(below, 1)


def reshaped(use: Application, a: Array, axes: Sequence[Axis]) -> Array:
    old, new = a.shape, [axis.extent for axis in axes]
    runs = matched(old, new, is_rounded_down)
    # The totals are equal. So if no run of the result is longer than its source, none is shorter.
    if not all(is_rounded_down(old[was], new[now]) for was, now in runs):
        runs = matched(old, new, is_as_long)

    def source(index: list[Expr]) -> list[Expr]:
        return [part for was, now in runs for part in unflattened(flat_position(index[now], new[now]), old[was])]

    return use.addressable(a).reindexed(axes, source)


def matched(
    old: Sequence[Expr], new: Sequence[Expr], is_match: Callable[[Sequence[Expr], Sequence[Expr]], bool]
) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold as many elements, so that few subscripts need a division."""
    cuts = [(0, 0)]
    for i in range(1, len(old) + 1):
        ends = range(cuts[-1][1], len(new) + 1)
        cuts += [(i, j) for j in ends if is_match(old[cuts[-1][0] : i], new[cuts[-1][1] : j])][:1]
    cuts.append((len(old), len(new)))
    return [(slice(i, i_end), slice(j, j_end)) for (i, j), (i_end, j_end) in pairwise(cuts)]


def is_as_long(old: Sequence[Expr], new: Sequence[Expr]) -> bool:
    return cancelled(old, new) == (build.const(1),) * 2


def is_rounded_down(old: Sequence[Expr], new: Sequence[Expr]) -> bool:
    """As long, but for rounding: `(N // 2, 2)` and `(K, N // K)` are so to `(N,)`."""
    whole, part = cancelled(old, new)
    if isinstance(whole, Const):
        return whole is part
    is_quotient = any(part is build.product(pair) for n in factors(part) for pair in permutations((n, whole // n)))
    return is_quotient or (Facts().at_least(whole, part) and Facts().at_least(part, whole, -ROUNDING))


def flattened(use: Application, a: Array) -> Array:
    return a if a.rank == 1 else reshaped(use, a, [use.new_axis(build.product(a.shape))])


@builtin()
def concatenate(use: Application, arrays: Operands, axis: MaybeAxis = 0) -> Array:
    if axis is None:
        arrays, axis = tuple(flattened(use, array) for array in arrays), 0
    if not arrays or not all(array.rank for array in arrays):
        raise use.place.error("concatenate takes a list of arrays that have axes; write [x] for the scalar x")
    return concatenated(use, arrays, use.axis(axis, arrays[0].rank))


@builtin()
def stack(use: Application, arrays: Operands, axis: Constant = 0) -> Array:
    return stacked(use, arrays, use.axis(axis, arrays[0].rank + 1 if arrays else 1))


@builtin()
def flip(use: Application, m: Operand, axis: Axes = None) -> Array:
    flipped = use.axes(axis, m.rank)
    return m.reindexed(m.axes, lambda index: [m.shape[k] - 1 - i if k in flipped else i for k, i in enumerate(index)])


@builtin()
def roll(use: Application, a: Operand, shift: Integers, axis: Axes = None) -> Array:
    if axis is None:
        return reshaped(use, roll(use, flattened(use, a), shift, (0,)), a.axes)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise use.place.error(f"roll is given {len(shift)} shifts for {len(axis)} axes; give one, or one for each")
    shifts = [ZERO] * a.rank
    for k in range(max(len(shift), len(axis)) if shift and axis else 0):
        shifts[use.axis(axis[k % len(axis)], a.rank)] += shift[k % len(shift)]

    def source(index: list[Expr]) -> list[Expr]:
        moves = zip(index, shifts, a.shape, strict=True)
        return [i if by is ZERO else build.apply("wrap_index", i - by, n) for i, by, n in moves]

    return use.addressable(a).reindexed(a.axes, source)


def to_pairs(use: Application, given: Argument) -> list[Sequence[Argument]]:
    """`n`, `(before, after)`, or such a pair for each axis."""
    items = items_of(use, given)
    is_nested = any(isinstance(item, list | tuple) or (isinstance(item, Array) and item.rank) for item in items)
    pairs = [items_of(use, item) for item in items] if is_nested else [items]
    if any(len(pair) not in (1, 2) for pair in pairs):
        raise wrong(use, "one value, a pair (before, after), or such a pair for each axis")
    return [(pair[0], pair[-1]) for pair in pairs]


Pairs = Annotated[Sequence[Sequence[Argument]], to_pairs]
ZEROS = [(Array.literal(0), Array.literal(0))]


@builtin()
def pad(
    use: Application,
    array: Operand,
    pad_width: Pairs,
    mode: Annotated[str, one_of("constant", *FOLDS)] = "constant",
    *,
    constant_values: Pairs = ZEROS,
) -> Array:
    if any(len(pairs) not in (1, array.rank) for pairs in (pad_width, constant_values)):
        raise use.place.error(f"pad takes one pair (before, after), or one for each of the {array.rank} axes")
    array = use.settled(array)
    for axis in range(array.rank):
        widths = [to_size(use.called("A width in pad"), width) for width in pad_width[axis % len(pad_width)]]
        for width in widths:
            use.need(width >= 0, "a width in pad is {}, and can't be negative", width)
        fills = [use(array.dtype, to_array(use, fill)) for fill in constant_values[axis % len(constant_values)]]
        if any(fill.rank for fill in fills):
            raise use.place.error("Each of pad's constant_values must be a scalar")
        if widths != [ZERO, ZERO]:
            array = padded(use, use.addressable(array), axis, widths, mode, fills)
    return array


def padded(use: Application, a: Array, axis: int, widths: Sequence[Expr], mode: str, fills: Sequence[Array]) -> Array:
    (before, after), extent = widths, a.shape[axis]
    longer = use.new_axis(before + extent + after)
    if mode in FOLDS:
        use.need(
            (extent > 0) | build.equal(longer.extent, 0), f"pad can't repeat {a.axes[axis].origin}, which is empty"
        )

    def element(index: list[Expr]) -> Scalar:
        i = index[axis] - before
        index[axis] = build.apply(FOLDS[mode], i, extent) if mode in FOLDS else i
        if mode in FOLDS:
            return a.at(index)
        fill = use.scalar("where", Value.of(i < 0), *(fill.value for fill in fills))
        return use.scalar("where", Value.of(build.within(i, 0, extent)), a.at(index), fill)

    return Array.generate((*a.axes[:axis], longer, *a.axes[axis + 1 :]), element)


def masked(condition: Expr, element: Scalar) -> Scalar:
    return rewritten(element, lambda part: build.select(condition, part, 0))


def diagonal(use: Application, a: Array, offset: Expr) -> Array:
    """Of the last two axes."""
    row, column = build.maximum(-offset, 0), build.maximum(offset, 0)
    length = build.maximum(build.minimum(a.shape[-2] - row, a.shape[-1] - column), 0)
    axes = (*a.axes[:-2], use.made_axis(length))
    return a.reindexed(axes, lambda index: [*index[:-1], index[-1] + row, index[-1] + column])


@builtin()
def diag(use: Application, v: Operand, k: Size = ZERO) -> Array:
    use.need_rank(v, 1, 2)
    if v.rank == 2:
        return diagonal(use, v, k)
    side, v, row = use.new_axis(v.shape[0] + build.maximum(k, -k)), use.addressable(v), build.maximum(-k, 0)
    return Array.generate((side, side), lambda i: masked(build.equal(i[1] - i[0], k), v.at([i[0] - row])))


@builtin("tril", "triu")
def triangle(use: Application, m: Operand, k: Integer = ZERO) -> Array:
    use.need_rank(m, 1)
    axes = m.axes if m.rank > 1 else m.axes * 2

    def element(index: list[Expr]) -> Scalar:
        *_, i, j = index
        return masked(j <= i + k if use.name == "tril" else j >= i + k, m.value)

    return Array.generate(axes, element)
