"""Statements as LLVM code. In a vector loop, branches become masks and inner loops run until every lane is done."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from gradpipe.cpu import ir, memory, storage, streams
from gradpipe.cpu.arithmetic import combine
from gradpipe.cpu.calls import call_host
from gradpipe.cpu.function import Function, Value
from gradpipe.cpu.instructions import lanes_of, value_type
from gradpipe.cpu.ir import BIT, DOUBLE, I64, shaped
from gradpipe.cpu.transposes import Row, can_turn, store_columns, with_rows
from gradpipe.cpu.values import at_element, check, due_loads, hoist, multiply_add, value
from gradpipe.cpu.vector_loops import VectorLoop, lanes_kept_apart
from gradpipe.ir import build
from gradpipe.ir.analysis.scopes import is_sized_by
from gradpipe.ir.dtypes import FLOATS, INT, identity
from gradpipe.ir.expr import Apply, Tensor, ordered
from gradpipe.ir.statements import Block, Call, Carry, Check, For, If, Loop, Statement, Store, copy, under_conditions


@dataclass(frozen=True)
class Writer:
    """`outline` may take a statement away to a function of its own, and says whether it did."""

    f: Function
    outline: Callable[[Statement], bool] = lambda statement: False

    def block(
        self,
        block: Block,
        owned: Iterable[Tensor] = (),
        kept: frozenset[Tensor] = frozenset(),
        before: Callable[[Statement], None] = lambda statement: None,
    ) -> None:
        """Each owned tensor lives from its first use to its last, or on if it is `kept`."""
        f, owned = self.f, set(owned)
        outer, f.due = f.due, due_loads(block)
        block = with_rows(block) if f.lanes else block
        touched = [ordered((statement.reads | statement.writes) & owned) for statement in block]
        last_use = {tensor: position for position, tensors in enumerate(touched) for tensor in tensors}
        spares: dict[Tensor, list[Tensor]] = {}
        for position, statement in enumerate(block):
            before(statement)
            new = sorted((t for t in touched[position] if t not in f.buffers), key=lambda tensor: bool(tensor.shape))
            storage.allocate(f, *(tensor for tensor in new if not is_sized_by(statement, tensor)))
            for tensor in (tensor for tensor in new if is_sized_by(statement, tensor)):
                storage.declare(f, tensor)
            for tensor in ordered(f.unplaced & statement.writes):
                if not is_sized_by(statement, tensor):
                    storage.place(f, tensor)
            # A state trades buffers with its next value, so that one's buffer lives as long.
            for loop in (s for s in under_conditions([statement]) if isinstance(s, Loop)):
                for carry in loop.carries:
                    if carry.state in owned:
                        storage.allocate(f, carry.next)
                        spares.setdefault(carry.state, []).append(carry.next)
            if f.may_have_failed:
                f.leave_if_failed()
            self.statement(statement)
            for tensor in touched[position]:
                if last_use[tensor] == position and tensor not in kept:
                    for done in (tensor, *spares.get(tensor, ())):
                        storage.release(f, done)
        f.due = outer

    def statement(self, statement: Statement) -> None:
        f = self.f
        if self.outline(statement):
            f.forget(statement.writes)
            return
        match statement:
            case Store(combine=None):
                self.assign(statement)
            case Store():
                self.accumulate(statement)
            case Row(row):
                self.store_row(row)
            case Check(ok, fault, details):
                check(f, ok, fault, details)
            case Call():
                call_host(f, statement)
            case If(condition, body):
                holds = value(f, condition)
                mask = f.narrowed(holds.base) if holds.stride is None else None
                with f.b.if_then(holds.base if mask is None else f.b.any(mask)), f.scope(mask):
                    self.block(body)
            case For() if statement.lanes > 1:
                VectorLoop(f, statement, self.block).emit()
            case For() | Loop():
                self.loop(statement)

    def store_row(self, row: Sequence[Store]) -> None:
        f, b = self.f, self.f.b
        tensor, op = row[0].tensor, row[0].combine
        values = [f.vector(value(f, store.value)) for store in row]
        address = memory.locate(f, f.buffers[tensor], tensor.dtype, [value(f, part) for part in row[0].index])
        if not can_turn(f, address, len(row)):
            for store in row:
                self.statement(store)
            return
        columns = [b.fpext(column, shaped(value_type(tensor.dtype), f.lanes)) for column in values]
        store_columns(f, address, columns, partial(combine, b, op, tensor.dtype) if op else None)
        f.forget([tensor])

    def assign(self, store: Store) -> None:
        f, stored, element = self.f, value(self.f, store.value), store.tensor[store.index]

        def write(address: memory.Address) -> ir.Value:
            streams.store(f, store.tensor, element, address, stored.base if address.stride == 0 else f.vector(stored))
            return BIT(0)

        at_element(f, store.tensor, store.index, write)
        f.forget([store.tensor])
        if not any(store.tensor in part.tensors for part in store.index):
            f.remember(element, Value.of(f.vector(stored)) if f.varies(element) else stored)

    def accumulate(self, store: Store) -> None:
        f, b, tensor = self.f, self.f.b, store.tensor
        op = store.combine or ""

        def updated(old: ir.Value, dtype: str) -> ir.Value:
            """In every lane that `old` has."""
            match store.value:
                case Apply("mul" | "chain") as product if op == "add" and product.dtype == dtype and dtype in FLOATS:
                    return multiply_add(f, product, Value.of(old))
            return combine(b, op, dtype, old, term(dtype, lanes_of(old)))

        def term(dtype: str, lanes: int) -> ir.Value:
            new = f.vector(value(f, store.value)) if lanes else value(f, store.value).base
            return new if dtype == store.value.dtype else b.fpext(new, shaped(DOUBLE, lanes))

        def update(address: memory.Address) -> ir.Value:
            if address.stride is None:
                terms = term(tensor.dtype, f.lanes)
                memory.update_each_lane(f, address, terms, lambda x, y: combine(b, op, tensor.dtype, x, y))
            elif address.stride or not f.lanes:
                streams.prefetch(f, tensor[store.index], address, is_write=True)
                memory.store(f, address, updated(memory.load(f, address), tensor.dtype))
            else:
                terms = term(store.value.dtype, f.lanes)
                if f.mask is not None:
                    terms = b.select(f.mask, terms, terms.type(identity(op, store.value.dtype)))
                memory.add_up(f, address, op, terms, store.value.dtype)
            return BIT(0)

        is_product = isinstance(store.value, Apply) and store.value.op in ("mul", "chain")
        for part in store.value.args if is_product else [store.value]:
            value(f, part)  # before any branch on the address, and for later statements to share
        if tensor in f.partials:
            cell, dtype = f.partials[tensor]
            old = b.load(cell, typ=shaped(value_type(dtype), f.lanes))
            new = updated(old, dtype)
            b.store(new if f.mask is None else b.select(f.mask, new, old), cell)
        else:
            at_element(f, tensor, store.index, update)
            f.forget([tensor])

    def loop(self, loop: For | Loop) -> None:
        """Lanes keep in step. Those with fewer iterations sit out the last ones, or going down, the first."""
        f, b = self.f, self.f.b
        start, stop = value(f, loop.start), value(f, loop.stop)
        condition, count = (loop.condition, loop.count) if isinstance(loop, Loop) else (None, None)
        uniform = start.stride == stop.stride == 0
        if uniform:
            trips, most = None, b.intrinsic("ssub.sat", stop.base, start.base)
        else:
            trips = b.intrinsic("ssub.sat", f.vector(stop), f.vector(start))
            trips = b.select(memory.active(f), trips, trips.type(0))
            most = b.fold(trips, lambda x, y: combine(b, "max", INT, x, y))
        if count:
            self.assign(Store(count, (), build.const(0)))
        running = b.variable(shaped(BIT, f.lanes)) if f.lanes and condition is not None else None
        if running:
            b.store(memory.active(f), running)

        if f.lanes and uniform:
            hoist(f, loop, will_run=False)  # so that a loop and its adjoint share them
        entering = None if trips is None else b.icmp_signed(">", trips, trips.type(0))
        with b.if_then(b.icmp_signed(">", most, I64(0))), f.scope(entering), lanes_kept_apart(f, loop):
            hoist(f, loop)
            done = b.append_basic_block()
            bounds = (b.sub(most, I64(1)), I64(-1), -1) if loop.reverse else (I64(0), most, 1)
            with b.repeat(*bounds) as step:
                mask = b.load(running, typ=shaped(BIT, f.lanes)) if running else f.mask
                if trips is not None:
                    due = b.icmp_signed("<", b.splat(step, f.lanes), trips)
                    mask = b.and_(mask, due) if running and mask else due
                    if running:
                        self.leave_unless(b.any(mask), done)
                offset = b.splat(step, f.lanes) if start.stride is None else step
                is_from_zero = build.is_const(loop.start, 0)
                f.variables[loop.var] = Value(offset if is_from_zero else b.add(start.base, offset), start.stride)
                with f.scope(mask):
                    goes_on = self.step(loop)
                    if goes_on is not None and running:
                        goes_on = Value.of(f.narrowed(f.vector(goes_on)))
                        b.store(goes_on.base, running)
                if goes_on is not None:
                    self.leave_unless(b.any(goes_on.base), done)
            b.branch(done)
            b.position_at_end(done)
        f.forget(loop.writes)

    def leave_unless(self, condition: ir.Value, done: ir.Block) -> None:
        b = self.f.b
        onward = b.append_basic_block()
        b.cbranch(condition, onward, done)
        b.position_at_end(onward)

    def step(self, loop: For | Loop) -> Value | None:
        """One iteration, and whether the loop's condition then holds."""
        f = self.f
        if isinstance(loop, For):
            self.block(loop.body, loop.locals)
            return None
        tested = frozenset() if loop.condition is None else loop.condition.tensors.intersection(loop.locals)
        nexts = {carry.next for carry in loop.carries}
        self.block(loop.body, set(loop.locals) - nexts, tested)
        goes_on = None if loop.condition is None else value(f, loop.condition)
        for tensor in ordered(tested - nexts):
            storage.release(f, tensor)
        if loop.count:
            self.assign(Store(loop.count, (), loop.var - loop.start + 1))
        for carry in loop.carries:
            self.carry(carry)
        return goes_on

    def carry(self, carry: Carry) -> None:
        f, b = self.f, self.f.b
        state, following = f.buffers[carry.state], f.buffers[carry.next]
        if not (state.is_indirect and following.is_indirect) or f.mask is not state.mask:
            Writer(f).block(copy(carry.state, carry.next))
            return
        old, new = f.address(state), f.address(following)
        b.store(new, state.address)
        b.store(old, following.address)
        f.forget([carry.state, carry.next])
