"""A streamlined program as launches, inside the loops and conditions that are left to the host."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.grids import Context, covers, grid, single_block
from gradpipe.cuda.nodes import Preset, is_harmless, trips, volume
from gradpipe.cuda.ownership import Accesses
from gradpipe.cuda.registers import without_carries
from gradpipe.cuda.sweeps import in_sweeps
from gradpipe.cuda.tiles import as_contraction, tiled
from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.dtypes import INTEGERS, Number, identity
from gradpipe.ir.expr import Const, Tensor, ordered, union
from gradpipe.ir.statements import (
    Block,
    Call,
    Check,
    For,
    If,
    Loop,
    Program,
    Statement,
    Store,
    has_call,
    reads,
    stores,
    walk,
    writes,
)
from gradpipe.passes.setting import Setting

LONGEST_SERIES = 64  # statements in one single-block kernel, which has a parameter for each tensor


def mapped(program: Program, setting: Setting, geometry: Geometry) -> Program:
    mapper = Mapper(Context(geometry, setting), host_scalars(program))
    presets: list[Statement] = []
    rest: list[Statement] = []
    touched: set[Tensor] = set(mapper.on_host)
    for statement in program.body:
        match statement:
            case Store(tensor, (), Const() as value, None) if tensor not in touched:
                presets.append(Preset(tensor, (), value))
            case _:
                rest.append(statement)
        touched |= statement.reads | statement.writes
    return replace(program, body=(*presets, *mapper.block(tuple(rest))))


def host_scalars(program: Program) -> frozenset[Tensor]:
    """The integers that follow from sizes, integer inputs and counts of steps. Shapes are made of them."""
    loops = [statement for statement in walk(program.body) if isinstance(statement, Loop)]
    counts = [loop.count for loop in loops if loop.count]
    writers = Counter([store.tensor for store in stores(program.body)] + counts)
    in_nests = union(store.writes for s in walk(program.body) if isinstance(s, For) for store in walk([s]))
    carried = {tensor for loop in loops for carry in loop.carries for tensor in (carry.state, carry.next)}
    called = {t for call in walk(program.body) if isinstance(call, Call) for t in call.results}
    excluded = in_nests | carried | called | set(program.results)

    def is_eligible(tensor: Tensor) -> bool:
        return tensor.dtype in INTEGERS and not tensor.shape and writers[tensor] <= 1 and tensor not in excluded

    found = set(filter(is_eligible, [parameter.tensor for parameter in program.parameters] + counts))
    for store in stores(program.body):
        if is_eligible(store.tensor) and not store.combine and store.reads <= found:
            found.add(store.tensor)
    return frozenset(found)


@dataclass(frozen=True)
class Mapper:
    context: Context
    on_host: frozenset[Tensor]

    def block(self, block: Block) -> Block:
        """Statements with little to do in parallel gather in a series, which one block of threads runs."""
        result: list[Statement] = []
        series: list[Statement] = []

        def flush() -> None:
            result.extend(single_block(tuple(series), self.context) if series else ())
            series.clear()

        for statement, fresh in self.without_fills(tuple(part for each in block for part in self.sweeps(each))):
            shapes = union(extent.tensors for t in statement.reads | statement.writes for extent in t.shape)
            if not shapes.isdisjoint(writes(series)) or len(series) >= LONGEST_SERIES:
                flush()  # the host allocates before it launches
            if isinstance(statement, Store | Check) and statement.reads | statement.writes <= self.on_host:
                if not statement.reads.isdisjoint(writes(series)):
                    flush()
                result.append(statement)
                continue
            if isinstance(statement, Call):
                flush()
                result.append(statement)
                continue
            plain = without_carries([statement])
            if self.is_narrow(statement, plain[-1]):
                series += plain
                continue
            flush()
            launches, short = self.wide(statement, plain[-1], fresh)
            result += launches
            series += short
        flush()
        return tuple(result)

    def sweeps(self, statement: Statement) -> Block:
        plain = without_carries([statement])[-1]
        if isinstance(plain, For) and self.is_worth_a_grid(statement, plain) and not self.is_narrow(statement, plain):
            return in_sweeps(plain, self.context.setting) or (statement,)
        return (statement,)

    def without_fills(self, block: Block) -> Iterator[tuple[Statement, list[Tensor]]]:
        """A reduction that covers its tensor needs no fill before it. Gives each statement with such tensors."""
        fresh: dict[int, list[Tensor]] = defaultdict(list)
        for position, statement in enumerate(block):
            match Pointwise.of(statement):
                case Pointwise(tensor, (_, *_), Const(value), None):
                    users = (k for k in range(position + 1, len(block)) if tensor in block[k].reads | block[k].writes)
                    user = next(users, None)
                    if user is not None and self.starts_from(value, tensor, block[user]):
                        fresh[user].append(tensor)
                        continue
            yield statement, fresh[position]

    def starts_from(self, value: Number, tensor: Tensor, statement: Statement) -> bool:
        plain = without_carries([statement])[-1]
        if self.is_narrow(statement, plain) or not self.is_worth_a_grid(statement, plain):
            return False
        accesses = Accesses(plain)
        return covers(accesses, tensor) and value == identity(accesses.combiner(tensor) or "", tensor.dtype)

    def is_narrow(self, statement: Statement, plain: Statement) -> bool:
        geometry = self.context.geometry
        is_nest = isinstance(statement, For) and isinstance(plain, For) and Accesses(plain).parallel
        return not has_call(statement) and width(plain) <= (geometry.short if is_nest else geometry.block)

    def wide(self, statement: Statement, plain: Statement, fresh: list[Tensor]) -> tuple[Block, Block]:
        """Statements for the host, and short ones to follow."""
        if isinstance(plain, For) and self.is_worth_a_grid(statement, plain):
            if contraction := as_contraction(plain, self.context):
                return tiled(contraction, self.context, bool(fresh)), ()
            kernels = grid(plain, self.context, fresh)
            return kernels.block, kernels.short
        if isinstance(statement, If):
            return (If(statement.condition, self.block(statement.body)),), ()
        assert isinstance(statement, For | Loop)
        body = self.block(statement.body)
        added = (writes(body) | reads(body)) - writes(statement.body) - reads(statement.body)
        loop = replace(statement, body=body, locals=(*statement.locals, *ordered(added)))
        if isinstance(loop, Loop) and loop.count and loop.count not in self.on_host:
            counted = replace(loop.count)
            return (replace(loop, count=counted),), (Store(loop.count, (), counted[()]),)
        return (loop,), ()

    def is_worth_a_grid(self, statement: Statement, plain: Statement) -> bool:
        """A few large points, such as the channels of an image, are better launched one after another."""
        if not isinstance(statement, For):
            return False
        accesses, geometry = Accesses(plain), self.context.geometry
        few = volume(map(trips, accesses.parallel)).bounds[1] <= geometry.short
        nests = [s for s in accesses.nest.body if isinstance(s, For) and is_harmless(s.start, s.stop)]
        return bool(accesses.parallel) and not (few and any(width(s) > geometry.block for s in nests))


def width(statement: Statement) -> int:
    """The most threads that a statement could keep busy."""
    if not isinstance(statement, For):
        return max(map(width, statement.children()), default=1)
    accesses = Accesses(statement)
    if not accesses.parallel:
        return max(map(width, statement.body), default=1)
    return prod(trips(loop).bounds[1] for loop in accesses.parallel) * max(map(width, accesses.nest.body), default=1)
