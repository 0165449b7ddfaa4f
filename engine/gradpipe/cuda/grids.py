"""A nest as a kernel: which loops go to the teams of the grid, and how they share what they sum into.

A tensor that several teams combine into is handled by what its index is:

- the same everywhere: each thread sums in a register, each block in shared memory, and a last step adds the blocks;
- made of some of the loops: those become the grid, and the others run inside, in parts if the grid would be small;
- made of inner loops: each team sums into a copy, and a last step adds the copies;
- anything else, a true scatter: atomics.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import count
from math import prod

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.nodes import (
    BLOCK,
    BLOCKS,
    MOST_POINTS,
    ONE,
    TEAM,
    THREAD,
    ZERO,
    Barrier,
    Launch,
    Let,
    Strided,
    between,
    divided_up,
    has_atomics,
    if_inside,
    is_harmless,
    is_private,
    is_sticky,
    named,
    trips,
    unflatten,
    volume,
)
from gradpipe.cuda.ownership import Accesses
from gradpipe.cuda.registers import blocked, register, scalar_like, scalars_in_registers
from gradpipe.cuda.scratch import Slice, reserve, undeclared, with_size_checks
from gradpipe.cuda.teams import TRUE, Exchange, Team, inside
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import wrap
from gradpipe.ir.dtypes import BOOL, BYTES, INT, MAX_EXTENT, identity
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import Index, Place, locals_in, relocate, substitute
from gradpipe.ir.statements import Block, For, If, Loop, Statement, Store, copy, fill, index_over, nest, writes
from gradpipe.passes.memory.registers import promoted, start_of
from gradpipe.passes.setting import Setting

COPIED_ELEMENTS = 4096  # a larger tensor is hit seldom enough for atomics
BUSY_POINTS = 2**15  # a grid that is expected to be this large isn't split any further


@dataclass(frozen=True)
class Context:
    """`rooms` numbers the locals whose size is guessed."""

    geometry: Geometry
    setting: Setting
    rooms: Iterator[int] = field(default_factory=count)

    @property
    def resident(self) -> Expr:
        """How many threads the device holds at once."""
        return BLOCKS * self.geometry.block

    def typical(self, loops: Sequence[For]) -> float:
        return prod(self.setting.trips(loop) for loop in loops)


@dataclass(frozen=True)
class Mapped:
    """Statements for the host, and `short` ones to follow, which one block can run along with whatever is next."""

    block: Block
    short: Block = ()


def single_block(block: Block, context: Context) -> Block:
    """Statements that one team runs in order."""
    block, owned = scalars_in_registers(block)
    return Kernel(context, Accesses(If(TRUE, block)), [], block, owned).build().block


def grid(statement: For, context: Context, fresh: Collection[Tensor] = (), may_split: bool = True) -> Mapped:
    """For a nest that has parallel loops. The `fresh` tensors, which it must `cover`, have not been filled."""
    accesses = Accesses(statement)
    outer = kept_loops(accesses)
    summed = [loop for loop in accesses.parallel if loop not in outer]
    cut = max(summed, key=context.setting.trips, default=None)
    is_long = volume(map(trips, summed)).bounds[1] > context.geometry.grain * context.geometry.short
    if not (may_split and is_long and context.typical(outer) < BUSY_POINTS):
        cut = None
    kernel = Kernel(context, accesses, outer, *inside(accesses, outer))
    variables = {loop.var for loop in (*outer, cut) if loop}
    contested = [tensor for tensor in accesses.written if accesses.owners(tensor, variables) != variables]
    if cut:
        contested = kernel.split(cut, summed, contested, fresh)
    else:
        for tensor in fresh:
            kernel.sum_into(tensor, tensor, accesses.stores[tensor][0].index)
    for tensor in contested:
        kernel.share(tensor, variables)
    if narrow := [tensor for tensor in accesses.written if tensor in kernel.atomic and not has_atomics(tensor)]:
        return widened(statement, narrow[0], context, fresh)
    return kernel.build()


def kept_loops(accesses: Accesses) -> list[For]:
    """The parallel loops, less those that some tensor is summed over."""
    everything = frozenset(loop.var for loop in accesses.parallel)
    kept = everything
    reduced = [t for t in accesses.written if t.dtype != BOOL and not accesses.is_scattered(t, everything)]
    # If the tensors disagree, the loop that walks along memory is left for the lanes.
    fastest = accesses.parallel[-1].var
    for owners in sorted((accesses.owners(tensor, everything) for tensor in reduced), key=lambda o: fastest in o):
        kept = kept & owners or kept
    return [loop for loop in accesses.parallel if loop.var in kept]


def covers(accesses: Accesses, tensor: Tensor) -> bool:
    """Whether each point of the grid combines into an element of its own, and no element is left out."""
    loops = {loop.var: loop for loop in kept_loops(accesses)}
    index = accesses.element(tensor, loops) if tensor in accesses.written and tensor.dtype != BOOL else None
    if not index or len(index) != len(loops) or set(index) != set(loops):
        return False
    ranges = [(loops[var].start, loops[var].stop) for var in index if isinstance(var, Var)]
    return all(start is ZERO and stop is extent for (start, stop), extent in zip(ranges, tensor.shape, strict=True))


def widened(statement: For, tensor: Tensor, context: Context, fresh: Collection[Tensor]) -> Mapped:
    """There are no atomics on 8 or 16 bits, so such a scatter goes through a wider copy."""
    wide = replace(tensor, dtype="int32")

    def retyped(inner: Statement) -> Statement:
        if isinstance(inner, Store) and inner.tensor is tensor:
            return replace(inner, tensor=wide, value=build.cast(inner.value, wide.dtype))
        return replace(inner, body=tuple(map(retyped, inner.body))) if isinstance(inner, If | For | Loop) else inner

    scatter = retyped(statement)
    assert isinstance(scatter, For)
    mapped = grid(scatter, context, fresh)
    return Mapped(each(copy(wide, tensor), context) + mapped.block + each(copy(tensor, wide), context), mapped.short)


def each(nests: Sequence[Statement], context: Context, may_split: bool = True) -> Block:
    """Helper statements, one kernel or more for each."""
    result: list[Statement] = []
    for statement in nests:
        mapped = Mapped((), (statement,))
        if isinstance(statement, For) and Accesses(statement).parallel:
            mapped = grid(statement, context, may_split=may_split)
        result += mapped.block + (single_block(mapped.short, context) if mapped.short else ())
    return tuple(result)


def summing(
    tensor: Tensor, index: Index, combine: str, parts: Expr, term: Callable[[Var], Expr], is_fresh: bool = False
) -> Block:
    """Combine into an element what each of several parts has come to."""
    part = build.loop_var("part", 0, parts)
    store = Store(tensor, index, term(part), combine)
    if is_fresh:
        return replace(start_of(tensor, combine), index=index), For(part, ZERO, parts, (store,))
    return (For(part, ZERO, parts, if_inside(store)),)


def element_of(stored: Tensor, position: Index, part: Var) -> Expr:
    return stored[part, *position]


class Kernel:
    """A kernel in the making: the teams stride over the box of `outer`, and run `body` at each point."""

    def __init__(
        self, context: Context, accesses: Accesses, outer: list[For], body: Block, owned: tuple[Tensor, ...]
    ) -> None:
        self.context, self.geometry, self.accesses = context, context.geometry, accesses
        self.outer, self.body, self.locals = outer, body, list(owned)
        self.setup: list[Statement] = []
        self.finish: list[Statement] = []
        self.atomic: set[Tensor] = set()
        self.copied: list[Tensor] = []
        self.totals: dict[Tensor, Tensor] = {}
        self.sticky = {t for t in accesses.written if accesses.combiner(t) and all(map(is_sticky, accesses.stores[t]))}
        self.slices: list[Slice] = []
        self.moved: dict[Tensor, Tensor] = {}
        self.lengths: dict[Var, Expr] = {}
        self.changing: frozenset[Tensor] = frozenset()
        self.exchange = Exchange(self.geometry)
        self.point, self.present = Var("point", (0, MOST_POINTS)), Tensor("present", BOOL)

    def share(self, tensor: Tensor, variables: set[Var]) -> None:
        """Choose how the teams combine into a tensor."""
        accesses = self.accesses
        is_large = self.context.setting.elements(tensor.shape) > COPIED_ELEMENTS
        if tensor in self.sticky:
            return
        if accesses.element(tensor) is not None:
            self.totals[tensor] = scalar_like(tensor)
        elif is_large or accesses.is_scattered(tensor, variables):
            self.atomic.add(tensor)
        else:
            self.copied.append(tensor)

    def sum_into(self, tensor: Tensor, target: Tensor, index: Index) -> None:
        """What a point combines into its element of a tensor goes to a register, and is then stored here."""
        combine = self.accesses.combiner(tensor)
        assert combine
        self.locals.append(total := scalar_like(tensor))
        moved = relocate(self.body, {tensor: register(total)})
        self.body = (start_of(total, combine), *moved, Store(target, index, total[()]))

    def split(self, cut: For, summed: list[For], contested: list[Tensor], fresh: Collection[Tensor]) -> list[Tensor]:
        """Cut a summed loop into as many parts as fill the device. Returns the tensors that are still contested."""
        accesses, geometry = self.accesses, self.geometry
        kept = [loop.var for loop in self.outer]
        along_memory = accesses.parallel[-1] in summed
        threads = volume([*map(trips, self.outer), build.const(geometry.warp if along_memory else 1)])
        useful = volume(map(trips, summed)) // (geometry.grain * (geometry.warp if along_memory else 1))
        wanted = build.minimum(self.context.resident // build.maximum(threads, 1), useful)
        parts = named("parts", between(build.minimum(wanted, trips(cut)), 1, MAX_EXTENT), self.setup)
        length = self.lengths[cut.var] = named("length", divided_up(trips(cut), parts), self.setup)
        part = build.loop_var("part", 0, parts)
        first = cut.start + part * length

        def shortened(statement: Statement) -> Statement:
            assert isinstance(statement, For)
            if statement.var is cut.var:
                return replace(statement, start=first, stop=first + build.minimum(cut.stop - first, length))
            return replace(statement, body=tuple(map(shortened, statement.body)))

        self.body = tuple(map(shortened, self.body))
        position = tuple(loop.var - loop.start for loop in self.outer)
        left = []
        for tensor in contested:
            index, combine = accesses.element(tensor, kept), accesses.combiner(tensor)
            if not (index and combine and accesses.owners(tensor, kept) == set(kept)):
                left.append(tensor)
                continue
            extents = (named("extent", trips(loop), self.setup) for loop in self.outer)
            stored = replace(tensor, shape=(parts, *extents))
            self.sum_into(tensor, stored, (part, *position))
            last = summing(tensor, index, combine, parts, partial(element_of, stored, position), tensor in fresh)
            self.finish += wrap([replace(loop, locals=()) for loop in self.outer], last)
        self.outer = [For(part, ZERO, parts, ()), *self.outer]
        return left

    def build(self) -> Mapped:
        points = named("points", volume(map(trips, self.outer)), self.setup)
        body = relocate(self.body, {tensor: register(total) for tensor, total in self.totals.items()})
        body = substitute(body, unflatten(self.point, self.outer))
        held = [*self.sticky, *self.totals.values(), *(local for local in self.locals if not local.shape)]
        body, plain = promoted(body, frozenset(held)), body
        self.locals += ordered(writes(body) - writes(plain))
        self.changing = writes(body).union(locals_in(body), self.locals)
        for local in ordered({*self.locals, *locals_in(body)}):
            if not is_private(local):
                self.reserve(local)
        body = with_size_checks(body, tuple(self.locals), self.slices)

        body, size = self.in_teams(body, points) or (body, ONE)
        wanted = self.affordable(build.minimum(points, self.context.resident // size))
        teams = named("teams", wanted if self.outer else ONE, self.setup)
        body = self.in_private_memory(self.striding(body, points, teams, size), teams, interleaved=size is ONE)
        owned = [*self.totals.values(), *(() if self.outer else self.registers())]
        body, short = self.with_totals(blocked(body, self.geometry.run, owned, self.sticky), teams * size)
        atomic = frozenset(self.moved.get(tensor, tensor) for tensor in self.atomic | self.sticky)
        shared = frozenset(self.exchange.buffers.values())
        launch = Launch(TEAM, ZERO, teams, body, tuple(owned), threaded=True, size=size, atomic=atomic, shared=shared)
        return Mapped((*self.setup, launch, *each(self.finish, self.context, may_split=False)), short)

    def reserve(self, local: Tensor) -> None:
        self.slices.append(reserve(local, self.changing, self.context.rooms, self.setup))

    def registers(self) -> tuple[Tensor, ...]:
        in_memory = {part.local for part in self.slices}
        return tuple(local for local in self.locals if local not in in_memory)

    def in_teams(self, body: Block, points: Expr) -> tuple[Block, Expr] | None:
        """The body for several lanes, and how many; unless it has no loop for them to share."""
        most = self.geometry.levels
        levels = Var("levels", (0, most)) if self.outer else build.const(most)
        free = {*self.atomic, *self.sticky, *self.totals.values()}
        team = Team(self.geometry, self.exchange, levels, free, [*self.locals, self.present])
        body = team.block(body, self.present[()] if self.outer else TRUE)
        if not team.boxes:
            return None
        self.locals = team.locals
        self.atomic |= team.scattered
        for local in team.locals:
            if local.shape and is_private(local):
                self.reserve(local)
        if isinstance(levels, Var):
            lanes = self.useful_lanes(team, points)
            self.setup.append(Let(levels, build.affine((build.cast(lanes >= 2 << k, INT), 1) for k in range(most))))
            body += (Barrier(),) * bool(self.slices or self.copied)  # the next point uses the same memory
        return body, named("lanes", between(build.apply("shl", 1, levels), 1, self.geometry.block), self.setup)

    def useful_lanes(self, team: Team, points: Expr) -> Expr:
        """Enough to fill the device, and a warp if it is the inner loops that walk along memory."""
        hidden = {self.point, *self.accesses.inner}

        def length(loop: For) -> Expr:
            exact = self.lengths.get(loop.var, trips(loop))
            is_known = exact.free.isdisjoint(hidden) and exact.tensors.isdisjoint(self.changing.union(team.locals))
            return exact if is_known and is_harmless(exact) else build.const(int(self.context.setting.trips(loop)))

        widest = reduce(build.maximum, (volume(map(length, box)) for box in team.boxes))
        inner = max(self.accesses.locality(box[-1].var) for box in team.boxes)
        along_memory = inner > self.accesses.locality(self.outer[-1].var) and not team.is_lopsided
        to_fill = self.context.resident // build.maximum(self.affordable(points), 1)
        return build.minimum(widest, build.maximum(to_fill, self.geometry.warp if along_memory else 1))

    def affordable(self, teams: Expr) -> Expr:
        """As many of these teams as there is scratch memory for, but at least one."""
        rooms = [(part.room, part.local) for part in self.slices] + [(volume(t.shape), t) for t in self.copied]
        each_needs = build.affine((build.minimum(room, MAX_EXTENT), BYTES[tensor.dtype]) for room, tensor in rooms)
        most = build.const(self.geometry.scratch_bytes) // build.maximum(each_needs, 1)
        return build.minimum(teams, build.maximum(most, 1)) if rooms else teams

    def striding(self, body: Block, points: Expr, teams: Expr, size: Expr) -> Block:
        if not self.outer:
            return body
        if size is ONE:
            start = build.select(teams > TEAM, TEAM, points)
            return (Strided(self.point, start, points, body, self.registers(), step=teams),)
        # The teams of a block take the same number of turns, since each turn has barriers.
        first, place = Var("first", (0, MOST_POINTS)), THREAD // size
        attends = Store(self.present, (), (teams > TEAM) & (self.point < points))
        turn = (Let(self.point, first + place), attends, *body)
        return (Strided(first, TEAM - place, points, turn, self.registers(), step=teams),)

    def in_private_memory(self, body: Block, teams: Expr, interleaved: bool) -> Block:
        """Give each team its large locals and its copies. Lone threads' elements are `interleaved`, to coalesce."""

        def spread(tensor: Tensor, shape: Index) -> Callable[[Index, Expr], tuple[Tensor, Index]]:
            self.moved[tensor] = whole = replace(tensor, shape=(*shape, teams) if interleaved else (teams, *shape))
            return lambda index, team: (whole, (*index, team) if interleaved else (team, *index))

        def slice_of(part: Slice) -> Place:
            place = spread(part.local, (part.room,))
            return lambda index: place((part.offset(index),), TEAM)

        def copy_of(tensor: Tensor) -> Place:
            place, combine = spread(tensor, tensor.shape), self.accesses.combiner(tensor)
            assert combine
            self.setup += each(fill(self.moved[tensor], identity(combine, tensor.dtype)), self.context)
            index = index_over(tensor.shape)
            last = summing(tensor, index, combine, teams, lambda team: build.load(*place(index, team)))
            self.finish += nest(index, tensor.shape, *last)
            return lambda index: place(index, TEAM)

        places = {part.local: slice_of(part) for part in self.slices} | {t: copy_of(t) for t in self.copied}
        return relocate(undeclared(body, places), places)

    def with_totals(self, body: Block, threads: Expr) -> tuple[Block, Block]:
        """The body with each block's totals left in memory, and the statements that add those up."""
        if not self.totals:
            return body, ()
        blocks = named("blocks", divided_up(threads, self.geometry.block), self.setup)
        short: Block = ()
        for tensor, total in self.totals.items():
            index, combine = self.accesses.element(tensor), self.accesses.combiner(tensor)
            assert index is not None and combine
            stored = replace(tensor, shape=(blocks,))
            merge = self.exchange.merge(total, combine, build.const(self.geometry.levels))
            leave = If(build.equal(THREAD, 0), (Store(stored, (BLOCK,), total[()]),))
            body = (start_of(total, combine), *body, *merge, leave)
            short += summing(tensor, index, combine, blocks, stored.__getitem__)
        return body, short
