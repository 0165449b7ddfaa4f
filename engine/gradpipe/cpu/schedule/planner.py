"""Choosing a nest's loop order, its vector axis and its register tile: the cheapest of the legal plans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, prod

from gradpipe.cpu.schedule.costs import LONG_PATH, Costs, Plan, Surroundings
from gradpipe.cpu.schedule.panels import MOST_TAPS
from gradpipe.ir.analysis.contractions import is_contraction, windows
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.nests import Nest, is_flat, is_guarded, literal_trips
from gradpipe.ir.expr import Var, union
from gradpipe.ir.statements import stores

SHORT_LOOP = 8  # a literal loop this short may stand inside the vector loop
LONG_SUM = 128  # long enough to fill a register tile's time by itself
LONG_COLUMN = 64  # rows, over which fetching a column's operand costs little
UNROLLED_SIZE = 500  # the most instructions that unrolling such loops may make
TURNED_BODY, LIGHT_BODY, JAMMED_BODY, STALLING_BODY = 6, 16, 160, 320  # the largest bodies for each kind of tile
MOST_LANES, TILE_SIDE = 128, 4
WORTH_THE_CODE = 0.85  # a plan that makes more code must cost at most this share of the simpler one


class Planner:
    def __init__(self, box: Nest, around: Surroundings) -> None:
        self.box, self.around, self.setting, self.code_price = box, around, around.setting, around.code_price
        self.loops = {loop.var: loop for loop in box.loops}
        self.costs = Costs(box, around)
        self.sequential = list(filter(dependence(*box.block()).is_sequential, box.vars))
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
        beside = [] if inner else self.summed_beside(vector, outer)
        outer = [var for var in outer if var not in beside]
        single = [0, 1] if machine.cheap_masks else [1]
        widths = [*single, *self.in_flight(vector, inner)]
        for vectors in widths:
            yield Plan((*outer, *beside, vector, *inner), vector, vectors)
        if not self.is_flat or self.sequential or self.costs.size > JAMMED_BODY or not self.setting.allows("jam_loops"):
            return
        for jammed in reversed([var for var in outer if var in self.addressing]):
            rest = [var for var in outer if var is not jammed]
            column = self.sharing_a_column(vector, jammed, rest) if inner else []
            rest = [var for var in rest if var not in column]
            order = (*rest, *((vector, *column) if column else (jammed, *beside, vector)), *inner)
            if not inner and self.is_turning(vector, jammed):
                yield Plan(order, vector, single[0], jammed, self.costs.lanes)
            for copies in range(2, 9) if self.is_contraction else (2, 4):
                for vectors in widths if self.is_contraction else single:
                    if copies <= trips[jammed] and (copies + 1) * max(vectors, 1) + 2 <= machine.registers:
                        plan = Plan(order, vector, vectors, jammed, copies)
                        yield from (plan, *self.with_sliding(plan), *self.with_columns(plan))

    def sharing_a_column(self, vector: Var, jammed: Var, rest: Sequence[Var]) -> list[Var]:
        """The loops over tiles that read the same vectors, which then stay in the cache. With none, rows stream better.

        Where rows are short, as a small image's are, the loops around them join in.
        """
        shared = [t.place.variables for t in self.costs.traffic if vector in t.place.variables]
        if not (shared := [variables for variables in shared if jammed not in variables]):
            return []
        column = [jammed]
        for var in reversed(rest) if self.is_contraction and self.box.is_box else ():
            is_short = prod(self.costs.trips[each] for each in column) < LONG_COLUMN
            if is_short and var in self.addressing and not any(var in variables for variables in shared):
                column.insert(0, var)
        return column

    def summed_beside(self, vector: Var, outer: Sequence[Var]) -> list[Var]:
        """Where vectors run along a short sum, other sums go just outside it, so that lanes are added up less often."""
        beside: list[Var] = []
        if self.is_contraction and self.box.is_box and vector not in self.addressing:
            for var in reversed([var for var in outer if var not in self.addressing]):
                if prod(self.costs.trips[each] for each in (*beside, vector)) < 4 * LONG_SUM:
                    beside.insert(0, var)
        return beside

    def in_flight(self, vector: Var, inner: tuple[Var, ...]) -> list[int]:
        """How many vectors at once might hide the latency of a running sum, an inner loop or a long chain."""
        costs = self.costs
        is_deep = (bool(inner) and not all(self.is_unrolled(var, inner) for var in inner)) or not self.is_flat
        is_summed = any(vector not in union(part.free for part in s.index) for s in stores(self.box.body))
        is_waiting = costs.size <= JAMMED_BODY if is_deep else is_summed and costs.size <= LIGHT_BODY
        is_stalling = costs.path >= LONG_PATH and costs.size <= STALLING_BODY
        most = 8 if self.is_contraction else 4 if is_waiting else 2 if is_stalling else 1
        counts = [n for n in (2, 4, 8) if n <= most and n * costs.lanes <= min(costs.trips[vector], MOST_LANES)]
        return counts if self.is_contraction else counts[-1:]

    def is_turning(self, vector: Var, jammed: Var) -> bool:
        """Whether it is little more than a transpose, which a square tile does in registers."""
        costs = self.costs
        turned = (t for t in costs.traffic if not t.store and costs.stride(t, vector) not in (0, 1))
        is_large = min(costs.trips[vector], costs.trips[jammed]) >= costs.lanes
        return costs.size <= TURNED_BODY and is_large and any(costs.runs_along(t, jammed) for t in turned)

    def with_sliding(self, plan: Plan) -> Iterator[Plan]:
        """The plan with each summed variable unrolled that forms a window with the jammed one."""
        if not self.is_contraction or plan.vectors > 1 or plan.copies < TILE_SIDE or self.needs_panels(plan.vector):
            return
        (store,) = stores(self.box.body)
        for window in windows(store.value, set(self.box.vars)):
            others = window.free.intersection(self.box.vars) - {plan.jammed}
            if plan.jammed in window.free and len(others) == 1 and others.isdisjoint((*self.addressing, plan.vector)):
                (var,) = others
                is_inside = plan.order.index(var) > plan.order.index(plan.vector)
                order = (*(other for other in plan.order if other is not var), var) if is_inside else plan.order
                trips = literal_trips(self.loops[var]) or SHORT_LOOP + 1
                taps = trips if trips <= SHORT_LOOP else TILE_SIDE
                if taps <= self.costs.trips[var] and 2 * (plan.copies + taps) <= self.setting.machine.registers:
                    yield replace(plan, order=order, second=var, taps=taps)

    def with_columns(self, plan: Plan) -> Iterator[Plan]:
        """Where vectors run along the sum, a tile of dot products shares its loads both ways."""
        others = [var for var in plan.order if var in self.addressing and var is not plan.jammed]
        is_dot = self.is_contraction and plan.vector not in self.addressing and plan.vectors == 1
        if is_dot and others and plan.jammed is not None:
            taps = min(
                (self.setting.machine.registers - 2) // (plan.copies + 1), TILE_SIDE, int(self.costs.trips[others[-1]])
            )
            order = [var for var in plan.order if var is not others[-1]]
            order.insert(order.index(plan.jammed) + 1, others[-1])
            if taps > 1:
                yield replace(plan, order=tuple(order), second=others[-1], taps=taps)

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

        is_window = prod(literal_trips(self.loops[var]) or inf for var in inner[:-1]) <= MOST_TAPS
        if is_window and self.needs_panels(vector):
            return inner, outer
        count = len(inner) - 1 if inner and self.costs.trips[inner[-1]] >= LONG_SUM else 0
        while count < len(inner) - 1 and footprint(inner[count:]) > self.setting.machine.cache_bytes / 8:
            count += 1
        return inner[count:], [*inner[:count], *outer]

    def needs_panels(self, vector: Var | None) -> bool:
        """Whether vectors run across the many channels of a large kernel, so that its rows would evict each other."""
        trips, machine = self.costs.trips, self.setting.machine
        across = [t for t in self.costs.traffic if not t.store and vector in t.place.variables]
        if vector is None or len(across) != 1 or trips[vector] < MOST_LANES or vector not in across[0].index:
            return False
        return self.setting.bytes(across[0].tensor) > machine.cache_bytes / 4 and self.setting.allows("pack_panels")

    def is_legal(self, plan: Plan) -> bool:
        position = {var: depth for depth, var in enumerate(plan.order)}
        for loop in self.box.loops:
            for var in (loop.start.free | loop.stop.free).intersection(position):
                if position[var] > position[loop.var] or var is plan.vector or var in plan.jams:
                    return False
        passed = self.box.must_run(plan.order)  # the nest is then skipped if one of these is empty
        if any(is_guarded(loop) or (loop.start.free | loop.stop.free) & position.keys() for loop in passed):
            return False
        return sorted(self.sequential, key=position.__getitem__) == self.sequential
