"""Kernels for the CPU: groups of nests that threads run a block of rows at a time, without atomics.

Tensors that never leave a group shrink to one block, and stay in the cache. Where all rows combine into one
tensor, each thread has a copy of its own, and the copies are merged afterwards in a fixed order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradpipe.ir import build
from gradpipe.ir.analysis import cost
from gradpipe.ir.dtypes import BYTES, INT, identity
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import Place, locals_in, relocate, substitute
from gradpipe.ir.statements import THREADS, Block, For, Loop, Program, Statement, Store, index_over, nest, writes
from gradpipe.schedule.cluster import cluster
from gradpipe.schedule.costs import Surroundings
from gradpipe.schedule.plan import Planned, plan_block
from gradpipe.schedule.pointwise import Uses
from gradpipe.schedule.promote import promoted
from gradpipe.schedule.rows import Rows, by_rows, join
from gradpipe.schedule.scopes import pinned, rehoused
from gradpipe.schedule.setting import Setting, is_read_from_data

CHOICES = ("fuse_rows", "use_threads", "transpose_operands", "collapse_loops", "vectorise", "jam_loops", "promote_sums")
WORK_PER_THREAD = 100_000  # in scalar multiplications: with less, starting a thread costs more than it saves
WORK_PER_COPIED_ELEMENT = 8
ZERO = build.const(0)


def make_kernels(program: Program, setting: Setting) -> Program:
    fixed = pinned(program.body) | set(program.results)
    return replace(program, body=Host(setting, fixed).block(program.body, writes(program.body)))


@dataclass(frozen=True)
class Host:
    """Code that runs on the calling thread. `fixed` tensors must keep their shapes."""

    setting: Setting
    fixed: frozenset[Tensor]

    def block(self, block: Block, declared: frozenset[Tensor]) -> Block:
        """Kernels with copies to merge go first, so that merging can fuse with what comes before and after."""
        block = tuple(s for statement in block for s in self.inside(statement))
        for is_last in (False, True, True):
            block = tuple(self.kernels(block, declared - self.fixed, is_last))
        return block

    def inside(self, statement: Statement) -> Block:
        """A loop whose steps must run in order stays here, if they are large enough for threads of their own."""
        if isinstance(statement, For):
            if by_rows(statement, self.setting):
                return (statement,)
            if self.setting.typical(work(statement.body, {statement.var})) < 2 * WORK_PER_THREAD:
                return serial(statement, self.setting)
        inner = self.block(statement.children(), frozenset(getattr(statement, "locals", ())))
        return rehoused(statement, inner)

    def kernels(self, block: Block, private: frozenset[Tensor], is_last: bool) -> Iterator[Statement]:
        setting = self.setting
        groups = cluster(block, lambda s: by_rows(s, setting), join if setting.allows("fuse_rows") else lambda *_: None)
        uses = Uses(block)
        for group in groups:
            if not group.summary or not (is_last or group.summary.shared):
                yield from group.statements
                continue
            positions = {t: {*uses.readers[t], *uses.writers[t]} for t in private.intersection(group.summary.uses)}
            inner = [t for t in ordered(positions) if all(group.own >> position & 1 for position in positions[t])]
            yield from Kernel(group.summary, inner, setting).block()


def one_part(*body: Statement) -> For:
    """A kernel for one thread: a home for the body's own tensors."""
    return For(Var("part", (0, 0)), ZERO, build.const(1), body, threaded=True)


def serial(statement: Statement, setting: Setting) -> Block:
    planned = plan_block((statement,), Surroundings(setting, {}), {})
    body = promoted(planned.block) if setting.allows("promote_sums") else planned.block
    return rehoused(one_part(statement), body)


def work(block: Block, variables: set[Var]) -> Expr:
    """About how many multiplications a block takes, from what is known before it runs."""
    total, changing = ZERO, writes(block).union(locals_in(block))
    for statement in block:
        inner = work(statement.children(), variables | {getattr(statement, "var", THREADS)} - {THREADS})
        if isinstance(statement, For | Loop):
            length = statement.stop - statement.start
            if is_read_from_data(statement) or length.may_fault or length.tensors & changing:
                length = build.const(16)
            for var in ordered(length.free & variables):
                length = build.const(min(max(length.bounds[1], 1), 16)) if var in length.free else length
            inner = inner * build.minimum(build.maximum(length, 0), 2**24)
        total = build.minimum(total + inner + int(cost(*statement.expressions())) + 1, 2**38)
    return total


class Kernel:
    """`inner` tensors are used by no other statement."""

    def __init__(self, rows: Rows, inner: list[Tensor], setting: Setting) -> None:
        self.rows, self.setting = rows, setting
        self.length = build.maximum(rows.stop - rows.start, 0)
        self.inner = [t for t in inner if rows.uses[t].axes and rows.uses[t].is_written]
        self.setup: list[Statement] = []
        self.part = Var("part", (0, THREADS.bounds[1] - 1))
        self.parts = self.named("parts", self.count_parts())
        self.copies = {t: replace(t, shape=(self.parts, *t.shape)) for t in ordered(rows.shared)}
        if build.is_const(self.parts, 1):
            self.copies = {}

    def named(self, name: str, value: Expr) -> Expr:
        """Computed once, before the kernel, so that a shape can mention it."""
        if not value.args:
            return value
        scalar = Tensor(name, INT)
        self.setup.append(Store(scalar, (), value))
        return build.minimum(build.maximum(scalar[()], value.bounds[0]), value.bounds[1])

    def count_parts(self) -> Expr:
        if not self.setting.allows("use_threads"):
            return build.const(1)
        copied = build.affine((build.product(t.shape), WORK_PER_COPIED_ELEMENT) for t in self.rows.shared)
        deserved = work(self.rows.nests, set()) // build.maximum(copied, WORK_PER_THREAD)
        return build.maximum(build.minimum(build.minimum(deserved, self.length), THREADS), 1)

    def block(self) -> Block:
        rows, setting, machine = self.rows, self.setting, self.setting.machine
        row_bytes = build.affine(
            (build.product(n for axis, n in enumerate(t.shape) if axis != min(use.axes)), BYTES[t.dtype])
            for t, use in rows.uses.items()
            if use.axes
        )
        fitting = build.const(machine.cache_bytes // 4) // build.maximum(row_bytes, 1)
        total = max(setting.typical(self.length), 1)
        share = max(total // machine.cores, 1) if setting.allows("use_threads") else total
        typical = min(share, max(setting.typical(fitting) // 32 * 32, 16))

        # The block's height depends on the plan, so the plan is made for a height that is filled in later.
        height, first, count = Tensor("height", INT), Var("first", (-(2**63), 2**63 - 1)), Var("count")
        row = Var(rows.nests[0].var.name, (0, max(self.length.bounds[1] - 1, 0)))
        movable = frozenset(t for t, use in rows.uses.items() if not use.is_written and len(t.shape) > 1)
        around = Surroundings(
            setting, {row: typical}, movable if setting.allows("transpose_operands") else frozenset(), typical / total
        )
        layouts = (False, True) if any(len(t.shape) > 1 for t in self.inner) and typical >= 8 else (False,)
        planned = min((self.planned(row, first, count, height, last, around) for last in layouts), key=lambda p: p.cost)

        granule = planned.granules.get(row, 1)
        unit = 16 if total >= 64 * machine.cores or granule >= 16 else 1
        units = (self.length + unit - 1) // unit

        def boundary(part: Expr) -> Expr:
            offset = (units // self.parts * part + build.minimum(part, units % self.parts)) * unit
            return rows.start + build.minimum(offset, self.length)

        low, high = boundary(self.part), boundary(self.part + 1)
        if len(rows.nests) == 1 and not self.inner and all(is_over(statement, row) for statement in planned.block):
            body = substitute(planned.block, {first: low, count: high - low})
        else:
            step = max(granule, 32) if typical >= 32 else granule
            rounded = build.minimum(build.maximum(fitting // step * step, granule), build.maximum(self.length, 1))
            self.setup.append(Store(height, (), rounded))
            blocks = (high - low + height[()] - 1) // height[()]
            block = build.loop_var("block", 0, blocks)
            start = low + block * height[()]
            inner = substitute(planned.block, {first: start, count: build.minimum(height[()], high - start)})
            owned = tuple(ordered(writes(inner) - writes(rows.nests) - set(self.copies.values())))
            body = (For(block, ZERO, blocks, inner, owned),)
        return (*self.transposes(planned), *self.setup, *self.threaded(body), *self.merges())

    def planned(
        self, row: Var, first: Expr, count: Expr, height: Tensor, rows_last: bool, around: Surroundings
    ) -> Planned:
        """The nests over one block. An intermediate may have its rows last, if that suits the vector axis."""
        places = {
            tensor: contracted(tensor, min(self.rows.uses[tensor].axes), height[()], row, rows_last)
            for tensor in self.inner
        }
        places |= {tensor: own_copy(copy, self.part) for tensor, copy in self.copies.items()}
        nests = [
            replace(
                loop,
                var=row,
                start=ZERO,
                stop=count,
                body=relocate(substitute(loop.body, {loop.var: first + row}), places),
            )
            for loop in self.rows.nests
        ]
        return plan_block(tuple(nests), around, {})

    def threaded(self, body: Block) -> Block:
        clearing = []
        for tensor, copy in self.copies.items():
            index = index_over(tensor.shape)
            empty = build.const(identity(self.rows.uses[tensor].combine or "", tensor.dtype), tensor.dtype)
            clearing += nest(index, tensor.shape, Store(copy, (self.part, *index), empty))
        body = plan_block(tuple(clearing), Surroundings(self.setting, {}), {}).block + body
        outer = writes(body)
        body = promoted(body) if self.setting.allows("promote_sums") else body
        return (For(self.part, ZERO, self.parts, body, tuple(ordered(writes(body) - outer)), threaded=True),)

    def transposes(self, planned: Planned) -> Iterator[Statement]:
        for (tensor, axis), copy in planned.copies.items():
            index = index_over(copy.shape)
            source = (*index[:axis], index[-1], *index[axis:-1])
            (statement,) = nest(index, copy.shape, Store(copy, index, tensor[source]))
            plain = replace(self.setting, without=self.setting.without | {"transpose_operands"})
            rows = by_rows(statement, plain)
            yield from Kernel(rows, [], plain).block() if rows else (statement,)

    def merges(self) -> Iterator[Statement]:
        for tensor, copy in self.copies.items():
            index, part = index_over(tensor.shape), build.loop_var("part", 0, self.parts)
            merge = For(
                part, ZERO, self.parts, (Store(tensor, index, copy[part, *index], self.rows.uses[tensor].combine),)
            )
            yield from nest(index, tensor.shape, merge) if index else (one_part(merge),)


def is_over(statement: Statement, row: Var) -> bool:
    return isinstance(statement, For) and statement.var is row


def contracted(tensor: Tensor, axis: int, height: Expr, row: Var, rows_last: bool) -> Place:
    others = (*tensor.shape[:axis], *tensor.shape[axis + 1 :])
    small = replace(tensor, shape=(*others, height) if rows_last else (*others[:axis], height, *others[axis:]))
    at = len(others) if rows_last else axis

    def place(index: tuple[Expr, ...]) -> tuple[Tensor, tuple[Expr, ...]]:
        rest = (*index[:axis], *index[axis + 1 :])
        return small, (*rest[:at], row, *rest[at:])

    return place


def own_copy(copies: Tensor, part: Var) -> Place:
    return lambda index: (copies, (part, *index))
