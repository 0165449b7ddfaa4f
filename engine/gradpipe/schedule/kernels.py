"""Cutting a program into kernels for the CPU. What is left outside them runs on the calling thread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradpipe.ir.expr import Tensor, ordered
from gradpipe.ir.statements import Block, For, Program, Statement, writes
from gradpipe.schedule.cluster import cluster
from gradpipe.schedule.pointwise import Uses
from gradpipe.schedule.rows import by_rows, join
from gradpipe.schedule.scopes import pinned, rehoused
from gradpipe.schedule.setting import Setting
from gradpipe.schedule.threads import PARTS, Kernel, on_one_thread
from gradpipe.schedule.work import WORK_PER_THREAD, work

CHOICES = ("fuse_rows", "use_threads", "transpose_operands", "collapse_loops", "vectorise", "jam_loops", "promote_sums")


def make_kernels(program: Program, setting: Setting) -> Program:
    setting = replace(setting, estimates={**setting.estimates, PARTS: setting.machine.cores})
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
        block = tuple(self.kernels(block, declared - self.fixed, is_last=False))
        while any(by_rows(statement, self.setting) for statement in block):
            block = tuple(self.kernels(block, declared - self.fixed, is_last=True))
        return block

    def inside(self, statement: Statement) -> Block:
        """A loop whose steps must run in order stays here, if they are large enough for threads of their own."""
        if isinstance(statement, For):
            if by_rows(statement, self.setting):
                return (statement,)
            if self.setting.typical(work(statement.body, frozenset([statement.var]))) < 2 * WORK_PER_THREAD:
                return on_one_thread(statement, self.setting)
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
