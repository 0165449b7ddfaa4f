"""Convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradpipe.importing.arrays import scalar_of
from gradpipe.importing.extents import Extent, Shape, at_most, most, rounded_up
from gradpipe.importing.indexing import Index, at, generator, indexed, loops, variables, with_boundary
from gradpipe.importing.values import Value


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis. A `spacing` above 1 puts gaps between the elements of the operand."""

    length: Extent = 1
    stride: int = 1
    before: Extent = 0
    after: Extent = 0
    dilation: int = 1
    spacing: int = 1
    rounds_up: bool = False

    @property
    def span(self) -> Extent:
        return (self.length - 1) * self.dilation + 1

    def count(self, extent: Extent) -> Extent:
        """How many places it has. A last one that `rounds_up` overhangs, but doesn't start in the padding."""
        room = (extent - 1) * self.spacing + 1 + self.before + self.after - self.span
        if not self.rounds_up:
            count = (room + self.stride) // self.stride
            return most(count, 0) if isinstance(count, int) else count
        whole, started = rounded_up(room + self.stride, self.stride), rounded_up(extent + self.before, self.stride)
        return whole if at_most(self.after + self.stride, self.span) else -most(-whole, -started)

    def position(self, place: Extent, offset: Extent) -> Extent:
        return place * self.stride + offset * self.dilation - self.before

    def read(self, place: Extent, offset: Extent, extent: Extent | None = None) -> tuple[Extent, list[str]]:
        """The subscript, and the tests that an element is there. Without the extent, a boundary sees to the ends."""
        position = self.position(place, offset)
        tests = [f"{position} % {self.spacing} == 0"] if self.spacing > 1 else []
        position = position // self.spacing
        if extent is not None and self.overhangs:
            tests.append(f"0 <= {position} < {extent}")
        return position, tests

    @property
    def overhangs(self) -> bool:
        return self.rounds_up or not (at_most(self.before, 0) and at_most(self.after, 0))


def convolution(
    x: Value,
    kernel: Value,
    windows: Sequence[Window],
    groups: Extent = 1,
    bias: Value | None = None,
    layouts: Sequence[Sequence[int]] | None = None,
    batch_groups: Extent = 1,
) -> Value:
    """Each of `layouts` says where x, the kernel and the result have their batch, channel and spatial axes.

    Those of the kernel are its output and input channels.
    """
    x_axes, kernel_axes, result_axes = layouts or [range(x.rank)] * 3
    batch, _, *extents = (x.shape[axis] for axis in x_axes)
    outputs, channels = (kernel.shape[axis] for axis in kernel_axes[:2])
    source = with_boundary(x, "zero") if any(window.overhangs for window in windows) else x

    def element(index: Index) -> str:
        n, k, *places = (index[axis] for axis in result_axes)
        lengths = [channels, *(window.length for window in windows)]
        c, *offsets = inner = variables(x.builder, lengths, after=x.rank)
        reads = [window.read(*point) for window, *point in zip(windows, places, offsets, strict=True)]
        channel = c if groups == 1 else k // (outputs // groups) * channels + c
        n = n if batch_groups == 1 else k // (outputs // batch_groups) * (batch // batch_groups) + n
        pixel = at(source, laid_out(x_axes, [n, channel, *(position for position, _ in reads)]))
        over = loops(*(laid_out(x_axes[1:], each) for each in (inner, lengths)))
        term = f"{pixel} * {at(kernel, laid_out(kernel_axes, [k, *inner]))}"
        total = generator("sum", term, over, [test for _, tests in reads for test in tests])
        return f"{at(bias, [k])} + {total}" if bias and scalar_of(bias) != 0 else total

    shape = laid_out(result_axes, [batch // batch_groups, outputs, *map(Window.count, windows, extents)])
    return indexed(x.builder, x.dtype if x.is_float else "int64", shape, element)


def laid_out(axes: Sequence[int], items: Sequence[Extent]) -> list[Extent]:
    return [items[k] for k in sorted(range(len(axes)), key=axes.__getitem__)]


def pooled(name: str, x: Value, windows: Sequence[Window], empty: object = 0, shape: Shape = ()) -> Value:
    """A reduction of each window, which leaves out the padding. There is a `Window` for every axis."""

    def element(index: Index) -> str:
        read, over, tests = window_at(x, windows, index)
        return generator(name, at(x, read), over, tests, empty)

    return indexed(x.builder, x.dtype, shape or [*map(Window.count, windows, x.shape)], element)


def window_at(x: Value, windows: Sequence[Window], index: Index) -> tuple[Index, list[str], list[str]]:
    """The subscripts, loops and tests that run over one window."""
    lengths = [window.length for window in windows]
    offsets = variables(x.builder, lengths, after=x.rank)
    reads = [window.read(*point) for window, *point in zip(windows, index, offsets, x.shape, strict=True)]
    return [position for position, _ in reads], loops(offsets, lengths), [test for _, tests in reads for test in tests]


def first_positions(x: Value, extremes: Value, windows: Sequence[Window], strides: Sequence[Extent]) -> Value:
    """For each window, the flat position of the first element that equals its extreme."""

    def element(index: Index) -> str:
        read, over, tests = window_at(x, windows, index)
        flat = sum((i * stride for i, stride in zip(read, strides, strict=True)), 0)
        return generator("min", str(flat), over, [*tests, f"{at(x, read)} == {at(extremes, index)}"])

    return indexed(x.builder, "int64", extremes.shape, element)
