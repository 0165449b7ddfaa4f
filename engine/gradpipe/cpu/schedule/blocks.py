"""A group of nests, planned for one block of rows. Tensors that never leave the group shrink to that block."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from gradpipe.cpu.schedule.costs import Surroundings
from gradpipe.cpu.schedule.plan import Planned, plan_block
from gradpipe.cpu.schedule.rows import Rows
from gradpipe.cpu.schedule.sharing import share_values
from gradpipe.cpu.schedule.staging import is_set_first, staging, worth_staging
from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import Use
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.dtypes import BYTES, INT
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import Place, map_expressions, relocate, replacing, substitute
from gradpipe.ir.statements import Block, For, Statement, Store, loads, loops_in, reads, writes
from gradpipe.ir.views import JOINED
from gradpipe.passes.memory.layouts import Layout
from gradpipe.passes.setting import Setting

CACHE_SHARE = 4  # a block's rows take this part of the cache, and leave the rest to what all rows read
TALL_STEP = 32


@dataclass(frozen=True)
class Blocks:
    """`planned` runs the rows from `first` to `first + count`, of which there are at most `height`."""

    planned: Planned
    row: Var
    first: Var
    count: Var
    height: Tensor
    fitting: Expr
    owned: tuple[Tensor, ...]

    @property
    def granule(self) -> int:
        """The number of rows that the nests take at a time."""
        return self.planned.granules.get(self.row, 1)

    def choose_height(self, length: Expr) -> Store:
        """At run time, so that the block fits the cache whatever the estimates said."""
        step = max(self.granule, TALL_STEP)
        tall = self.fitting // step * step
        height = build.select(tall > 0, tall, build.maximum(self.fitting // self.granule, 1) * self.granule)
        return Store(self.height, (), build.minimum(height, build.maximum(length, 1)))

    @property
    def streams(self) -> bool:
        """Whether rows are finished one after another anyway, so that there is no need for blocks."""
        is_by_rows = all(isinstance(loop, For) and loop.var is self.row for loop in self.planned.block)
        return is_by_rows and len(self.planned.block) == 1 and not self.owned

    def over(self, low: Expr, high: Expr) -> Block:
        if self.streams:
            return substitute(self.planned.block, {self.first: low, self.count: high - low})
        height = self.height[()]
        first, count = (Tensor(var.name, INT, bounds=var.bounds) for var in (self.first, self.count))
        blocks = (high - low + height - 1) // height
        block = build.loop_var("block", 0, blocks)
        body = (
            Store(first, (), low + block * height),
            Store(count, (), build.minimum(height, high - first[()])),
            *substitute(self.planned.block, {self.first: first[()], self.count: count[()]}),
        )
        return (For(block, build.const(0), blocks, body, (first, count, *self.owned)),)


def plan_blocks(
    rows: Rows,
    inner: Sequence[Tensor],
    elsewhere: Mapping[Tensor, Place],
    before: Callable[[For], Iterable[Statement]],
    outer: Surroundings,
) -> Blocks:
    """`inner` tensors are used by these nests alone. Their rows go last in memory if that suits the vector axis.

    Each nest, once it is cut to a block and its tensors are `elsewhere`, may need other statements `before` it.
    """
    setting, machine, length = outer.setting, outer.setting.machine, build.span(rows.start, rows.stop)

    def moving(tensor: Tensor, use: Use) -> list[int]:
        skipped = {min(use.axes), *(() if tensor in inner else use.fixed)}
        return [axis for axis in range(len(tensor.shape)) if axis not in skipped]

    row_bytes = build.affine(
        (build.product(tensor.shape[axis] for axis in moving(tensor, use)), BYTES[tensor.dtype])
        for tensor, use in rows.uses.items()
        if use.axes
    )
    # Each block of a contraction reads all of the other operand, so blocks are no smaller than that.
    operands = reads(loop for loop in rows.nests if is_contraction(Nest.of(loop)))
    again = build.affine((build.product(t.shape), BYTES[t.dtype]) for t in ordered(operands) if not rows.uses[t].axes)
    room = build.maximum(build.minimum(CACHE_SHARE * again, 2 * machine.cache_bytes), again)
    room = build.maximum(room, machine.cache_bytes // CACHE_SHARE)
    fitting = room // build.maximum(row_bytes, 1)
    total = max(setting.typical(length), 1)
    share = max(total // machine.cores, 1) if setting.allows("use_threads") else total
    typical = min(share, max(setting.typical(fitting) // TALL_STEP * TALL_STEP, TALL_STEP // 2))

    height = Tensor("height", INT, likely=build.const(int(typical)))
    first, count = Var("first", rows.bounds), Var("count")
    row = build.loop_var(rows.nests[0].var.name, 0, length)
    unchanged = frozenset(tensor for tensor, use in rows.uses.items() if not use.is_written and len(tensor.shape) > 1)
    movable = unchanged if setting.allows("transpose_operands") else frozenset()
    around = Surroundings(setting, {row: typical}, movable, typical / total, outer.code_price * typical / total)
    around = replace(around, fitting={row: setting.typical(CACHE_SHARE * room // build.maximum(row_bytes, 1))})
    loops = share_values(rows.nests) if setting.allows("share_values") else rows.nests
    bodies = [substitute(loop.body, {loop.var: first + row}) for loop in loops]

    def with_layout(rows_last: bool, staged: Sequence[Tensor] = ()) -> Blocks:
        places = {t: shrunk(t, min(rows.uses[t].axes), height[()], row, rows_last) for t in (*inner, *staged)}
        nests = tuple(
            replace(loop, var=row, start=build.const(0), stop=count, body=relocate(body, {**places, **elsewhere}))
            for loop, body in zip(loops, bodies, strict=True)
        )
        owned = ordered(place(tensor.shape)[0] for tensor, place in places.items())
        block = For(row, build.const(0), count, ())
        whole = (
            *(staging(t, places[t], block, first, is_inward=True) for t in staged if not is_set_first(t, loops)),
            *(statement for loop in nests for statement in (*before(loop), loop)),
            *(staging(t, places[t], block, first, is_inward=False) for t in staged if rows.uses[t].is_written),
        )
        planned = plan_block(whole, replace(around, owned=frozenset(owned), in_use={height[()]: count}), {})
        owned += ordered(writes(planned.block) - writes(whole) - set(owned))
        return Blocks(planned, row, first, count, height, fitting, tuple(owned))

    options = [with_layout(rows_last=False)]
    if typical >= TALL_STEP // 2 and any(len(tensor.shape) > 1 for tensor in inner):
        options.append(with_layout(rows_last=True))
    if typical >= TALL_STEP // 2 and setting.allows("stage_rows") and (staged := worth_staging(rows, inner)):
        options.append(with_layout(True, staged))
    best = min(options, key=lambda blocks: blocks.planned.cost)
    # Inside a loop, a copy of the whole serves every step.
    by_rows = (key for key in best.planned.copies if 0 in rows.uses[key[0]].axes and outer.share == 1)
    own = [key for key in by_rows if rows.start.bounds[0] >= 0 and rows.stop is key[0].shape[0]]
    return reduce(partial(transposed_by_blocks, setting=setting), own, best)


def transposed_by_blocks(blocks: Blocks, key: tuple[Tensor, int], setting: Setting) -> Blocks:
    """Each block transposes its own rows of an operand, which then never leave the cache."""
    (tensor, last), planned, first, height = key, blocks.planned, blocks.first, blocks.height[()]
    whole, small = planned.copies[key], Layout.axis_last(replace(tensor, shape=(height, *tensor.shape[1:])), last)
    if any(JOINED in load.args for load in loads(planned.block) if load.tensor is whole.copy):
        return blocks

    def shifted(target: Tensor, axis: int, offset: Expr) -> Place:
        return lambda index: (target, (*index[:axis], index[axis] + offset, *index[axis + 1 :]))

    filling = relocate(small.filled_from(tensor), {tensor: shifted(tensor, 0, first)})
    filling = map_expressions(filling, replacing({height: blocks.count}))
    trips = {loop.var: setting.typical(height) for loop in loops_in(filling) if loop.stop is blocks.count}
    using = relocate(planned.block, {whole.copy: shifted(small.copy, whole.order.index(0), -first)})
    block = plan_block(filling, Surroundings(setting, trips), {}).block + using
    copies = {other: layout for other, layout in planned.copies.items() if other != key}
    return replace(blocks, planned=replace(planned, block=block, copies=copies), owned=(*blocks.owned, small.copy))


def shrunk(tensor: Tensor, axis: int, height: Expr, row: Var, rows_last: bool) -> Place:
    small = replace(tensor, shape=(*tensor.shape[:axis], height, *tensor.shape[axis + 1 :]))
    layout = Layout.axis_last(small, axis) if rows_last else Layout(small, tuple(range(len(tensor.shape))))
    return lambda index: layout((*index[:axis], row, *index[axis + 1 :]))
