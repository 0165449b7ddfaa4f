"""Fourier transforms: lengths, axes and scaling, around the library's calls."""

from collections.abc import Sequence
from typing import Annotated

from gradpipe.ir import build
from gradpipe.ir.calls import Callee
from gradpipe.ir.expr import Expr
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array
from gradpipe.language.builtins.arguments import Axes, Constant, MaybeSize, MaybeSizes, Operand, one_of, or_none
from gradpipe.language.builtins.calling import called
from gradpipe.language.builtins.shaping import masked
from gradpipe.language.builtins.table import builtin
from gradpipe.language.joining import in_parts
from gradpipe.library.fourier import FFT, IRFFT, MOST_AXES, RFFT

Norm = Annotated[str | None, or_none(one_of("backward", "ortho", "forward"))]


def resized(use: Application, a: Array, axis: int, length: Expr | None) -> Array:
    """Cut, or padded with zeros."""
    extent = a.shape[axis]
    length = extent if length is None else length
    use.need(length > 0, f"{use.name} has the length {{}}, and needs at least one point", length)
    if length is extent:
        return a
    axes, a = (*a.axes[:axis], use.new_axis(length), *a.axes[axis + 1 :]), use.addressable(a)
    return Array.generate(axes, lambda index: masked(index[axis] < extent, a.value))


def transformed(use: Application, callee: Callee, a: Array, axes: Sequence[int], length: Expr | None = None) -> Array:
    """`length` is that of a real result."""
    order = [*(k for k in range(a.rank) if k not in axes), *axes]
    a = a.permuted(order)
    shape = None if length is None else (*a.shape[:-1], length)
    (result,) = called(use, callee, a if callee is RFFT else in_parts(use, a), shape=shape)
    if length is None:
        result = use("complex", result.row(build.const(0)), result.row(build.const(1)))
    return result.permuted([order.index(k) for k in range(a.rank)])


def scaled(use: Application, a: Array, count: Expr, norm: str | None) -> Array:
    points = Array.scalar(count)
    if norm == "ortho":
        return use("*", a, use("/", Array.literal(1), use("sqrt", points)))
    is_divided = (norm == "forward") != use.name.startswith("i")
    return use("*", a, use("/", Array.literal(1), points)) if is_divided else a


@builtin("fftn", "ifftn", makes_floats=True)
def fftn(use: Application, a: Operand, s: MaybeSizes = None, axes: Axes = None, norm: Norm = None) -> Array:
    chosen = use.axes(range(-len(s), 0) if axes is None and s is not None else axes, a.rank)
    if s is not None and len(s) != len(chosen):
        raise use.place.error(f"{use.name} is given {len(s)} lengths for {len(chosen)} axes; give one for each")
    a = use.floating(a)
    for axis, length in zip(chosen, s or [None] * len(chosen), strict=True):
        a = resized(use, a, axis, None if length is None or build.is_const(length, -1) else length)
    for first in range(0, len(chosen), MOST_AXES):
        group = sorted(chosen)[first : first + MOST_AXES]
        a = transformed(use, FFT[len(group), use.name.startswith("i")], a, group)
    return scaled(use, a, build.product(a.shape[axis] for axis in chosen), norm)


@builtin("fft2", "ifft2", makes_floats=True)
def fft2(use: Application, a: Operand, s: MaybeSizes = None, axes: Axes = (-2, -1), norm: Norm = None) -> Array:
    return fftn(use, a, s, axes, norm)


@builtin("fft", "ifft", makes_floats=True)
def fft(use: Application, a: Operand, n: MaybeSize = None, axis: Constant = -1, norm: Norm = None) -> Array:
    axis = use.axis(axis, a.rank)
    return fftn(use, resized(use, a, axis, n), None, (axis,), norm)


@builtin(makes_floats=True)
def rfft(use: Application, a: Operand, n: MaybeSize = None, axis: Constant = -1, norm: Norm = None) -> Array:
    use.real(a.value)
    axis = use.axis(axis, a.rank)
    a = resized(use, use.floating(a), axis, n)
    return scaled(use, transformed(use, RFFT, a, [axis]), a.shape[axis], norm)


@builtin(makes_floats=True)
def irfft(use: Application, a: Operand, n: MaybeSize = None, axis: Constant = -1, norm: Norm = None) -> Array:
    axis = use.axis(axis, a.rank)
    length = 2 * a.shape[axis] - 2 if n is None else n
    use.need(length > 0, "irfft has the length {}, and needs at least one point", length)
    a = resized(use, use.floating(a), axis, length // 2 + 1)
    return scaled(use, transformed(use, IRFFT, a, [axis], use.new_axis(length).extent), length, norm)
