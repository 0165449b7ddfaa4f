"""Cutting a program into kernels for the CPU. What is left outside them runs on the calling thread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradpipe.cpu.schedule.copies import Copies
from gradpipe.cpu.schedule.costs import Surroundings
from gradpipe.cpu.schedule.rows import by_rows, is_cheap_to_copy, join
from gradpipe.cpu.schedule.threads import Kernel, on_one_thread
from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import commute, dependence
from gradpipe.ir.analysis.scopes import pinned
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Tensor, ordered
from gradpipe.ir.rewrite import rehoused
from gradpipe.ir.statements import (
    THREADS,
    Block,
    For,
    Loop,
    Program,
    Statement,
    guarded,
    has_check,
    has_threads,
    walk,
    writes,
)
from gradpipe.passes.fusion.cluster import cluster
from gradpipe.passes.fusion.merge import merged
from gradpipe.passes.setting import Setting
from gradpipe.passes.work import work

ITERATION_WORK = 4  # times the usual work that a thread needs, in such a loop as `is_iteration` finds
CHOICES = (
    "make_kernels",
    "fuse_rows",
    "use_threads",
    "take_turns",
    "span_copies",
    "transpose_operands",
    "collapse_loops",
    "split_loops",
    "vectorise",
    "jam_loops",
    "stage_rows",
    "pack_panels",
    "drop_fills",
    "lift_uniform",
    "narrow_sums",
    "share_values",
    "promote_sums",
)
CODE_PRICE = 1e-5  # the share of the whole program's work that a copy of a loop's body must save
HIGHEST_PRICE = 20_000  # multiplications; or else the more layers a network had, the worse each one's tile would be


def make_kernels(program: Program, setting: Setting) -> Program:
    around = Surroundings(setting, {}, code_price=min(CODE_PRICE * setting.typical(work(program.body)), HIGHEST_PRICE))
    host = Host(around, pinned(program.body) | set(program.results), Copies())
    return replace(program, body=host.block(program.body, writes(program.body)))


def is_iteration(statement: Statement) -> bool:
    """An innermost loop that ends on its data, as a solver's does. Small arrays stay in one core's cache throughout."""
    return [s for s in walk([statement]) if isinstance(s, Loop) and s.condition is not None] == [statement]


@dataclass(frozen=True)
class Host:
    """`fixed` tensors must keep their shapes. The threads' `lasting` copies are merged after the loop around."""

    around: Surroundings
    fixed: frozenset[Tensor]
    lasting: Copies

    @property
    def setting(self) -> Setting:
        return self.around.setting

    def block(self, block: Block, declared: frozenset[Tensor]) -> Block:
        """Kernels with copies to merge go first, so that merging can fuse with what comes before and after."""
        block = tuple(result for statement in block for result in self.inside(statement))
        block = tuple(self.kernels(block, declared - self.fixed, is_last=False))
        if self.setting.allows("merge_nests") and any(map(has_threads, block)):
            block = merged(block, frozenset())
        while any(by_rows(statement, self.setting) for statement in block):
            block = tuple(self.kernels(block, declared - self.fixed, is_last=True))
        return block

    def inside(self, statement: Statement) -> Block:
        """A loop whose steps must run in order stays here, if they are large enough for threads of their own."""
        if not isinstance(statement, For | Loop):
            return rehoused(statement, self.block(statement.children(), frozenset()))
        if isinstance(statement, For):
            if by_rows(statement, self.setting):
                return (statement,)
            if (
                self.setting.typical(work(statement.body, frozenset([statement.var])))
                < 2 * self.setting.machine.thread_work
            ):
                return on_one_thread(statement, self.around)
        uses = dependence(statement).uses
        small = (
            t for t in ordered(statement.writes) if t not in self.lasting.of and is_cheap_to_copy([t], self.setting)
        )
        own = Copies.make({t: op for t in small if t not in statement.reads and (op := commute(uses[t]))}, THREADS)
        # A loop that starts where an outer one has got to, as a replay does, adds no steps to that one's.
        steps = 1 if statement.start.free else self.setting.trips(statement)
        around = replace(self.around, code_price=self.around.code_price / steps, share=self.around.share / steps)
        if is_iteration(statement):
            machine = replace(self.setting.machine, thread_work=ITERATION_WORK * self.setting.machine.thread_work)
            around = replace(around, setting=replace(self.setting, machine=machine))
        body = Host(around, self.fixed, self.lasting | own).block(statement.body, frozenset(statement.locals))
        own = own.among(writes(body))
        copies = (self.lasting | own).of.values()
        loops = (result for loop in rehoused(statement, body, outer=copies) for result in hoisted(loop))
        return (*own.clearing(), *loops, *own.merging())

    def kernels(self, block: Block, private: frozenset[Tensor], is_last: bool) -> Iterator[Statement]:
        setting = self.setting
        groups = cluster(
            block, lambda s: by_rows(s, setting, private), join if setting.allows("fuse_rows") else lambda *_: None
        )
        uses = Uses(block)
        for group in groups:
            if not group.summary or not (is_last or any(tensor.shape for tensor in group.summary.shared)):
                yield from group.statements
                continue
            positions = {t: {*uses.readers[t], *uses.writers[t]} for t in private.intersection(group.summary.uses)}
            inner = [t for t in ordered(positions) if all(group.own >> position & 1 for position in positions[t])]
            yield from Kernel(group.summary, inner, self.lasting, self.around).block()


def hoisted(loop: Statement) -> Block:
    """What every step would compute anew, such as a transposed operand, is computed once before them."""
    if not isinstance(loop, For | Loop) or has_check(loop) or build.is_const(loop.start < loop.stop, False):
        return (loop,)
    uses, changing = Uses(loop.body), loop.writes | set(loop.locals)
    carried = {carry.next for carry in loop.carries} if isinstance(loop, Loop) else set()
    before, body = [], []
    for position, statement in enumerate(loop.body):
        is_own = all(t in loop.locals and t not in carried and uses.writers[t] == [position] for t in statement.writes)
        if is_own and loop.var not in statement.free and statement.reads.isdisjoint(changing):
            before.append(statement)
            changing -= statement.writes
        else:
            body.append(statement)
    owned = tuple(local for local in loop.locals if local in changing)
    return (*guarded(loop.start < loop.stop, *before), replace(loop, body=tuple(body), locals=owned))
