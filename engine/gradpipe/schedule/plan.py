"""Choosing a nest's loop order, its vector axis and its register tile, and rebuilding it so."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis import Nest, cost, is_flat, wrap
from gradpipe.ir.expr import Tensor, Var, union
from gradpipe.ir.rewrite import relocate
from gradpipe.ir.statements import Block, For, Loop, Statement, Store, guarded, stores, walk, writes
from gradpipe.schedule.collapse import collapsed
from gradpipe.schedule.contractions import is_contraction, windows
from gradpipe.schedule.costs import LONG_PATH, Costs, Plan, Surroundings
from gradpipe.schedule.dependence import role
from gradpipe.schedule.layouts import moved, with_axis_last
from gradpipe.schedule.narrow import summed_in_chunks
from gradpipe.schedule.panels import Product
from gradpipe.schedule.rows import is_cheap_to_copy
from gradpipe.schedule.scalars import iteration, literal_trips, unrolled
from gradpipe.schedule.scopes import rehoused
from gradpipe.schedule.starts import fills, started
from gradpipe.schedule.uniform import lifted

SHORT_LOOP = 8  # a literal loop this short may stand inside the vector loop
LONG_SUM = 128  # long enough to fill a register tile's time by itself
UNROLLED_SIZE = 500  # the most instructions that unrolling such loops may make
LIGHT_BODY, JAMMED_BODY, STALLING_BODY = 16, 160, 320
WORTH_CHUNKS = 32  # iterations
HOT_NEST, UNAFFORDABLE = 250, 1e30  # in prices of code
WORTH_THE_CODE = 0.85  # a plan that makes more code must cost at most this share of the simpler one


@dataclass(frozen=True)
class Planned:
    """`copies` maps each tensor that must be transposed first, and the axis that goes last, to its copy.

    `granules` says in what multiples each loop runs best.
    """

    block: Block
    cost: float
    copies: Mapping[tuple[Tensor, int], Tensor] = field(default_factory=dict)
    granules: Mapping[Var, int] = field(default_factory=dict)


def plan_block(block: Block, around: Surroundings, copies: dict[tuple[Tensor, int], Tensor]) -> Planned:
    parts = [plan_statement(statement, around, copies) for statement in block]
    for fill in fills(block) if around.setting.allows("drop_fills") else ():
        if fused := started(parts[fill.user].block, fill):
            parts[fill.position], parts[fill.user] = Planned((), 0), replace(parts[fill.user], block=fused)
    return Planned(
        tuple(statement for part in parts for statement in part.block),
        sum(part.cost for part in parts),
        {key: copy for part in parts for key, copy in part.copies.items()},
        {var: max(p.granules.get(var, 1) for p in parts) for part in parts for var in part.granules},
    )


def plan_statement(statement: Statement, around: Surroundings, copies: dict[tuple[Tensor, int], Tensor]) -> Planned:
    """As one nest; or, if that costs less, its outermost loop as it stands, around what is best for its body."""
    if not isinstance(statement, For):
        return plan_inside(statement, around, copies)
    box = Nest.of(statement)
    if around.setting.allows("collapse_loops"):
        box, around = collapsed(box, around)
    planner = Planner(box, around)
    plan, price = planner.best()
    if (size := planner.expected_size(price)) is not None:
        return in_two_versions(box, size, around, copies)
    if planner.sequential or not is_flat(box.body):
        inside = plan_inside(statement, around, copies)
        if inside.cost < price or plan.vector is None:
            return inside
    return planner.build(plan, price, copies)


def in_two_versions(box: Nest, size: int, around: Surroundings, copies: dict[tuple[Tensor, int], Tensor]) -> Planned:
    """One for the length that its innermost loop is expected to have, and a small one for any other."""
    *outer, inner = box.loops
    expected = plan_block(wrap([*outer, replace(inner, stop=build.const(size))], box.body), around, copies)
    other = plan_block(box.block(), replace(around, code_price=UNAFFORDABLE, movable=frozenset()), copies)
    is_expected = build.equal(inner.stop, size)
    return replace(expected, block=guarded(is_expected, *expected.block) + guarded(~is_expected, *other.block))


def plan_inside(statement: Statement, around: Surroundings, copies: dict[tuple[Tensor, int], Tensor]) -> Planned:
    own = cost(*statement.expressions()) + 1
    if not statement.children():
        return Planned((statement,), own)
    repeats = 1.0
    if isinstance(statement, For | Loop):
        trips = around.setting.ranges([statement], around.trips)
        repeats = trips[statement.var]
        around = replace(around, trips=trips, share=around.share / repeats, code_price=around.code_price / repeats)
    inner = plan_block(statement.children(), around, copies)
    return replace(inner, block=rehoused(statement, inner.block), cost=own + repeats * inner.cost)


class Planner:
    def __init__(self, box: Nest, around: Surroundings) -> None:
        self.box, self.around, self.setting, self.code_price = box, around, around.setting, around.code_price
        self.loops = {loop.var: loop for loop in box.loops}
        self.costs = Costs(box, around)
        whole = box.block()
        self.sequential = [var for var in box.vars if role(var, whole) == "sequential"]
        self.is_flat, self.is_contraction = is_flat(box.body), is_contraction(box)
        self.addressing = union(part.free for store in stores(box.body) for part in store.index)

    def best(self) -> tuple[Plan, float]:
        scalar = Plan(self.box.vars, vectors=0)
        options = [(scalar, self.price(scalar))]
        for vector in reversed(self.box.vars) if self.setting.allows("vectorise") else ():
            for inner in self.inner_choices(vector):
                tiles = [(plan, self.price(plan)) for plan in self.tiles(vector, inner) if self.is_legal(plan)]
                options += [min(tiles, key=self.with_code_size)] if tiles else []
        return min(options, key=self.with_code_size)

    def expected_size(self, price: float) -> int | None:
        """The estimate for a short innermost loop, if entering and leaving it would cost as much as its body."""
        inner, setting = self.box.loops[-1], self.setting
        is_size = isinstance(inner.stop, Var) and build.is_const(inner.start, 0) and setting.is_estimated(inner.stop)
        is_hot = price > HOT_NEST * self.code_price and self.is_flat and not self.is_contraction
        size = int(setting.typical(inner.stop))
        is_short = 1 < size <= 2 * self.costs.lanes
        return size if is_size and is_hot and is_short and setting.allows("expect_sizes") else None

    def price(self, plan: Plan) -> float:
        return self.costs.total(plan, plan.order[-1] in self.sequential)

    def with_code_size(self, option: tuple[Plan, float]) -> float:
        plan, price = option
        doubts = (plan.vector is not None) + (plan.copies > 1 and not self.is_contraction)
        return price / WORTH_THE_CODE**doubts + self.code_price * (plan.bodies - 1)

    def inner_choices(self, vector: Var) -> list[tuple[Var, ...]]:
        """What may stand inside the vector loop: nothing, the reductions, short loops, or a recurrence."""
        others = [var for var in self.box.vars if var is not vector]
        if vector in self.sequential:
            return []
        summed = tuple(var for var in others if var not in self.addressing) if vector in self.addressing else ()
        if self.is_contraction and self.box.is_box:
            summed = tuple(sorted(summed, key=self.costs.trips.__getitem__))  # entering a loop costs: longest last
        short = tuple(var for var in others if (literal_trips(self.loops[var]) or SHORT_LOOP + 1) <= SHORT_LOOP)
        after = self.box.vars[self.box.vars.index(vector) + 1 :]
        choices = [(), summed, tuple(var for var in short if var in after), after if self.sequential else ()]
        return list(dict.fromkeys(choices))

    def tiles(self, vector: Var, inner: tuple[Var, ...]) -> Iterator[Plan]:
        machine, trips = self.setting.machine, self.costs.trips
        outer = [var for var in self.box.vars if var is not vector and var not in inner]
        if self.is_contraction:
            inner, outer = self.blocked(vector, inner, outer)
        is_deep = (bool(inner) and not all(self.is_unrolled(var, inner) for var in inner)) or not self.is_flat
        fitting = [count for count in (1, 2, 4, 8) if count == 1 or count * self.costs.lanes <= trips[vector]]
        size = self.costs.size
        # Several vectors in flight hide the latency of a running sum, or of an inner loop.
        is_summed = any(vector not in union(part.free for part in s.index) for s in stores(self.box.body))
        is_waiting = size <= JAMMED_BODY if is_deep else is_summed and size <= LIGHT_BODY
        is_stalling = self.costs.path >= LONG_PATH and size <= STALLING_BODY
        most = 8 if self.is_contraction else 4 if is_waiting else 2 if is_stalling else 1
        widths = [count for count in fitting if count <= most and count * self.costs.lanes <= 128]
        if not self.is_contraction:
            widths = sorted({1, widths[-1]})
        single = [0, 1] if machine.cheap_masks else [1]
        widths = [*single, *widths[1:]]
        for vectors in widths:
            yield Plan((*outer, vector, *inner), vector, vectors)
        if not self.is_flat or self.sequential or size > JAMMED_BODY or not self.setting.allows("jam_loops"):
            return
        for jammed in reversed([var for var in outer if var in self.addressing]):
            rest = [var for var in outer if var is not jammed]
            # What all the tiles of a column read stays in the cache for them. With no such operand, rows stream better.
            is_shared = any(vector in t.place.variables and jammed not in t.place.variables for t in self.costs.traffic)
            order = (*rest, vector, jammed, *inner) if inner and is_shared else (*rest, jammed, vector, *inner)
            for copies in (2, 3, 4, 6, 7, 8) if self.is_contraction else (2, 4):
                for vectors in widths if self.is_contraction else single:
                    if copies <= trips[jammed] and (copies + 1) * max(vectors, 1) + 2 <= machine.registers:
                        plan = Plan(order, vector, vectors, jammed, copies)
                        yield from (plan, *self.with_sliding(plan))

    def with_sliding(self, plan: Plan) -> Iterator[Plan]:
        if not self.is_contraction or plan.vectors > 1:
            return
        (store,) = stores(self.box.body)
        for window in windows(store.value, set(self.box.vars)):
            others = window.free.intersection(self.box.vars) - {plan.jammed}
            if plan.jammed in window.free and len(others) == 1 and others.isdisjoint((*self.addressing, plan.vector)):
                (var,) = others
                is_inside = plan.order.index(var) > plan.order.index(plan.vector)
                order = (*(other for other in plan.order if other is not var), var) if is_inside else plan.order
                trips = literal_trips(self.loops[var]) or SHORT_LOOP + 1

                taps = trips if trips <= SHORT_LOOP else 4
                if taps <= self.costs.trips[var] and 2 * (plan.copies + taps) <= self.setting.machine.registers:
                    yield replace(plan, order=order, sliding=var, taps=taps)

    def is_unrolled(self, var: Var, inner: Sequence[Var]) -> bool:
        """The innermost short loops, while the code stays small."""
        counts = [literal_trips(self.loops[other]) or SHORT_LOOP + 1 for other in inner[inner.index(var) :]]
        is_small = prod(counts) * self.costs.size <= UNROLLED_SIZE and prod(counts) <= 2 * SHORT_LOOP
        return self.is_flat and max(counts) <= SHORT_LOOP and is_small and not self.is_contraction

    def blocked(self, vector: Var, inner: tuple[Var, ...], outer: list[Var]) -> tuple[tuple[Var, ...], list[Var]]:
        """Move sums outwards until what a tile reads stays in the cache for the next tile."""
        line = self.setting.machine.vector_bytes

        def footprint(loops: Sequence[Var]) -> float:
            reads = (traffic for traffic in self.costs.traffic if not traffic.store)
            return sum(line * prod(self.costs.trips[var] for var in loops if var in t.place.variables) for t in reads)

        count = len(inner) - 1 if inner and self.costs.trips[inner[-1]] >= LONG_SUM else 0
        while count < len(inner) - 1 and footprint(inner[count:]) > self.setting.machine.cache_bytes / 8:
            count += 1
        return inner[count:], [*inner[:count], *outer]

    def is_legal(self, plan: Plan) -> bool:
        position = {var: depth for depth, var in enumerate(plan.order)}
        for loop in self.box.loops:
            for var in (loop.start.free | loop.stop.free).intersection(position):
                if position[var] > position[loop.var] or var is plan.vector or var in plan.jams:
                    return False
        return self.box.allows(plan.order) and sorted(self.sequential, key=position.__getitem__) == self.sequential

    def build(self, plan: Plan, price: float, copies: dict[tuple[Tensor, int], Tensor]) -> Planned:
        used = {key: copies.setdefault(key, with_axis_last(*key)) for key in self.costs.transposed(plan).items()}
        places = {tensor: moved(copy, axis) for (tensor, axis), copy in used.items()}
        loops = [replace(self.loops[var], locals=()) for var in plan.order]
        loops[-1] = replace(loops[-1], locals=self.box.loops[-1].locals)
        body = relocate(self.box.body, places)
        if plan.vector is None:
            return Planned(wrap(loops, body), price)

        depth = plan.order.index(plan.vector)
        inner = [var for var in plan.order[depth + 1 :] if var is not plan.jammed]
        while inner and self.is_unrolled(inner[-1], plan.order[depth + 1 :]):
            body = unrolled(replace(loops.pop(), body=body))
            loops[-1] = replace(loops[-1], locals=new_locals(body, self.box.block()))
            inner.pop()
        lanes, vectors = self.costs.lanes, plan.vectors
        if (trips := literal_trips(loops[depth])) and 1 < trips <= lanes:
            lanes, vectors = trips, 1  # exact pieces: a load can't take its value from a masked store in flight
        loops[depth] = replace(loops[depth], lanes=lanes, vectors=vectors, reverse=False)
        granules = {plan.vector: lanes * max(vectors, 1)} | plan.jams
        return Planned(self.tiled(plan, loops, body), price, used, granules)

    def tiled(self, plan: Plan, loops: list[For], body: Block) -> Block:
        """The loops, in the plan's order, with its register tile, and in chunks where something is kept for each."""
        allows, trips = self.setting.allows, self.costs.trips
        depth = plan.order.index(plan.vector) if plan.vector is not None else 0

        def tile(chunk: Sequence[For], statements: Block) -> Block:
            return jam(chunk, statements, {chunk[0].var: plan.copies} if plan.jams else {})

        def vectorised(ahead: For, length: float) -> Block:
            return plan_statement(ahead, Surroundings(self.setting, {ahead.var: length}), {}).block

        if self.is_contraction:
            is_packed = plan.jams.keys() == {plan.jammed} and allows("pack_panels")
            if is_packed and (product := Product.of(loops[depth:], body, plan.copies, self.costs)):
                return wrap(loops[:depth], product.block(plan.copies, self.costs, tile))
        elif len(loops) - 1 == depth > 0 and trips[loops[-2].var] >= WORTH_CHUNKS and not self.sequential:
            *rest, outer, vector = loops
            chunks = None
            if 0 < (literal_trips(vector) or 0) <= 2 * self.costs.lanes and not plan.jams and allows("lift_uniform"):
                chunks = lifted(outer, replace(vector, body=body), vectorised)
            if not chunks and plan.jams.keys() <= {outer.var} and allows("narrow_sums"):
                small = self.around.owned.union(t for t in writes(body) if is_cheap_to_copy([t], self.setting))
                chunks = summed_in_chunks(outer, vector, body, small, tile)
            if chunks:
                return wrap(rest, chunks)
        return jam(loops, body, plan.jams)


def new_locals(body: Block, original: Block) -> tuple[Tensor, ...]:
    """What copies of a body write that the nest as a whole doesn't."""
    outside = union(statement.writes for statement in original)
    return tuple(dict.fromkeys(s.tensor for s in walk(body) if isinstance(s, Store) and s.tensor not in outside))


def jam(loops: Sequence[For], body: Block, counts: Mapping[Var, int]) -> Block:
    """for i: for k: S(i, k)  ->  for b: for k: S(2 * b, k); S(2 * b + 1, k), and the odd i after that."""
    depth = next((depth for depth, loop in enumerate(loops) if loop.var in counts), None)
    if depth is None:
        return wrap(loops, body)
    loop, *inner = loops[depth:]
    copies = counts[loop.var]
    tiles = build.trip_count(loop.start, loop.stop) // copies
    tile = build.loop_var(loop.var.name, 0, tiles)
    innermost = replace(loops[-1], var=loop.var, body=body)
    jammed = tuple(s for k in range(copies) for s in iteration(innermost, loop.start + tile * copies + k))
    main = [replace(loop, var=tile, start=build.const(0), stop=tiles), *inner]
    main[-1] = replace(main[-1], locals=new_locals(jammed, wrap(loops, body)))
    rest = replace(loop, start=loop.start + tiles * copies)
    is_exact = (trips := literal_trips(loop)) is not None and trips % copies == 0
    return wrap(loops[:depth], jam(main, jammed, counts) + (() if is_exact else wrap([rest, *inner], body)))
