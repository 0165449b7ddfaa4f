"""Rebuilding a nest as its plan says: in order, unrolled, jammed, and in chunks where each needs a buffer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gradpipe.cpu.schedule.chunks import lifted, summed_in_chunks
from gradpipe.cpu.schedule.costs import Plan
from gradpipe.cpu.schedule.panels import Product
from gradpipe.cpu.schedule.planner import Planner
from gradpipe.cpu.schedule.rows import is_cheap_to_copy
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import literal_trips, wrap
from gradpipe.ir.dtypes import FLOAT64
from gradpipe.ir.expr import Tensor, Var, union
from gradpipe.ir.statements import Block, For, Store, guarded, walk, writes
from gradpipe.passes.loops.unroll import iteration, unrolled

WORTH_CHUNKS = 32  # iterations

Vectoriser = Callable[[For, float], Block]  # plans a new nest, given its length


def rebuilt(planner: Planner, plan: Plan, body: Block, vectorise: Vectoriser) -> tuple[Block, dict[Var, int]]:
    """The nest around this body, and in what multiples each of its loops runs best."""
    box = planner.box
    loops = box.reordered([planner.loops[var] for var in plan.order])
    if plan.vector is None:
        return wrap(loops, body), {}

    depth = plan.order.index(plan.vector)
    inner = [var for var in plan.order[depth + 1 :] if var is not plan.jammed]
    while inner and planner.is_unrolled(inner[-1], plan.order[depth + 1 :]):
        body = unrolled(replace(loops.pop(), body=body))
        loops[-1] = replace(loops[-1], locals=new_locals(body, box.block()))
        inner.pop()
    lanes, vectors = planner.costs.lanes, plan.vectors
    # LLVM keeps a total of odd length in scalars, unless it fits one register.
    is_wide = inner and not planner.costs.is_wide and any(tensor.dtype == FLOAT64 for tensor in writes(body))
    if (trips := literal_trips(loops[depth])) and 1 < trips <= (lanes // 2 if is_wide else lanes):
        lanes, vectors = trips, 1  # exact pieces: a load can't take its value from a masked store in flight
    loops[depth] = replace(loops[depth], lanes=lanes, vectors=vectors, reverse=False)
    block = in_chunks(planner, plan, loops, depth, body, vectorise) or jam(loops, body, plan.jams)
    runs = build.all_of(loop.start < loop.stop for loop in box.must_run(plan.order))
    return guarded(runs, *block), {plan.vector: lanes * max(vectors, 1)} | plan.jams


def in_chunks(planner: Planner, plan: Plan, loops: list[For], depth: int, body: Block, vectorise: Vectoriser) -> Block:
    """Nothing, unless packed panels, lifted values or narrow sums apply. `loops[depth]` has the lanes."""
    costs, allows = planner.costs, planner.setting.allows

    def tile(chunk: Sequence[For], statements: Block) -> Block:
        return jam(chunk, statements, {chunk[0].var: plan.copies} if plan.jams else {})

    if planner.is_contraction:
        if plan.jammed is None or plan.second is not None or not allows("pack_panels"):
            return ()
        product = Product.of(loops[depth:], body, plan.jammed, plan.copies, costs)
        return wrap(loops[:depth], product.block(plan.copies, costs, tile)) if product else ()
    if not 0 < depth == len(loops) - 1 or costs.trips[loops[-2].var] < WORTH_CHUNKS or planner.sequential:
        return ()
    *rest, outer, vector = loops
    chunks = None
    if 0 < (literal_trips(vector) or 0) <= 2 * costs.lanes and not plan.jams and allows("lift_uniform"):
        chunks = lifted(outer, replace(vector, body=body), vectorise)
    if not chunks and plan.jams.keys() <= {outer.var} and allows("narrow_sums"):
        small = planner.around.owned.union(t for t in writes(body) if is_cheap_to_copy([t], planner.setting))
        chunks = summed_in_chunks(outer, vector, body, small, tile)
    return wrap(rest, chunks or ())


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
