"""The state of one LLVM function while it is being written."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from gradpipe.cpu import ir
from gradpipe.cpu.frame import HostCall, Layout, Word
from gradpipe.cpu.host import Processor
from gradpipe.cpu.instructions import Builder, lanes_of
from gradpipe.cpu.ir import I64, POINTER, listed
from gradpipe.ir.dtypes import INT, convert
from gradpipe.ir.expr import Expr, Fault, Tensor, Var


@dataclass(frozen=True)
class Value:
    """A value in every lane. Lane `k` holds `base + k * stride`; with no stride, `base` is a vector."""

    base: ir.Value
    stride: int | None = 0

    @staticmethod
    def of(value: ir.Value) -> "Value":
        return Value(value, None if lanes_of(value) else 0)


@dataclass(frozen=True)
class Buffer:
    """Where a tensor is. If it `is_indirect`, `address` is a cell that holds the address, which may change.

    A local of a vector loop has each element once for each of its `lanes`, side by side. `mask` is then the lanes
    that were active where it was declared: a store under that same mask needn't keep the others.
    """

    address: ir.Value
    strides: tuple[int | ir.Value, ...]
    is_indirect: bool = False
    lanes: int = 0
    mask: ir.Value | None = None
    slot: int | None = None


@dataclass(frozen=True)
class Outline:
    """A function that statements of one form share, and how many of a thread's slots it takes."""

    function: ir.Function
    own_slots: int


@dataclass
class Unit:
    """What the functions of one module share. In a `careful` one, 0 times inf is 0 in the chain rule."""

    module: ir.Module
    processor: Processor
    layout: Layout
    careful: bool
    sizes: dict[Var, int]  # their words in the frame
    carried: frozenset[Tensor]
    final: frozenset[Tensor]  # the outputs that only one statement touches
    common: frozenset[str]  # the costly operators that the program has many times
    outlines: dict[Hashable, Outline] = field(default_factory=dict)  # by their form
    kernels: dict[str, ir.Function] = field(default_factory=dict)  # by their code
    numbers: Iterator[int] = field(default_factory=count)  # for their names
    faults: dict[Fault, int] = field(default_factory=dict)
    calls: list[HostCall] = field(default_factory=list)
    shared_slots: int = 0
    thread_slots: int = 0

    def internal(self, name: str, *parameters: ir.Type) -> ir.Function:
        return ir.Function(self.module, name, ir.VOID, parameters, "noinline", "nounwind", internal=True)


class Function:
    """`thread` is the thread's number, in a function that runs on several."""

    def __init__(self, unit: Unit, function: ir.Function, frame: ir.Value, thread: ir.Value | None = None) -> None:
        self.unit, self.frame, self.thread = unit, frame, thread
        self.b = Builder(function, unit.processor.features)
        self.variables: dict[Var, Value] = {}
        self.buffers: dict[Tensor, Buffer] = {}
        self.unplaced: set[Tensor] = set()  # bound, but without memory until their shapes are known
        self.misalignment: dict[Tensor, ir.Value] = {}  # the address bits that keep a store from going past the cache
        self.stack_bytes = 0
        self.own_slots = 0
        self.records: ir.Value | None = None  # of its slots
        self.may_have_failed = False  # to get memory, since the last test
        self.free_slots: defaultdict[object, list[int]] = defaultdict(list)

        # Inside a vector loop: its width, the active lanes (None for all), and its running reductions.
        self.lanes = 0
        self.vector_depth = 0
        self.leading: set[Expr] = set()  # elements that are still to be prefetched
        self.mask: ir.Value | None = None
        self.partials: dict[Tensor, tuple[ir.Value, str]] = {}
        self.lane_totals: dict[tuple[Tensor, int], ir.Value] = {}  # of the vector loops within a scalar one

        self.due: set[Expr] = set()  # loads that the current block is sure to make, and that may be made early
        self.known: dict[Expr, Value] = {}
        self.history: list[Expr] = []
        self.readers: defaultdict[Tensor, list[Expr]] = defaultdict(list)

    def variable(self, var: Var) -> Value:
        if var not in self.variables:
            address = self.b.setup.element(self.frame, I64, self.unit.sizes[var])
            self.variables[var] = Value(self.b.setup.load(address, typ=I64))
        return self.variables[var]

    def remember(self, node: Expr, value: Value) -> None:
        self.known[node] = value
        self.history.append(node)
        for tensor in node.tensors:
            self.readers[tensor].append(node)

    def forget(self, tensors: Iterable[Tensor]) -> None:
        """Drop the values that were computed from tensors which now change."""
        for tensor in tensors:
            for node in self.readers.pop(tensor, ()):
                self.known.pop(node, None)

    @contextmanager
    def scope(self, mask: ir.Value | None = None) -> Iterator[None]:
        """A branch, or a stretch under a narrower mask: what is computed in it is not known after it."""
        mark, outer = len(self.history), self.mask
        self.mask = mask or outer
        yield
        self.mask = outer
        while len(self.history) > mark:
            self.known.pop(self.history.pop(), None)

    def varies(self, node: Expr) -> bool:
        """Whether lanes may differ in it."""
        return bool(self.lanes) and (
            any(self.variables[var].stride != 0 for var in node.free if var in self.variables)
            or any(self.buffers[tensor].lanes for tensor in node.tensors)
        )

    def vector(self, value: Value) -> ir.Value:
        if value.stride is None:
            return value.base
        spread = self.b.splat(value.base, self.lanes)
        return self.b.outermost(ir.Builder.add, spread, self.steps(value.stride)) if value.stride else spread

    def steps(self, stride: int) -> ir.Value:
        return listed(I64, [int(convert(lane * stride, INT)) for lane in range(self.lanes)])

    def address(self, buffer: Buffer) -> ir.Value:
        return self.b.load(buffer.address, typ=POINTER) if buffer.is_indirect else buffer.address

    def alike(self, *values: Value) -> list[ir.Value]:
        """All as scalars if they can be, else all as vectors."""
        return [self.vector(value) if any(v.stride != 0 for v in values) else value.base for value in values]

    def narrowed(self, condition: ir.Value) -> ir.Value:
        """The active lanes in which a vector of conditions holds."""
        if self.mask is None:
            return condition
        return self.b.select(self.mask, condition, condition.type(0))

    def leave_if_failed(self) -> None:
        self.may_have_failed = False
        failed = self.b.icmp_signed("!=", self.b.word(self.frame, Word.FAULT), I64(0))
        with self.b.if_then(failed, likely=False):
            self.b.ret_void()
