"""Sharing a group's rows among as many threads as its work deserves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradpipe.cpu.schedule.blocks import plan_blocks
from gradpipe.cpu.schedule.chunks import narrowed_in_lanes
from gradpipe.cpu.schedule.copies import Copies, has_cheap_reach
from gradpipe.cpu.schedule.costs import Surroundings
from gradpipe.cpu.schedule.plan import plan_block
from gradpipe.cpu.schedule.rows import Rows, by_rows, is_cheap_to_copy
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import Nest, is_read_from_data
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Const, Expr, Tensor, Var, ordered
from gradpipe.ir.statements import THREADS, Block, For, Statement, Store, stores, walk, writes
from gradpipe.passes.memory.registers import promoted
from gradpipe.passes.setting import Setting
from gradpipe.passes.work import work

WORK_PER_COPIED_ELEMENT = 8
MOST_TURNS, PARTS_PER_TURN = 8, 32  # a further turn is worth taking if it is this many times the least work
SHARED_ROWS = 16  # threads meet at multiples of this, so that they share neither a vector nor a cache line


def in_parts(part: Var, parts: Expr, body: Block, own: Sequence[Tensor], setting: Setting) -> For:
    finished = promoted(body, frozenset(own)) if setting.allows("promote_sums") else body
    finished = narrowed_in_lanes(finished) if setting.allows("narrow_sums") else finished
    owned = (*own, *ordered(writes(finished) - writes(body)))
    return For(part, build.const(0), parts, finished, owned, threaded=True)


def on_one_thread(statement: Statement, around: Surroundings) -> Block:
    planned = plan_block((statement,), around, {})
    return (in_parts(Var("part", (0, 0)), build.const(1), planned.block, (), around.setting),)


class Kernel:
    """`private` tensors are used by no statement but these nests. `lasting` copies are for another to merge."""

    def __init__(self, rows: Rows, private: Sequence[Tensor], lasting: Copies, around: Surroundings) -> None:
        self.rows, self.around, self.setting = rows, around, around.setting
        self.length = build.trip_count(rows.start, rows.stop)
        self.part = Var("part", (0, THREADS.bounds[1] * MOST_TURNS - 1))
        combines = {t: rows.uses[t].combine or "" for t in ordered(rows.shared) if t not in lasting.of}
        self.deserved = self.deserved_parts(list(combines))
        self.takes_turns = len(combines) == len(rows.shared) and self.setting.allows("take_turns")
        self.count = Tensor("_parts", INT, likely=THREADS)
        self.parts, self.copies, places = build.const(1), Copies(), {}
        if self.deserved.bounds[1] > 1:
            self.parts = self.count[()]
            self.copies = Copies.make(combines, self.parts, list(filter(self.is_reached_in_part, combines)))
            places = {tensor: (lasting | self.copies).place(tensor, self.part) for tensor in rows.shared}
        inner = [tensor for tensor in private if rows.uses[tensor].axes and rows.uses[tensor].is_written]
        self.blocks = plan_blocks(rows, inner, places, lambda loop: self.copies.clearing_for(loop, self.part), around)

    def is_reached_in_part(self, tensor: Tensor) -> bool:
        """Whether it pays to find out which rows of its copy each part uses."""
        if is_cheap_to_copy([tensor], self.setting) or not self.setting.allows("span_copies"):
            return False
        if len(tensor.shape) == 2 and self.setting.typical(tensor.shape[1]) < SHARED_ROWS:
            return False  # such short rows are merged as one long one, which has no place for a test of the row
        nests = [loop for loop in self.rows.nests if tensor in loop.writes]
        rows = [(store.index[0], loop.var) for loop in nests for store in stores([loop]) if store.tensor is tensor]
        ragged = {loop.var for loop in walk(nests) if isinstance(loop, For) and is_read_from_data(loop)}
        moves = all(row.tensors or row.free & {var, *ragged} for row, var in rows)
        return moves and all(has_cheap_reach(loop, tensor, self.setting) for loop in nests)

    def deserved_parts(self, copied: Sequence[Tensor]) -> Expr:
        if not self.setting.allows("use_threads"):
            return build.const(1)
        effort = work(self.rows.nests)
        is_dense = not any(isinstance(loop, For) and is_read_from_data(loop) for loop in walk(self.rows.nests))
        if is_dense and not effort.tensors and any(effort.free < build.product(t.shape).free for t in copied):
            return build.const(1)  # only an edge of the tensor, such as a border, whatever the sizes
        copying = build.affine((build.product(tensor.shape), WORK_PER_COPIED_ELEMENT) for tensor in copied)
        return build.minimum(effort // build.maximum(copying, self.setting.machine.thread_work), self.length)

    def counting(self) -> Store:
        """A part for each thread; or of a large kernel several, so that a thread which is ahead takes more."""
        parts = build.maximum(build.minimum(self.deserved, THREADS), 1)
        if self.takes_turns:
            is_uneven = not all(Nest.of(loop).is_box for loop in self.rows.nests)  # as a triangle's rows are
            rows = self.unit if self.blocks.streams or is_uneven else build.maximum(self.blocks.height[()], self.unit)
            turns = build.minimum(self.deserved // PARTS_PER_TURN, self.length // rows) // THREADS
            parts *= build.select(THREADS > 1, build.maximum(build.minimum(turns, MOST_TURNS), 1), 1)
        return Store(self.count, (), parts)

    def block(self) -> Block:
        """The kernel, and the nests after it, which are still to be scheduled."""
        low, high = self.rows.start, self.rows.start + self.length
        limits: list[Store] = []
        setup = [] if self.blocks.streams else [self.blocks.choose_height(self.length)]
        if not isinstance(self.parts, Const):
            setup.append(self.counting())
            names = {"low": self.part, "high": self.part + 1}
            limits = [Store(Tensor(n, INT, bounds=self.rows.bounds), (), self.boundary(at)) for n, at in names.items()]
            low, high = (limit.tensor[()] for limit in limits)
        clearing = plan_block(self.copies.clearing(self.part), self.around, {}).block
        body = (*limits, *clearing, *self.blocks.over(low, high))
        kernel = in_parts(self.part, self.parts, body, [limit.tensor for limit in limits], self.setting)
        return (*self.transposing(), *setup, kernel, *self.copies.merging())

    @property
    def unit(self) -> int:
        is_long = self.setting.typical(self.length) >= 4 * SHARED_ROWS * self.setting.machine.cores
        return SHARED_ROWS if is_long or self.blocks.granule >= SHARED_ROWS else 1

    def boundary(self, part: Expr) -> Expr:
        unit = self.unit
        units = (self.length + unit - 1) // unit
        offset = (units // self.parts * part + build.minimum(part, units % self.parts)) * unit
        return self.rows.start + build.minimum(offset, self.length)

    def transposing(self) -> Iterator[Statement]:
        plainly = replace(self.setting, without=self.setting.without | {"transpose_operands"})
        for (tensor, _), layout in self.blocks.planned.copies.items():
            rows = by_rows(layout.filled_from(tensor)[0], plainly)
            assert rows
            yield from Kernel(rows, (), Copies(), replace(self.around, setting=plainly)).block()
