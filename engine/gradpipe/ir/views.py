"""Views: an access may see its tensor reshaped, with neighbouring axes as one.

In an index, `JOINED` stands for an axis that is merged into the next. So for `x: [N, 3]`, `x[JOINED, u]` is element `u`
of `x.reshape(3 * N)`. Tensors are row-major, and so a target finds the address by taking `JOINED` as 0.
"""

from collections.abc import Sequence

from gradpipe.ir import build
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Apply, Expr

JOINED = Expr(INT, bounds=(0, 0))


def joined_axes(index: tuple[Expr, ...]) -> frozenset[int]:
    """The axes that an access doesn't subscript one by one."""
    return frozenset(axis + k for axis, part in enumerate(index) if part is JOINED for k in (0, 1))


def viewed(index: tuple[Expr, ...], shape: tuple[Expr, ...]) -> list[tuple[Expr, Expr]]:
    """Each subscript of the view, with the extent that it stays below."""
    axes: list[tuple[Expr, Expr]] = []
    for axis, (part, extent) in enumerate(zip(index, shape, strict=True)):
        is_merged = axis > 0 and index[axis - 1] is JOINED
        axes.append((part, build.maximum(axes.pop()[1], 0) * extent if is_merged else extent))
    return axes


def is_inside(index: tuple[Expr, ...], shape: tuple[Expr, ...]) -> Expr:
    return build.all_of(build.within(part, 0, extent) for part, extent in viewed(index, shape))


def flat_position(index: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    position: Expr = build.const(0)
    for subscript, extent in zip(index, shape, strict=True):
        position = position * extent + subscript
    return position


def unflattened(position: Expr, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    quotients = (position // build.maximum(build.product(shape[axis + 1 :]), 1) for axis in range(len(shape)))
    return tuple(part % build.maximum(shape[axis], 1) if axis else part for axis, part in enumerate(quotients))


def rejoined(index: tuple[Expr, ...], shape: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """x[u // n, u % n]  ->  x[JOINED, u]"""
    for last, part in enumerate(index):
        if isinstance(part, Apply) and part.op == "mod":
            for first in range(last):
                divided = unflattened(part.args[0], shape[first : last + 1])
                if all(map(is_same_part, index[first : last + 1], divided)):
                    index = (*index[:first], *[JOINED] * (last - first), part.args[0], *index[last + 1 :])
    return index


def is_same_part(given: Expr, wanted: Expr) -> bool:
    """Where the sizes are known to be positive, a divisor has lost its `max(n, 1)`."""
    match given, wanted:
        case Apply("floordiv" | "mod" as op, (x, n)), Apply(other, (y, m)) if op == other:
            return is_same_part(x, y) and m in (n, build.maximum(n, 1))
    return given is wanted
