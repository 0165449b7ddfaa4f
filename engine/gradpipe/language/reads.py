"""One element of a tensor: its bounds checks, or its boundary."""

from collections.abc import Sequence

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL
from gradpipe.ir.expr import Expr
from gradpipe.language.context import Array
from gradpipe.language.tree import Place


def read(array: Array, index: Sequence[Expr], place: Place, title: str) -> Expr:
    """`title` names the stage that reads."""
    axes = list(zip(index, array.shape, strict=True))
    reader = f"{title} reads {array.name!r}"
    if array.boundary is None:
        remedy = "keep the subscript in range, or give the tensor a `boundary`"
        checked = [inside(i, n, axis, place, reader, remedy) for axis, (i, n) in enumerate(axes)]
        return once_defined(array, index, build.load(array.tensor, checked), place, reader)
    if array.boundary == "zero":
        element = once_defined(array, index, build.load(array.tensor, index), place, reader)
        return build.select(build.all_of(build.within(i, 0, n) for i, n in axes), element, 0)
    folded = [build.apply(f"{array.boundary}_index", i, n) for i, n in axes]
    element = once_defined(array, folded, build.load(array.tensor, folded), place, reader)
    for axis, (i, n) in enumerate(axes):
        message = f"{reader} at index {{}} of axis {axis}, which is empty; only the boundary `zero` helps there"
        element = build.require(n > 0, element, place.fault("out_of_bounds", message), [i])
    return element


def inside(index: Expr, extent: Expr, axis: int, place: Place, access: str, remedy: str) -> Expr:
    fault = place.fault("out_of_bounds", f"{access} at index {{}} of axis {axis}, whose length is {{}}; {remedy}")
    return build.require(build.within(index, 0, extent), index, fault, [index, extent])


def once_defined(array: Array, index: Sequence[Expr], element: Expr, place: Place, reader: str) -> Expr:
    """A scan may read only the elements that come before the one it is defining."""
    if not array.order:
        return element
    earlier: Expr = build.const(False, BOOL)
    for i, loop in reversed(list(zip(index, array.order, strict=True))):
        earlier = (i > loop.var if loop.reverse else i < loop.var) | (build.equal(i, loop.var) & earlier)
    blanks = ", ".join(["{}"] * len(index))
    message = (
        f"{reader} at [{blanks}] for the element [{blanks}], before it is defined; "
        "a scan reads only earlier elements, and `reverse` changes their order"
    )
    details = [*index, *(loop.var for loop in array.order)]
    return build.require(earlier, element, place.fault("out_of_bounds", message), details)
