"""Subscripts, as in NumPy: integers, arrays of them, slices and new axes. With bounds checks, or a boundary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Const, Expr
from gradpipe.language.applications import Application
from gradpipe.language.arrays import UNIT, Array, Axis, Index
from gradpipe.language.context import Binding
from gradpipe.language.shapes import unchecked
from gradpipe.language.tree import Place
from gradpipe.language.values import Scalar, rewritten

REMEDY = "keep the subscript in range, or give the tensor a `boundary`"


@dataclass(frozen=True)
class Window:
    """The part of an axis that a slice takes. Unless it `is_inside` the axis, each read is checked."""

    axis: Axis
    start: Expr
    step: Expr
    is_inside: bool = True

    @staticmethod
    def over(axis: Axis) -> "Window":
        return Window(axis, build.const(0), build.const(1))


# An array of integers, a window, or None for a new axis.
Subscript = Array | Window | None


def window(use: Application, axis: Axis, bounds: Sequence[Expr | None], has_boundary: bool) -> Window:
    """The slice `start:stop:step`."""
    first, last, stride = bounds
    step, extent = build.const(1) if stride is None else stride, axis.extent
    start = build.select(step > 0, 0, extent - 1) if first is None else first
    stop = build.select(step > 0, extent, -1) if last is None else last
    length = use.made_axis(range_length(use, start, stop, step)).extent
    is_fixed = use.context.unit.is_fixed(start) and use.context.unit.is_fixed(stop)
    if is_fixed and not has_boundary:
        complaint = (
            f"a slice of {axis.origin}, whose length is {{}}, has the bound {{}}; "
            "bounds are not clipped, and only a negative literal counts from the end"
        )
        for bound, most in ((first, build.select(step > 0, extent, extent - 1)), (last, extent)):
            if bound is not None:
                use.need((bound >= 0) & (bound <= most), complaint, extent, bound, code="out_of_bounds")
        start, length = unchecked(start), use.made_axis(length).extent
    if length is not extent:
        axis = Axis(
            use.new_axis(length).extent if has_boundary or not is_fixed else length, f"a slice of {axis.origin}"
        )
    is_inside = (first is None and last is None) or (is_fixed and not has_boundary)
    return Window(replace(axis, place=use.place), start, unchecked(step), is_inside)


def range_length(use: Application, start: Expr, stop: Expr, step: Expr) -> Expr:
    span = unchecked(stop) - unchecked(start)
    if not (use.context.unit.is_fixed(span) and use.context.unit.is_fixed(step)):
        raise use.place.error(
            f"The length of {use.name} must be a size expression that no loop changes, as in x[t : t + 4]; "
            "for a length that varies, use a generator, as in sum(x[k] for k in range(t))"
        )
    use.need(~build.equal(step, 0), f"the step of {use.name} is zero", code="arithmetic_error")
    step = unchecked(step)
    return build.maximum((build.select(step > 0, span, -span) - 1) // build.apply("abs", step) + 1, 0)


def subscripted(use: Application, name: str, source: Binding, subscripts: Sequence[Subscript], apart: bool) -> Array:
    """There is a subscript for each axis.

    The axes of the arrays among them stand where the first of those does, or in front if they are written `apart`.
    """
    arrays = [subscript for subscript in subscripts if isinstance(subscript, Array)]
    gathered = use.broadcast(*arrays)
    before = 0 if apart or not arrays else [isinstance(s, Array) for s in subscripts].index(True)
    others = [UNIT if s is None else s.axis for s in subscripts if not isinstance(s, Array)]
    axes = (*others[:before], *gathered, *others[before:])
    use.context.check_rank("This subscripted array", len(axes))
    is_fixed = all(s.is_inside if isinstance(s, Window) else s is None or is_constant(s) for s in subscripts)
    if not is_fixed:
        source = replace(source, array=use.addressable(source.array))

    def element(index: list[Expr]) -> Scalar:
        shared, own = index[before : before + len(gathered)], iter(index[:before] + index[before + len(gathered) :])
        positions = []
        for subscript in subscripts:
            if isinstance(subscript, Array):
                positions.append((Array(gathered, subscript.stretchable).at(shared).parts[0].to(INT), False))
            elif subscript:
                positions.append((subscript.start + subscript.step * next(own), subscript.is_inside))
            else:
                next(own)
        return read(source, positions, use.place, f"{use.stage} reads {name}")

    return Array.generate(axes, element)


def is_constant(array: Array) -> bool:
    return not array.rank and isinstance(array.expr, Const)


def read(source: Binding, positions: Sequence[tuple[Expr, bool]], place: Place, reader: str) -> Scalar:
    """One element. Each position says whether it is known to be inside its axis."""
    array, index = source.array, [position for position, _ in positions]
    doubtful = [(axis, i, array.shape[axis]) for axis, (i, is_inside) in enumerate(positions) if not is_inside]
    guards: list[Callable[[Expr], Expr]] = []
    moved = list(index)
    if source.boundary is None:
        for axis, i, n in doubtful:
            is_negative = isinstance(i, Const) and i.value < 0
            remedy = "a subscript doesn't count from the end, so write N - 1 for -1" if is_negative else REMEDY
            moved[axis] = inside(i, n, axis, place, reader, remedy)
            guards.append(partial(still_checked, array, axis, moved[axis]))
    elif source.boundary == "zero":
        is_within = build.all_of(build.within(i, 0, n) for _, i, n in doubtful)
        guards.append(lambda element: build.select(is_within, element, 0))
    else:
        for axis, i, n in doubtful:
            index[axis] = moved[axis] = build.apply(f"{source.boundary}_index", i, n)
            message = f"{reader} at index {{}} of axis {axis}, which is empty; only the boundary `zero` helps there"
            guards.append(partial(build.require, n > 0, fault=place.fault("out_of_bounds", message), details=[i]))
    value = rewritten(array.at(moved), partial(once_defined, source, index, place, reader))
    for guard in guards:
        value = rewritten(value, guard)
    return value


def still_checked(array: Array, axis: int, subscript: Expr, element: Expr) -> Expr:
    """An element that doesn't depend on its subscript, as in ones(N)[k], still needs it to be in range."""
    return element if array.varies_along(axis) or not subscript.may_fault else build.after(subscript, element)


def inside(index: Expr, extent: Expr, axis: int, place: Place, access: str, remedy: str) -> Expr:
    fault = place.fault("out_of_bounds", f"{access} at index {{}} of axis {axis}, whose length is {{}}; {remedy}")
    return build.require(build.within(index, 0, extent), index, fault, [index, extent])


def once_defined(source: Binding, index: Index, place: Place, reader: str, element: Expr) -> Expr:
    """A scan may read only the elements that come before the one it is defining."""
    if not source.order:
        return element
    earlier: Expr = build.const(False, BOOL)
    for i, loop in reversed(list(zip(index, source.order, strict=True))):
        earlier = (i > loop.var if loop.reverse else i < loop.var) | (build.equal(i, loop.var) & earlier)
    blanks = ", ".join(["{}"] * len(index))
    message = (
        f"{reader} at [{blanks}] for the element [{blanks}], before it is defined; "
        "a scan reads only earlier elements, and `reverse` changes their order"
    )
    details = [*index, *(loop.var for loop in source.order)]
    return build.require(earlier, element, place.fault("out_of_bounds", message), details)
