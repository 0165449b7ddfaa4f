"""Arrays laid end to end."""

from collections.abc import Sequence
from itertools import accumulate

from gradpipe.ir import build
from gradpipe.ir.expr import Expr
from gradpipe.language.applications import Application
from gradpipe.language.arrays import UNIT, Array, Axis, formal_index, shared_index
from gradpipe.language.deferred import Piece, Storage, domain_of
from gradpipe.language.scopes import counted
from gradpipe.language.values import Value, parts_as, shared_type, typed_parts

# So many parts are chosen between for each element, which lets them fuse with their readers. More are stored.
MOST_CHOSEN = 8


def with_new_axis(array: Array, axis: int) -> Array:
    return array.reindexed((*array.axes[:axis], UNIT, *array.axes[axis:]), lambda i: i[:axis] + i[axis + 1 :])


def stacked(use: Application, arrays: Sequence[Array], axis: int) -> Array:
    if not arrays:
        return Array((use.made_axis(build.const(0)),), Array.literal(0).value)
    need_one_rank(use, arrays)
    return concatenated(use, [with_new_axis(array, axis) for array in arrays], axis)


def need_one_rank(use: Application, arrays: Sequence[Array]) -> None:
    for position, array in enumerate(arrays):
        if array.rank != arrays[0].rank:
            raise use.place.error(
                f"In {use.name}, item 0 has {counted(arrays[0].rank, 'axis', 'axes')} but item {position} has "
                f"{array.rank}; they must have as many, and x[None] adds one"
            )


def concatenated(use: Application, arrays: Sequence[Array], axis: int) -> Array:
    need_one_rank(use, arrays)
    axes: list[Axis] = list(arrays[0].axes)
    for array in arrays[1:]:
        for other in sorted({*range(array.rank)} - {axis}):
            axes[other] = use.need_equal(axes[other], array.axes[other], f"they must be equal in {use.name}")
    starts = list(accumulate((array.shape[axis] for array in arrays), initial=build.const(0)))
    axes[axis] = use.new_axis(starts[-1])
    use.context.check_rank(f"The result of {use.name}", len(axes))
    index, count = shared_index(len(axes)), max(len(array.value.parts) for array in arrays)
    shape = tuple(each.extent for each in axes)

    def chosen(dtype: str, first: int, last: int) -> list[Expr]:
        if first == last:
            own = index[axis] - starts[first]
            moved = [*index[:axis], build.const(0) if arrays[first].axes[axis].is_unit else own, *index[axis + 1 :]]
            return parts_as(use.addressable(arrays[first]).at(moved), dtype, count)
        middle = (first + last + 1) // 2
        sides = zip(chosen(dtype, first, middle - 1), chosen(dtype, middle, last), strict=True)
        return [build.select(index[axis] < starts[middle], *pair) for pair in sides]

    def stored(dtype: str) -> list[Expr]:
        pieces = []
        for array, start in zip(arrays, starts, strict=False):
            own: list[Expr] = [*(formals := formal_index(len(axes)))]
            domain = list(domain_of(formals, (*shape[:axis], array.shape[axis], *shape[axis + 1 :])))
            if array.axes[axis].is_unit:
                own[axis] = build.const(0)
                del domain[axis]
            at = (*own[:axis], start + own[axis], *own[axis + 1 :])
            pieces.append([Piece(tuple(domain), at, part) for part in parts_as(array.at(own), dtype, count)])
        return [Storage("joined", shape, part).result.at(index) for part in zip(*pieces, strict=True)]

    dtype = shared_type(*(array.value for array in arrays))
    is_short = len(arrays) <= MOST_CHOSEN
    return Array(tuple(axes), typed_parts(dtype, lambda t: chosen(t, 0, len(arrays) - 1) if is_short else stored(t)))


def in_parts(use: Application, array: Array) -> Array:
    """Stored with its real and imaginary parts along a new first axis."""
    index, dtype = formal_index(array.rank), array.value.parts[0].dtype
    parts, domain = parts_as(array.at(index), dtype, 2), domain_of(index, array.shape)
    pieces = tuple(Piece(domain, (build.const(k), *index), part) for k, part in enumerate(parts))
    shape = (build.const(2), *array.shape)
    (result,) = use.once(("parts", array), lambda: [Storage("parts", shape, pieces).result])
    return Array.generate((Axis(shape[0]), *array.axes), lambda index: Value.of(result.at(index)))
