"""Sharing a group's rows among threads, without atomics.

Where all rows combine into one tensor, each thread has a copy of its own, and the copies are merged afterwards
in a fixed order. So the same number of threads gives the same bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import INT, identity
from gradpipe.ir.expr import Const, Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import Place
from gradpipe.ir.statements import THREADS, Block, For, Loop, Statement, Store, index_over, nest, writes
from gradpipe.schedule.blocks import Blocks, plan_blocks
from gradpipe.schedule.costs import Surroundings
from gradpipe.schedule.plan import plan_block
from gradpipe.schedule.promote import promoted
from gradpipe.schedule.rows import Rows, by_rows
from gradpipe.schedule.setting import Setting
from gradpipe.schedule.work import WORK_PER_THREAD, work

PARTS = "_parts"  # no name of a user's starts so
WORK_PER_COPIED_ELEMENT = 8
SHARED_ROWS = 16  # threads meet at multiples of this, so that they share neither a vector nor a cache line


def in_parts(part: Var, parts: Expr, body: Block, own: Sequence[Tensor], setting: Setting) -> For:
    finished = promoted(body, frozenset(own)) if setting.allows("promote_sums") else body
    owned = (*own, *ordered(writes(finished) - writes(body)))
    return For(part, build.const(0), parts, finished, owned, threaded=True)


def on_one_thread(statement: Statement, setting: Setting) -> Block:
    planned = plan_block((statement,), Surroundings(setting, {}), {})
    return (in_parts(Var("part", (0, 0)), build.const(1), planned.block, (), setting),)


class Kernel:
    """`private` tensors are used by no statement but these nests."""

    def __init__(self, rows: Rows, private: Sequence[Tensor], setting: Setting) -> None:
        self.rows, self.setting = rows, setting
        self.length = build.maximum(rows.stop - rows.start, 0)
        self.part = Var("part", (0, THREADS.bounds[1] - 1))
        self.setup: list[Statement] = []
        self.parts = self.deserved_parts()
        self.copies: dict[Tensor, Tensor] = {}
        if not isinstance(self.parts, Const):
            self.setup.append(Store(parts := Tensor(PARTS, INT), (), self.parts))
            self.parts = parts[()]
            self.copies = {
                tensor: replace(tensor, shape=(self.parts, *tensor.shape)) for tensor in ordered(rows.shared)
            }
        inner = [tensor for tensor in private if rows.uses[tensor].axes and rows.uses[tensor].is_written]
        places = {tensor: own_copy(copies, self.part) for tensor, copies in self.copies.items()}
        self.blocks: Blocks = plan_blocks(rows, inner, places, setting)

    def deserved_parts(self) -> Expr:
        if not self.setting.allows("use_threads"):
            return build.const(1)
        copied = build.affine((build.product(tensor.shape), WORK_PER_COPIED_ELEMENT) for tensor in self.rows.shared)
        deserved = work(self.rows.nests) // build.maximum(copied, WORK_PER_THREAD)
        return build.maximum(build.minimum(build.minimum(deserved, self.length), THREADS), 1)

    def block(self) -> Block:
        """The kernel, and nests before and after it that are still to be scheduled."""
        low, high = self.boundary(self.part), self.boundary(self.part + 1)
        limits: list[Store] = []
        if isinstance(self.parts, Const):
            low, high = self.rows.start, self.rows.start + self.length
        else:
            limits = [Store(Tensor("low", INT), (), low), Store(Tensor("high", INT), (), high)]
            low, high = (limit.tensor[()] for limit in limits)
        height = () if self.blocks.streams else (self.blocks.choose_height(self.length),)
        body = (*limits, *self.clearing(), *self.blocks.over(low, high))
        kernel = in_parts(self.part, self.parts, body, [limit.tensor for limit in limits], self.setting)
        return (*self.transposing(), *self.setup, *height, kernel, *self.merging())

    def boundary(self, part: Expr) -> Expr:
        is_long = self.setting.typical(self.length) >= 4 * SHARED_ROWS * self.setting.machine.cores
        unit = SHARED_ROWS if is_long or self.blocks.granule >= SHARED_ROWS else 1
        units = (self.length + unit - 1) // unit
        offset = (units // self.parts * part + build.minimum(part, units % self.parts)) * unit
        return self.rows.start + build.minimum(offset, self.length)

    def clearing(self) -> Block:
        fills: list[Statement] = []
        for tensor, copies in self.copies.items():
            index = index_over(tensor.shape)
            empty = build.const(identity(self.combine(tensor), tensor.dtype), tensor.dtype)
            fills += nest(index, tensor.shape, Store(copies, (self.part, *index), empty))
        return plan_block(tuple(fills), Surroundings(self.setting, {}), {}).block

    def merging(self) -> Iterator[Statement]:
        for tensor, copies in self.copies.items():
            index, part = index_over(tensor.shape), build.loop_var("part", 0, self.parts)
            step = Store(tensor, index, copies[part, *index], self.combine(tensor))
            # A `Loop` is not made a kernel of, which a scalar's few copies don't deserve.
            yield from nest(index, tensor.shape, (For if index else Loop)(part, build.const(0), self.parts, (step,)))

    def transposing(self) -> Iterator[Statement]:
        plainly = replace(self.setting, without=self.setting.without | {"transpose_operands"})
        for (tensor, axis), copy in self.blocks.planned.copies.items():
            index = index_over(copy.shape)
            (statement,) = nest(
                index, copy.shape, Store(copy, index, tensor[*index[:axis], index[-1], *index[axis:-1]])
            )
            rows = by_rows(statement, plainly)
            yield from Kernel(rows, (), plainly).block() if rows else (statement,)

    def combine(self, tensor: Tensor) -> str:
        return self.rows.uses[tensor].combine or ""


def own_copy(copies: Tensor, part: Var) -> Place:
    return lambda index: (copies, (part, *index))
