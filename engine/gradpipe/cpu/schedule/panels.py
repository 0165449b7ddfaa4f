"""A large contraction runs in chunks, on packed copies of its operands, as a BLAS would run it.

Rows that lie a power of two apart fall into few cache sets, so without packing they evict each other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, prod

from gradpipe.cpu.schedule.costs import Costs
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import chunked, literal_trips, wrap
from gradpipe.ir.dtypes import BYTES
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, Var, nodes
from gradpipe.ir.rewrite import replacing, substitute
from gradpipe.ir.statements import Block, For, Store

DEPTH_BYTES = 1024  # of the sum that one chunk takes, in each lane
MOST_TAPS, WINDOW_DEPTHS = 64, 5  # with taps, a chunk takes this many times as much: its stores are scattered
PADDING = 16  # elements after each row of a packed operand, so that rows fall into different sets
PANEL_USES, PACKED_USES = 4, 256  # the tiles that must share a panel, and the columns that must share the other
FIRST_CACHE_BYTES = 32 * 1024

Tiler = Callable[[list[For], Block], Block]


@dataclass(frozen=True)
class Product:
    """`for columns: for sheets: for rows: for taps: for depth: store`, whose factors are `by_column` and `by_row`.

    A convolution has `sheets` and `taps`: further loops over rows, and further sums, whose lengths are literals.
    """

    columns: For
    sheets: list[For]
    rows: For
    taps: list[For]
    depth: For
    store: Store
    by_column: Expr
    by_row: Expr

    @staticmethod
    def of(loops: list[For], body: Block, jammed: Var, copies: int, costs: Costs) -> "Product | None":
        """If the nest has that form, and is large enough to gain."""
        split = next((k for k, loop in enumerate(loops, 1) if loop.var is jammed), 0)
        match loops[:split], loops[split:], body:
            case [columns, *sheets, rows], [*taps, depth], [Store(value=Apply(_, factors)) as store]:
                by_column, by_row = factors if columns.var in factors[0].free else factors[::-1]
            case _:
                return None
        tall, deep = ([loop.var for loop in each] for each in ([*sheets, rows], [*taps, depth]))
        is_box = all((loop.start.free | loop.stop.free).isdisjoint(o.var for o in loops) for loop in loops)
        is_plain = by_column.free.isdisjoint(tall) and columns.var not in by_row.free and not store.value.may_fault
        size = prod(costs.trips[var] for var in (columns.var, *deep)) * BYTES[by_column.dtype]
        gains = size > FIRST_CACHE_BYTES and prod(costs.trips[var] for var in tall) >= PANEL_USES * copies
        if taps:  # With one tile across, the operand is a panel already.
            gains &= costs.trips[columns.var] > columns.lanes * max(columns.vectors, 1)
            gains &= prod(literal_trips(loop) or inf for loop in taps) <= MOST_TAPS
        is_product = is_box and is_plain and gains
        return Product(columns, sheets, rows, taps, depth, store, by_column, by_row) if is_product else None

    def block(self, copies: int, costs: Costs, tile: Tiler) -> Block:
        """for depth chunk: for row chunk: pack the rows; for columns: pack a panel; tiles"""
        dtype, cache = self.by_row.dtype, costs.setting.machine.cache_bytes
        lengths = [literal_trips(loop) or 0 for loop in self.taps]
        deep = DEPTH_BYTES // BYTES[dtype]
        if self.taps:
            deep = min(1 << (WINDOW_DEPTHS * deep // prod(lengths)).bit_length() - 1, literal_trips(self.depth) or deep)
        tall = max(cache // 4 // DEPTH_BYTES // (copies * PADDING), 1) * copies * PADDING
        depth_chunks, depth = chunked(self.depth, deep)
        row_chunks, rows = chunked(self.rows, tall)
        moved = {self.depth.var: depth.at, self.rows.var: rows.at}
        by_column, by_row = map(replacing(moved), (self.by_column, self.by_row))
        k = depth.loop.var

        panel, place = self.buffer("panel", *lengths, deep), (*(loop.var - loop.start for loop in self.taps), k)
        filling = wrap([*self.taps, depth.loop], [Store(panel, place, by_column)])
        packing: Block = ()
        packed: tuple[Tensor, ...] = ()
        if costs.trips[self.columns.var] >= PACKED_USES and not (self.sheets or self.taps):
            is_by_depth = any(isinstance(n, Load) and n.args and k in n.args[-1].free for n in nodes(by_row))
            outer, inner = (rows, depth) if is_by_depth else (depth, rows)
            packed, index = (self.buffer("packed", outer.size, inner.size + PADDING),), (outer.loop.var, inner.loop.var)
            lanes = replace(inner.loop, lanes=costs.lanes, vectors=int(not costs.setting.machine.cheap_masks))
            packing, by_row = wrap([outer.loop, lanes], [Store(packed[0], index, by_row)]), packed[0][index]

        (store,) = substitute([self.store], moved)
        assert isinstance(store, Store) and isinstance(store.value, Apply)
        term = replace(store, value=build.apply(store.value.op, by_row, panel[place]))
        tiles = wrap(self.sheets, tile([rows.loop, *self.taps, depth.loop], (term,)))
        columns = replace(self.columns, body=filling + tiles, locals=(panel,))
        # With an empty loop the factors were never evaluated, and their loads may be out of bounds.
        runs = build.all_of(loop.start < loop.stop for loop in (columns, *self.sheets))
        row_chunks = replace(row_chunks, stop=build.select(runs, row_chunks.stop, 0))
        return wrap([depth_chunks, replace(row_chunks, locals=packed)], (*packing, columns))

    def buffer(self, role: str, *shape: int) -> Tensor:
        target = self.store.tensor
        return replace(
            target, name=f"{target.name}_{role}", dtype=self.by_row.dtype, shape=tuple(map(build.const, shape))
        )
