"""A vector loop: whole vectors over its interior, and masked ones for what is before and after that."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from gradpipe.cpu import ir, memory, streams
from gradpipe.cpu.arithmetic import combine
from gradpipe.cpu.function import Function, Value
from gradpipe.cpu.instructions import value_type
from gradpipe.cpu.ir import I64, shaped
from gradpipe.cpu.schedule.interior import Interior, interior
from gradpipe.cpu.values import harmless_in, hoist, lanes_against, load_squares, value
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import literal_trips
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, identity
from gradpipe.ir.expr import Tensor
from gradpipe.ir.statements import Block, For, Loop, stores, walk, writes

SUM_BLOCK = 128  # vectors that are summed, in their own type, before their total joins a float64 sum

Cells = dict[Tensor, ir.Value]  # each lane's running total of a scalar


class VectorLoop:
    def __init__(self, f: Function, loop: For, write: Callable[[Block, Iterable[Tensor]], None]) -> None:
        self.f, self.b, self.loop, self.write = f, f.b, loop, write
        self.sums = scalar_reductions(loop)
        self.wide = loop.lanes * max(loop.vectors, 1)

    def emit(self) -> None:
        f, b, loop = self.f, self.b, self.loop
        start, stop = value(f, loop.start).base, value(f, loop.stop).base
        with b.if_then(b.icmp_signed("<", start, stop)), f.scope(), ExitStack() as blocks:
            hoist(f, loop)
            is_blocked = any(op == "add" and tensor.dtype == FLOAT64 for tensor, (op, _) in self.sums.items())
            if is_blocked and loop.stop.bounds[1] - loop.start.bounds[0] > SUM_BLOCK * self.wide:
                start = blocks.enter_context(b.repeat(start, stop, SUM_BLOCK * self.wide))
                stop = b.intrinsic("smin", stop, b.intrinsic("sadd.sat", start, I64(SUM_BLOCK * self.wide)))
            outer = {t: cell for t in self.sums if (cell := f.lane_totals.get((t, loop.lanes)))}
            totals = self.cells(loop.lanes) | {t: cell for t, cell in outer.items() if self.sums[t][1] == t.dtype}
            self.run(start, stop, totals)
            for tensor, (op, dtype) in self.sums.items():
                total = self.total(totals, tensor, loop.lanes)
                if tensor not in outer:
                    memory.add_up(f, memory.locate(f, f.buffers[tensor], tensor.dtype, ()), op, total, dtype)
                elif dtype != tensor.dtype:
                    type = shaped(value_type(tensor.dtype), loop.lanes)
                    before = b.load(outer[tensor], typ=type)
                    b.store(combine(b, op, tensor.dtype, before, b.fpext(total, type)), outer[tensor])
        f.forget(loop.writes)

    def run(self, start: ir.Value, stop: ir.Value, totals: Cells) -> None:
        f, b, loop = self.f, self.b, self.loop
        if not loop.vectors:
            self.sweep(loop.body, start, stop, loop.lanes, totals, masked=True)
            return
        is_invariant, is_harmless = changes(loop).spare, harmless_in(f)
        inside = interior(loop, lambda node: is_invariant(node) and is_harmless(node))
        is_edged = inside.start is not loop.start or inside.stop is not loop.stop
        trips = literal_trips(loop)
        if trips and trips % self.wide <= loop.lanes and inside.body is loop.body:
            last = b.sub(stop, I64(trips % self.wide))  # a load can't take its value from a masked store in flight
            self.whole_vectors(loop.body, start, last, totals)
            self.whole_vectors(loop.body, last, stop, totals, trips % self.wide)
            return
        if trips and trips % self.wide == 0:
            if is_edged:
                self.whole_vectors(loop.body, start, stop, totals)
                return
            with b.if_else(value(f, inside.is_usual).base, likely=True) as sides:
                for side, body in zip(sides, (inside.body, loop.body), strict=True):
                    with side:
                        self.whole_vectors(body, start, stop, totals)
            return
        first, last = self.ends(inside, start, stop)
        if inside.start is loop.start:
            self.whole_vectors(inside.body, first, last, totals)
            self.sweep(loop.body, last, stop, loop.lanes, totals, masked=True)
            return
        # One copy of the masked body serves both ends.
        with b.repeat(I64(0), I64(2), 1) as turn:
            is_head = b.icmp_signed("==", turn, I64(0))
            ends = b.select(is_head, start, last), b.select(is_head, first, stop)
            self.sweep(loop.body, *ends, loop.lanes, totals, masked=True)
            self.whole_vectors(inside.body, first, b.select(is_head, last, first), totals)

    def ends(self, inside: Interior, start: ir.Value, stop: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The whole vectors within the interior. They stay in step with the loop's start, and so with its alignment."""
        f, b, loop = self.f, self.b, self.loop
        first, end = start, stop
        if inside.start is not loop.start:
            earliest = b.intrinsic("smax", b.intrinsic("smin", value(f, inside.start).base, stop), start)
            head = b.udiv(b.add(b.sub(earliest, start), I64(loop.lanes - 1)), I64(loop.lanes))
            first = b.intrinsic("smin", b.add(start, b.mul(head, I64(loop.lanes))), stop)
        if inside.stop is not loop.stop:
            end = b.intrinsic("smax", b.intrinsic("smin", value(f, inside.stop).base, stop), first)
        end = b.select(value(f, inside.is_usual).base, end, first)
        return first, b.sub(end, b.urem(b.sub(end, first), I64(self.wide)))

    def whole_vectors(
        self, body: Block, start: ir.Value, stop: ir.Value, totals: Cells, width: int | None = None
    ) -> None:
        b, lanes, width = self.b, self.loop.lanes, self.wide if width is None else width
        if not width:
            return
        own = totals if width == lanes else self.cells(width)
        self.sweep(body, start, stop, width, own, masked=False)
        for tensor, (op, dtype) in self.sums.items() if own is not totals else ():
            total = b.fold(self.total(own, tensor, width), lambda x, y: combine(b, op, dtype, x, y), lanes)  # noqa: B023
            if width < lanes:
                total = b.pick(total, [min(k, width) for k in range(lanes)], total.type(identity(op, dtype)))
            b.store(combine(b, op, dtype, self.total(totals, tensor, lanes), total), totals[tensor])

    def sweep(self, body: Block, start: ir.Value, stop: ir.Value, lanes: int, totals: Cells, masked: bool) -> None:
        f, b = self.f, self.b
        is_single = (literal_trips(self.loop) or lanes + 1) <= lanes
        steps = nullcontext(start) if is_single else b.repeat(start, stop, lanes)
        with b.if_then(b.icmp_signed("<", start, stop)), steps as first:
            f.vector_depth, f.leading = b.depth, streams.leading(body)
            f.lanes, f.partials = lanes, {tensor: (cell, self.sums[tensor][1]) for tensor, cell in totals.items()}
            f.variables[self.loop.var] = Value(first, 1)
            with f.scope(lanes_against(f, "<", b.sub(stop, first)) if masked else None):
                load_squares(f, body)
                self.write(body, self.loop.locals)
        f.lanes, f.partials = 0, {}

    def cells(self, lanes: int) -> Cells:
        cells = {}
        for tensor, (op, dtype) in self.sums.items():
            type = shaped(value_type(dtype), lanes)
            cells[tensor] = self.b.variable(type)
            self.b.store(type(identity(op, dtype)), cells[tensor])
        return cells

    def total(self, cells: Cells, tensor: Tensor, lanes: int) -> ir.Value:
        return self.b.load(cells[tensor], typ=shaped(value_type(self.sums[tensor][1]), lanes))


@contextmanager
def lanes_kept_apart(f: Function, outer: For | Loop) -> Iterator[None]:
    """What the vector loops inside a scalar loop sum into one scalar stays a vector until that loop ends."""
    b, kept = f.b, {}
    summed = frozenset() if f.lanes or f.thread is None else outer.writes - outer.reads
    inner = [s for s in walk(outer.body) if isinstance(s, For) and s.lanes > 1] if summed else []
    for loop in inner:
        for tensor, (op, _) in scalar_reductions(loop).items():
            is_new = tensor in summed and (tensor, loop.lanes) not in f.lane_totals
            if is_new and all(store.combine == op for store in stores(outer.body) if store.tensor is tensor):
                type = shaped(value_type(tensor.dtype), loop.lanes)
                f.lane_totals[tensor, loop.lanes] = b.variable(type)
                b.store(type(identity(op, tensor.dtype)), f.lane_totals[tensor, loop.lanes])
                kept[tensor, loop.lanes] = op, type
    yield
    for (tensor, lanes), (op, type) in kept.items():
        total = b.load(f.lane_totals.pop((tensor, lanes)), typ=type)
        memory.add_up(f, memory.locate(f, f.buffers[tensor], tensor.dtype, ()), op, total, tensor.dtype)


def scalar_reductions(loop: For) -> dict[Tensor, tuple[str, str]]:
    """The outer scalars that a vector loop combines into: the operator, and the type of each lane's total."""
    found: dict[Tensor, tuple[str, str]] = {}
    repeated = writes(inner for inner in walk(loop.body) if isinstance(inner, For | Loop))
    for store in stores(loop.body):
        if store.combine and not store.index and store.tensor in loop.writes:
            is_short = store.tensor not in repeated and found.get(store.tensor, ("", FLOAT32))[1] == FLOAT32
            narrow = is_short and store.value.dtype == FLOAT32
            found[store.tensor] = store.combine, FLOAT32 if narrow else store.tensor.dtype
    return found
