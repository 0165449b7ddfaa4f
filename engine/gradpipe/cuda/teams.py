"""One point's statements, shared among the lanes of a team.

Inner loops are dealt out to the lanes, and their sums meet in shared memory. Every lane keeps its own copy of the
point's scalars, and computes them all. Whatever else writes to memory is left to the first lane.

A block may hold several teams, and a barrier must be reached by all of them. So no barrier stands under a
condition: a condition is kept in a register, which guards the statements between the barriers.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import groupby

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.nodes import (
    LANE,
    MOST_POINTS,
    THREAD,
    ZERO,
    Barrier,
    Strided,
    Vote,
    has_atomics,
    has_barrier,
    is_private,
    trips,
    unflatten,
    volume,
)
from gradpipe.cuda.ownership import Accesses
from gradpipe.cuda.registers import register, scalar_like
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import wrap
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Expr, Tensor, Var, union
from gradpipe.ir.rewrite import locals_in, map_statements, relocate, substitute
from gradpipe.ir.statements import Block, For, If, Loop, Statement, Store, guarded, may_fail, walk
from gradpipe.passes.memory.registers import start_of

FIRST_LANE = build.equal(LANE, 0)
TRUE, FALSE = build.const(True, BOOL), build.const(False, BOOL)


class Exchange:
    """The shared memory through which threads combine their registers."""

    def __init__(self, geometry: Geometry) -> None:
        self.length = build.const(geometry.block)
        self.buffers: dict[str, Tensor] = {}

    def merge(self, total: Tensor, combine: str, levels: Expr) -> Block:
        """Leaves in each of `2 ** levels` adjacent threads the combination of their totals, taken as a tree."""
        buffer = self.buffers.setdefault(total.dtype, Tensor("exchange", total.dtype, (self.length,)))
        size = build.apply("shl", 1, levels)
        level = build.loop_var("level", 0, levels)
        lane, reach = THREAD & (size - 1), build.apply("shr", size, level + 1)
        fold = If(lane < reach, (Store(buffer, (THREAD,), buffer[THREAD + reach], combine),))
        return (
            Store(buffer, (THREAD,), total[()]),
            Barrier(),
            For(level, ZERO, levels, (fold, Barrier())),
            Store(total, (), buffer[THREAD - lane]),
            Barrier(),
        )


def under(guard: Expr, block: Block) -> Block:
    runs = groupby(block, has_barrier)
    return tuple(statement for waits, run in runs for statement in (run if waits else guarded(guard, *run)))


@dataclass
class Team:
    """A team of `2 ** levels` lanes. Any lane may combine into the `free` tensors at any time.

    It collects the `locals` of the point, the tensors that its lanes make `scattered` stores to, the `boxes` that
    it deals out, and whether it leaves a long loop undivided.
    """

    geometry: Geometry
    exchange: Exchange
    levels: Expr
    free: Collection[Tensor]
    locals: list[Tensor]
    scattered: set[Tensor] = field(default_factory=set)
    boxes: list[list[For]] = field(default_factory=list)
    is_lopsided: bool = False

    def is_register(self, tensor: Tensor) -> bool:
        return not tensor.shape and tensor in self.locals

    def in_memory(self, tensors: Collection[Tensor]) -> set[Tensor]:
        return {tensor for tensor in tensors if not self.is_register(tensor) and tensor not in self.free}

    def block(self, block: Block, guard: Expr, read_before: Collection[Tensor] = ()) -> Block:
        """With a barrier wherever one lane may need what another has read, written or checked."""
        result: list[Statement] = []
        plain: list[Statement] = []
        read, written, unconfirmed = self.in_memory(read_before), set[Tensor](), False
        for statement in self.grouped(block):
            reads, writes = self.in_memory(statement.reads), self.in_memory(statement.writes)
            if unconfirmed or written & (reads | writes) or read & writes:
                plain.append(Barrier())
                read, written = set(), set()
            read, written = read | reads, written | writes
            unconfirmed = may_fail(statement) and not self.is_repeated(statement)
            if self.is_joint(statement):
                result += (*under(guard, tuple(plain)), *self.joint(statement, guard))
                plain = []
            else:
                plain += self.dealt(statement) or self.undivided(statement)
        return (*result, *under(guard, (*plain, *[Barrier()] * unconfirmed)))

    def grouped(self, block: Block) -> Block:
        """Consecutive statements for the first lane alone become one, since they need no barriers between them."""

        def is_lone(statement: Statement) -> bool:
            only_memory = statement.writes and not any(map(self.is_register, statement.writes))
            return bool(only_memory) and not self.has_work(statement)

        runs = groupby(block, is_lone)
        return tuple(statement for lone, run in runs for statement in ([If(FIRST_LANE, tuple(run))] if lone else run))

    def has_work(self, statement: Statement) -> bool:
        return any(isinstance(inner, For) and self.lane_loops(inner) for inner in walk([statement]))

    def is_repeated(self, statement: Statement) -> bool:
        """Whether every lane can run it, leaving only its stores to memory to the first."""
        lone = isinstance(statement, If) and statement.condition is FIRST_LANE
        reads_back = self.in_memory(statement.writes) & statement.reads
        return not (lone or reads_back or self.has_work(statement)) and all(map(is_private, locals_in([statement])))

    def is_joint(self, statement: Statement) -> bool:
        """Whether it is control flow that the lanes follow together, with barriers inside."""
        if isinstance(statement, Store) or (isinstance(statement, For) and self.lane_loops(statement)):
            return False
        lone = isinstance(statement, If) and statement.condition is FIRST_LANE
        return not (lone or self.is_repeated(statement))

    def undivided(self, statement: Statement) -> Block:
        loops = [loop for loop in walk([statement]) if isinstance(loop, For | Loop)]
        self.is_lopsided |= any((loop.stop - loop.start).bounds[1] > self.geometry.warp for loop in loops)
        if isinstance(statement, If) and statement.condition is FIRST_LANE:
            return (statement,)
        once = {tensor for tensor in statement.writes if not self.is_register(tensor)}
        return map_statements(
            [statement], lambda s: (If(FIRST_LANE, (s,)) if isinstance(s, Store) and s.tensor in once else s,)
        )

    def lane_loops(self, loop: For) -> list[For]:
        """The loops of a nest to deal out, if any are worth it."""
        if not all(map(is_private, locals_in([loop]))):
            return []
        accesses = Accesses(loop)

        def allows(tensor: Tensor, variables: list[Var]) -> bool:
            if not tensor.shape or tensor in self.free or accesses.owners(tensor, variables) == set(variables):
                return True
            return bool(accesses.combiner(tensor)) and has_atomics(tensor) and accesses.is_scattered(tensor, variables)

        chosen: list[For] = []
        for candidate in reversed(accesses.parallel):
            if all(allows(tensor, [each.var for each in (candidate, *chosen)]) for tensor in accesses.written):
                chosen.insert(0, candidate)
        return chosen if volume(map(trips, chosen)).bounds[1] > self.geometry.short else []

    def dealt(self, statement: Statement) -> Block:
        """A nest with its points dealt to the lanes in turn, so that neighbours touch neighbouring addresses."""
        loops = self.lane_loops(statement) if isinstance(statement, For) else []
        if not loops:
            return ()
        self.boxes.append(loops)
        accesses, variables = Accesses(statement), {loop.var for loop in loops}
        before: list[Statement] = []
        after: list[Statement] = []
        places = {}
        for tensor in accesses.written:
            if tensor in self.free or accesses.owners(tensor, variables) == variables:
                continue
            combine = accesses.combiner(tensor)
            assert combine
            if tensor.shape:
                self.scattered.add(tensor)
                continue
            self.locals.append(total := scalar_like(tensor))
            places[tensor] = register(total)
            before.append(start_of(total, combine))
            after += self.exchange.merge(total, combine, self.levels)
            after += self.undivided(Store(tensor, (), total[()], combine))
        point = Var("point", (0, MOST_POINTS))
        body, owned = inside(accesses, loops)
        body = substitute(relocate(body, places), unflatten(point, loops))
        size = build.apply("shl", 1, self.levels)
        return (*before, Strided(point, LANE, volume(map(trips, loops)), body, owned, step=size), *after)

    def new_register(self, name: str, dtype: str) -> Tensor:
        self.locals.append(tensor := Tensor(name, dtype))
        return tensor

    def joint(self, statement: Statement, guard: Expr) -> Block:
        """A loop goes on until every team of the block is done with it."""
        active = self.new_register("active", BOOL)
        header = union(part.tensors for part in statement.expressions())
        if isinstance(statement, If):
            decision = Store(active, (), build.select(guard, statement.condition, FALSE))
            return (decision, *self.block(statement.body, active[()], header))
        assert isinstance(statement, For | Loop)
        self.locals += statement.locals
        position, left = self.new_register(statement.var.name, INT), self.new_register("left", INT)
        anyone = self.new_register("anyone", BOOL)
        first, step = (statement.stop - 1, -1) if statement.reverse else (statement.start, 1)
        goes_on = statement.expressions()[2] if isinstance(statement, Loop) else TRUE
        begin = Store(position, (), first), Store(left, (), build.span(statement.start, statement.stop))
        advance = (
            Store(position, (), position[()] + step),
            Store(left, (), left[()] - 1),
            Store(active, (), (left[()] > 0) & goes_on),
        )
        body = self.block(substitute(statement.body, {statement.var: position[()]}), active[()], header)
        rounds = (*body, If(active[()], advance), Vote(anyone, active[()]))
        return (
            Store(active, (), FALSE),
            *guarded(guard, *begin, Store(active, (), left[()] > 0)),
            Loop(Var("round"), ZERO, build.const(MOST_POINTS), rounds, condition=anyone[()]),
        )


def inside(accesses: Accesses, outer: Collection[For]) -> tuple[Block, tuple[Tensor, ...]]:
    """What is left of a nest once some of its loops are moved outermost, and the locals of that."""
    *around, innermost = accesses.nest.loops
    rest = [loop for loop in around if loop not in outer]
    if innermost not in outer:
        return wrap([*rest, innermost], innermost.body), ()
    if not rest:
        return innermost.body, innermost.locals
    last = For(rest[-1].var, rest[-1].start, rest[-1].stop, (), innermost.locals, rest[-1].reverse)
    return wrap([*rest[:-1], last], innermost.body), ()
