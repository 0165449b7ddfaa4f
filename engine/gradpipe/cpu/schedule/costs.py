"""The cost model: what a nest costs in a given order, with a vector axis and a register tile."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import ceil, prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.evaluation import own_cost, path_cost
from gradpipe.ir.analysis.nests import Nest, is_read_from_data
from gradpipe.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS
from gradpipe.ir.expr import Affine, Apply, Expr, Load, Tensor, Var, nodes, union
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.rewrite import Index, locals_in
from gradpipe.ir.statements import Block, For, Loop, Store
from gradpipe.ir.views import joined_axes
from gradpipe.passes.setting import Setting

# In multiplications, of which a core starts two a cycle.
BROADCAST, VECTOR_LOAD, VECTOR_STORE, SHUFFLE, TURNED_VECTOR = 0.6, 1.4, 2, 3, 8
GATHERED_LANE, SCATTERED_LANE, HORIZONTAL_SUM, SCALAR_INTEGER = 2.5, 4, 14, 0.3
LATENCY, LOOP_ENTRY, MASKING, EDGE_TEST, TRANSPOSED_ELEMENT = 8, 4, 3, 2, 2.5
# A core looks too few instructions ahead to overlap long chains fully, unless the code interleaves them.
LONG_PATH, STALLS = 14, 0.5
HALF_LINE_BYTES = 32
OUT_OF_CACHE = 1.2  # on a tile that takes more rows at a time than the cache holds


@dataclass(frozen=True)
class Plan:
    """The loops in `order`. `vectors` vectors of `vector` and `copies` values of `jammed` run at once.

    With no `vectors`, one runs at a time, and always under a mask. So do `taps` values of a `second` variable:
    the tile's other side, or one that a subscript adds to the jammed one, as in `x[i + r]`.
    """

    order: tuple[Var, ...]
    vector: Var | None = None
    vectors: int = 1
    jammed: Var | None = None
    copies: int = 1
    second: Var | None = None
    taps: int = 1

    @cached_property
    def jams(self) -> dict[Var, int]:
        pairs = (self.jammed, self.copies), (self.second, self.taps)
        return {var: count for var, count in pairs if var is not None}

    @property
    def bodies(self) -> int:
        """Copies of the body in the code, with those for what is left over."""
        return (self.vectors + 1) * (self.copies * self.taps + (self.copies > 1))


@dataclass(frozen=True)
class Place:
    """Where in a nest something is computed: it depends on these variables, and runs `repeats` times further in."""

    variables: frozenset[Var]
    repeats: float = 0


@dataclass(frozen=True)
class Traffic:
    tensor: Tensor
    index: Index
    place: Place
    store: Store | None = None


@dataclass(frozen=True)
class Surroundings:
    """`trips` has those of the outer loops, and of any whose range is not typical.

    `movable` tensors may be read from a transposed copy, of which the nest bears this `share`.
    `code_price` is what one more copy of a loop's body must save in one run of the nest.
    `owned` tensors have shrunk to the block of rows that the nest runs on. `in_use` says how much of its height is.
    `fitting` says how many of those rows the cache holds.
    """

    setting: Setting
    trips: Mapping[Var, float]
    movable: frozenset[Tensor] = frozenset()
    share: float = 1
    code_price: float = 0
    owned: frozenset[Tensor] = frozenset()
    in_use: Mapping[Expr, Expr] = field(default_factory=dict)
    fitting: Mapping[Var, float] = field(default_factory=dict)


def distinct_share(subscript: Expr, jams: Mapping[Var, int]) -> float:
    """Of a tile's accesses through a subscript such as `2 * i + r`, how many reach an element that no other has."""
    scales, _ = build.terms(subscript)
    if not scales.keys() >= jams.keys():
        return 1
    offsets = [sum(steps) for steps in product(*([scales[var] * k for k in range(n)] for var, n in jams.items()))]
    return len(set(offsets)) / len(offsets)


class Costs:
    def __init__(self, box: Nest, around: Surroundings) -> None:
        setting = around.setting
        self.box, self.setting, self.share, self.fitting = box, setting, around.share, around.fitting
        self.trips = setting.ranges(box.loops, around.trips)
        self.locals = {*box.loops[-1].locals, *locals_in(box.body)}
        self.written = union(statement.writes for statement in box.body)
        # A block's own tensors can be transposed just before a product, which reads each element many times.
        self.near = around.owned - self.written if around.in_use and is_contraction(box) else frozenset()
        self.movable = around.movable | self.near
        self.work: defaultdict[Place, float] = defaultdict(float)
        self.indexing: defaultdict[Place, float] = defaultdict(float)
        self.edge_tests: defaultdict[Place, float] = defaultdict(float)  # which a vector loop's interior leaves out
        self.usual: list[Expr] = []  # the expressions outside rare branches
        self.steps = 0.0  # of inner loops, in one iteration
        self.traffic: list[Traffic] = []
        self.ragged: set[Var] = set()  # inner variables that start at a different value in each iteration
        self.uneven = {loop.var for loop in box.loops if is_read_from_data(loop)}  # these end in mid-vector
        self.by_type: Counter[str] = Counter()  # accesses and operations that differ between iterations
        self.seen: set[Expr] = set()
        self.visit(box.body, (), 1)
        self.path = path_cost(*self.usual)
        self.joined = {(t.tensor, axis) for t in self.traffic for axis in joined_axes(t.index)}  # they can't be moved
        self.is_wide = self.by_type[FLOAT64] > self.by_type[FLOAT32]
        self.lanes = setting.machine.vector_bytes // (8 if self.is_wide else 4)
        self.size = sum(sum(kind.values()) for kind in (self.work, self.indexing, self.edge_tests)) + len(self.traffic)
        self.strides: dict[tuple[int, Var | None], int | None] = {}
        self.crossings: dict[Var, list[tuple[Traffic, int]]] = {}

    def visit(self, block: Block, inner: tuple[For | Loop, ...], share: float) -> None:
        trips = self.setting.ranges(inner, self.trips)

        def place(free: frozenset[Var], tensors: frozenset[Tensor]) -> Place:
            if not (tensors.isdisjoint(self.locals) and tensors.isdisjoint(self.written)):
                free = frozenset(self.box.vars).union(loop.var for loop in inner)
            depth = max((k for k, loop in enumerate(inner, 1) if loop.var in free), default=0)
            repeats = share * prod(trips[loop.var] for loop in inner[:depth]) if depth else 0
            return Place(free.intersection(self.box.vars), repeats)

        for statement in block:
            self.usual += statement.expressions() if share == self.setting.share(statement) == 1 else ()
            for node in nodes(*statement.expressions()):
                if node in self.seen or not (node.args or node.tensors):
                    continue
                self.seen.add(node)
                self.by_type[node.dtype] += bool(node.args and place(node.free, node.tensors).variables)
                if isinstance(node, Load) and node.args:
                    self.traffic.append(Traffic(node.tensor, node.args, place(node.free, node.tensors)))
                elif not isinstance(node, Affine | Load):
                    is_float = any(part.dtype in FLOATS for part in (node, *node.args))
                    is_test = not node.reads_array and (node.dtype == BOOL or getattr(node, "op", "") in BOUNDARIES)
                    kind = self.work if is_float else self.edge_tests if is_test else self.indexing
                    kind[place(node.free, node.tensors)] += own_cost(node)
            if isinstance(statement, Store):
                address = union(part.free for part in statement.index), union(part.tensors for part in statement.index)
                if statement.tensor not in self.locals:
                    self.traffic.append(Traffic(statement.tensor, statement.index, place(*address), statement))
                self.work[place(frozenset(), statement.writes)] += 0.2
            elif isinstance(statement, For | Loop):
                if statement.start.tensors & self.locals or statement.start.free & {*self.box.vars, *self.ragged}:
                    self.ragged.add(statement.var)
                further = self.setting.ranges((*inner, statement), self.trips)
                self.steps += share * prod(further[loop.var] for loop in (*inner, statement))
                self.visit(statement.body, (*inner, statement), share)
            else:
                self.visit(statement.children(), inner, share * self.setting.share(statement))

    def stride(self, traffic: Traffic, vector: Var | None) -> int | None:
        """From one lane to the next, in elements; None if that isn't a constant."""
        key = id(traffic), vector
        if key not in self.strides:
            self.strides[key] = self.find_stride(traffic, vector) if vector is not None else 0
        return self.strides[key]

    def find_stride(self, traffic: Traffic, vector: Var) -> int | None:
        total = 0
        for axis, position in enumerate(traffic.index):
            if isinstance(position, Apply) and position.op in BOUNDARIES and axis == len(traffic.index) - 1:
                position = position.args[0]
            atoms, _ = build.terms(position)
            others = [atom for atom in atoms if atom is not vector]
            if any(vector in atom.free or atom.free & self.ragged or atom.tensors & self.locals for atom in others):
                return None
            if scale := atoms.get(vector):
                low, high = build.product(traffic.tensor.shape[axis + 1 :]).bounds
                if low != high:
                    return None
                total += scale * low
        return 1 if traffic.tensor in self.locals else total

    def runs(self, plan: Plan, place: Place, at_least: int = 0) -> float:
        """How often an instruction runs, given that it leaves the loops on which it doesn't depend."""
        depth, total = len(plan.order), place.repeats or 1
        while not place.repeats and depth > at_least and plan.order[depth - 1] not in place.variables:
            depth -= 1
        for var in plan.order[:depth]:
            trips = self.trips[var]
            if var is plan.vector:
                whole, rest = divmod(trips, self.lanes * (vectors := max(plan.vectors, 1)))
                trips = whole * (vectors if var in place.variables else 1) + ceil(rest / self.lanes)
                trips += 0.5 * (var in self.uneven)
            elif var in plan.jams and var not in place.variables:
                trips = sum(divmod(trips, plan.jams[var]))
            total *= trips
        return total

    def runs_along(self, traffic: Traffic, var: Var | None) -> bool:
        """Whether it reads neighbouring elements for neighbouring values of the variable, and for no other reason."""
        is_plain = var is not None and not any(part.reads_array for part in traffic.index)
        return is_plain and self.stride(traffic, var) == 1 and len(traffic.index[-1].free & {*self.box.vars}) == 1

    def transposed(self, plan: Plan) -> dict[Tensor, int]:
        """The tensors that are better copied first with this axis last."""
        if plan.vector is None:
            return {}
        savings: defaultdict[tuple[Tensor, int], float] = defaultdict(float)
        if plan.vector not in self.crossings:
            self.crossings[plan.vector] = list(self.crossing(plan.vector))
        for traffic, axis in self.crossings[plan.vector]:
            savings[traffic.tensor, axis] += self.access(traffic, plan) - VECTOR_LOAD * self.runs(plan, traffic.place)
        return {tensor: axis for (tensor, axis), saving in savings.items() if saving > self.copying(tensor)}

    def crossing(self, vector: Var) -> Iterator[tuple[Traffic, int]]:
        """The accesses whose vectors run along an axis that is not the last, but could be."""
        for traffic in self.traffic:
            if traffic.tensor in self.movable and self.stride(traffic, vector) not in (0, 1):
                axes = [axis for axis, part in enumerate(traffic.index) if vector in part.free]
                is_movable = len(axes) == 1 and (traffic.tensor, axes[0]) not in self.joined
                if is_movable and vector not in (traffic.index[axes[0]] - vector).free:
                    yield traffic, axes[0]

    def copying(self, tensor: Tensor) -> float:
        return TRANSPOSED_ELEMENT * self.setting.elements(tensor.shape) * (1 if tensor in self.near else self.share)

    def access(self, traffic: Traffic, plan: Plan) -> float:
        stride, store = self.stride(traffic, plan.vector), traffic.store
        if store and store.combine and stride == 0 and plan.vector is not None:
            entries = self.runs(plan, traffic.place, plan.order.index(plan.vector))
            return HORIZONTAL_SUM * self.runs(plan, traffic.place) + BROADCAST * entries  # lanes are added up last
        each: float = BROADCAST if stride == 0 else VECTOR_LOAD if stride == 1 else self.lanes * GATHERED_LANE
        if stride in (-1, 2, 3, 4):
            each = SHUFFLE * abs(stride)
        if not store and stride not in (0, 1) and plan.copies == self.lanes and self.runs_along(traffic, plan.jammed):
            each = TURNED_VECTOR
        if stride == 1 and len(traffic.index[-1].free.intersection(self.box.vars)) > 1:
            each *= max(self.setting.machine.vector_bytes / HALF_LINE_BYTES, 1)  # a window straddles cache lines
        if plan.second is not None:
            each *= min(distinct_share(part, plan.jams) for part in traffic.index)
        if store:
            is_scattered = each == self.lanes * GATHERED_LANE
            each = self.lanes * SCATTERED_LANE if is_scattered else each * VECTOR_STORE * (1.5 if store.combine else 1)
        return each * self.runs(plan, traffic.place)

    def total(self, plan: Plan, is_sequential: bool) -> float:
        transposed = self.transposed(plan) if self.movable else {}
        busy = sum(weight * self.runs(plan, place) for place, weight in self.work.items())
        busy += sum(
            VECTOR_LOAD * self.runs(plan, t.place) if t.tensor in transposed else self.access(t, plan)
            for t in self.traffic
        )
        at_edges = min(2 * self.lanes / self.trips[plan.vector], 1) if plan.vector is not None and plan.vectors else 1
        busy += sum(
            weight * self.runs(plan, place) * (share if plan.vector in place.variables else SCALAR_INTEGER)
            for kind, share in ((self.indexing, 1), (self.edge_tests, EDGE_TEST * at_edges))
            for place, weight in kind.items()
        )
        busy += LOOP_ENTRY * self.runs(plan, Place(frozenset()), len(plan.order) - 1)
        if plan.vector is not None and not plan.vectors:
            busy += MASKING * self.runs(plan, Place(frozenset([plan.vector])))
        if any(count > self.fitting.get(var, count) for var, count in plan.jams.items()):
            busy *= OUT_OF_CACHE
        # An iteration that waits for the one before it takes a latency, however little it does.
        last = plan.order[-1]
        waits = any(t.store and t.store.combine and last not in t.place.variables for t in self.traffic)
        iterations = self.runs(plan, Place(frozenset()), len(plan.order))
        busy += STALLS * self.path * iterations * max(self.steps, 1) * (self.path >= LONG_PATH)
        in_a_row = 1 if any(t.store and plan.second in t.place.variables for t in self.traffic) else plan.taps
        waiting = iterations * (
            2 * self.size if is_sequential else LATENCY * (waits * in_a_row + 1.5 * self.steps) or 1
        )
        return max(busy, waiting) + 0.1 * min(busy, waiting) + sum(map(self.copying, transposed))
