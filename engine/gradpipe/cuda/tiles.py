"""Contractions, as products of tiles in shared memory.

Matrix products, convolutions and their adjoints are all `out[b, m, n] += left[b, m, k] * right[b, k, n]`, where each
letter stands for a box of loops and the factors are any expressions.
"""

from dataclasses import dataclass, replace
from math import isqrt

from gradpipe.cuda.grids import Context, each, summing
from gradpipe.cuda.nodes import (
    BLOCKS,
    MOST_POINTS,
    ONE,
    TEAM,
    THREAD,
    ZERO,
    Barrier,
    Launch,
    Strided,
    between,
    divided_up,
    is_harmless,
    named,
    trips,
    unflatten,
    volume,
)
from gradpipe.cuda.ownership import Accesses
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import wrap
from gradpipe.ir.dtypes import FLOATS, MAX_EXTENT
from gradpipe.ir.expr import Apply, Expr, Tensor, Var, union
from gradpipe.ir.rewrite import replacing
from gradpipe.ir.statements import Block, For, If, Statement, Store, fill, index_over, nest


@dataclass(frozen=True)
class Contraction:
    """`left` lacks the variables of `columns`, and `right` those of `rows`. In each box the fastest loop is last."""

    accesses: Accesses
    store: Store
    op: str
    left: Expr
    right: Expr
    batch: list[For]
    rows: list[For]
    columns: list[For]
    summed: list[For]


def as_contraction(statement: For, context: Context) -> Contraction | None:
    """If it is one, and large enough on both sides to fill a good part of a tile."""
    accesses = Accesses(statement)
    loops = accesses.parallel
    match accesses.nest.body:
        case [Store(tensor, index, Apply("mul" | "chain" as op, (left, right)), "add") as store]:
            kept = union(part.free for part in index) & accesses.inner
        case _:
            return None
    is_plain = tensor.dtype == left.dtype and left.dtype in FLOATS and accesses.element(tensor, kept) is not None
    if not is_plain or len(loops) < len(accesses.nest.loops) or accesses.owners(tensor, kept) != kept:
        return None
    if not index or not all(is_harmless(loop.start, loop.stop) for loop in loops):
        return None
    if not index[-1].free.isdisjoint(left.free - right.free):
        left, right = right, left  # neighbouring threads take neighbouring columns, and so write side by side
    rows = [loop for loop in loops if loop.var in kept and loop.var not in right.free]
    columns = [loop for loop in loops if loop.var in kept & right.free and loop.var not in left.free]
    batch = [loop for loop in loops if loop.var in kept & left.free & right.free]
    summed = [loop for loop in loops if loop.var not in kept]
    side = isqrt(context.geometry.block)
    if not (rows and columns and summed) or min(map(context.typical, (rows, columns, summed))) < side // 2:
        return None
    return Contraction(accesses, store, op, left, right, batch, rows, columns, summed)


def tiled(found: Contraction, context: Context, is_fresh: bool) -> Block:
    """A block computes one tile at a time. With too few tiles to fill the device, the sum is cut into parts.

    A tensor that `is_fresh` has not been filled with zeros.
    """
    geometry, tensor = context.geometry, found.store.tensor
    side = isqrt(geometry.block)
    edge, depth = side * geometry.tile, geometry.depth
    setup: list[Statement] = []
    batch, rows, columns, terms = (
        named(name, volume(map(trips, box)), setup)
        for name, box in zip(
            ("items", "rows", "columns", "terms"), (found.batch, found.rows, found.columns, found.summed), strict=True
        )
    )
    counts = [batch, divided_up(rows, edge), divided_up(columns, edge)]
    is_cut = context.typical([*found.batch, *found.rows, *found.columns]) < edge * edge * geometry.block
    wanted = build.minimum(BLOCKS // build.maximum(volume(counts), 1), terms // (depth * geometry.grain))
    parts = named("parts", between(wanted, 1, MAX_EXTENT) if is_cut else ONE, setup)
    length = named("length", divided_up(terms, parts), setup)
    tiles = named("tiles", volume([parts, *counts]), setup)
    teams = named("teams", build.minimum(tiles, BLOCKS), setup)

    tile, first = Var("tile", (0, MOST_POINTS)), Var("first", (0, MOST_POINTS))
    axes = [For(Var("axis"), ZERO, count, ()) for count in (parts, *counts)]
    part, item, row_tile, column_tile = map(unflatten(tile, axes).get, (axis.var for axis in axes))
    assert part is not None and item is not None and row_tile is not None and column_tile is not None
    top, margin = (between(edge * position, 0, MOST_POINTS) for position in (row_tile, column_tile))
    start = between(part * length, 0, MOST_POINTS)
    stop = build.minimum(start + length, terms)

    def staged(factor: Expr, box: list[For], origin: Expr, extent: Expr) -> tuple[Tensor, Statement]:
        """A tile of a factor, with zeros past the ends. Its rows are padded so that a column spans the banks."""
        buffer = Tensor("tile", factor.dtype, (build.const(depth), build.const(edge + 1)))
        slot = Var("slot", (0, edge * depth - 1))
        accesses = Accesses(Store(tensor, (), factor))
        along_terms = accesses.locality(found.summed[-1].var) > accesses.locality(box[-1].var)
        term, position = (slot % depth, slot // depth) if along_terms else (slot // edge, slot % edge)
        at = unflatten(item, found.batch) | unflatten(origin + position, box) | unflatten(first + term, found.summed)
        value = build.select((origin + position < extent) & (first + term < stop), replacing(at)(factor), 0)
        load = Store(buffer, (term, position), value)
        return buffer, Strided(slot, THREAD, build.const(edge * depth), (load,), step=build.const(geometry.block))

    left, load_left = staged(found.left, found.rows, top, rows)
    right, load_right = staged(found.right, found.columns, margin, columns)
    # The loops over a thread's cells are constant, so NVVM unrolls them and keeps the sums in registers.
    sums = replace(tensor, shape=(build.const(geometry.tile),) * 2)
    cell = index_over(sums.shape)
    down, across = THREAD // side + side * cell[0], THREAD % side + side * cell[1]
    term = build.loop_var("term", 0, depth)
    product = Store(sums, cell, build.apply(found.op, left[term, down], right[term, across]), "add")
    products = For(term, ZERO, build.const(depth), nest(cell, sums.shape, product))
    step = (load_left, load_right, Barrier(), products, Barrier())

    row, column = top + down, margin + across
    inside = (row < rows) & (column < columns)
    partial = replace(tensor, shape=(parts, batch, rows, columns))
    if is_cut:
        result = Store(partial, (part, item, row, column), sums[cell])
    else:
        at = unflatten(item, found.batch) | unflatten(row, found.rows) | unflatten(column, found.columns)
        result = Store(tensor, tuple(map(replacing(at), found.store.index)), sums[cell], None if is_fresh else "add")
        inside = inside if is_fresh else inside & (terms > 0)
    body = (
        *fill(sums, 0),
        Strided(first, start, stop, step, step=build.const(depth)),
        *nest(cell, sums.shape, If(inside, (result,))),
    )
    turns = Strided(tile, TEAM, tiles, body, (sums,), step=teams)
    size, shared = build.const(geometry.block), frozenset([left, right])
    launch = Launch(TEAM, ZERO, teams, (turns,), threaded=True, size=size, shared=shared)
    return (
        *setup,
        launch,
        *(each(added_up(found, partial, terms, is_fresh), context, may_split=False) if is_cut else ()),
    )


def added_up(found: Contraction, partial: Tensor, terms: Expr, is_fresh: bool) -> Block:
    """The parts, into the contraction's own tensor."""

    def flat(box: list[For]) -> Expr:
        position: Expr = ZERO
        for loop in box:
            position = position * trips(loop) + (loop.var - loop.start)
        return position

    boxes = found.batch, found.rows, found.columns
    parts = build.select(terms > 0, partial.shape[0], 0)
    last = summing(
        found.store.tensor, found.store.index, "add", parts, lambda part: partial[part, *map(flat, boxes)], is_fresh
    )
    return wrap([replace(loop, locals=()) for box in boxes for loop in box], last)
