"""Value and gradient in one sweep: nests over the same iterations become one, and share their subexpressions."""

from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import accesses, aligned_axes, commute, dependence
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.analysis.scopes import each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Tensor
from gradpipe.ir.rewrite import substitute
from gradpipe.ir.statements import (
    Block,
    For,
    Program,
    Statement,
    has_check,
    has_threads,
    reads,
    writes,
)
from gradpipe.passes.fusion.cluster import cluster
from gradpipe.passes.fusion.conditions import with_shared_conditions
from gradpipe.passes.memory.registers import with_scalars
from gradpipe.passes.setting import Setting


def merge_nests(program: Program, setting: Setting) -> Program:
    """
    for i: t[i] = exp(x[i])                 for i:
    for i: loss += t[i]              ->         t = exp(x[i])
    for i: d_x[i] = t[i]                        loss += t
                                                d_x[i] = t
    """
    return each_block(program, lambda block, scope: merged(block, scope.private))


def merged(block: Block, private: frozenset[Tensor]) -> Block:
    if sum(isinstance(statement, For) for statement in block) < 2:
        return block
    groups = cluster(block, mergeable, join)
    block = tuple(s for group in groups for s in (group.summary.block() if group.summary else group.statements))
    uses = Uses(block)
    inner = {tensor for tensor in private if len({*uses.readers[tensor], *uses.writers[tensor]}) == 1}
    return tuple(result for statement in block for result in with_scalars(statement, inner))


def mergeable(statement: Statement) -> Nest | None:
    box = Nest.of(statement)
    if not box.loops or has_check(statement) or has_threads(statement) or is_contraction(box):
        return None
    is_scan = not statement.reads.isdisjoint(statement.writes)
    return None if is_scan and any(map(dependence(statement).is_sequential, box.vars)) else box


def join(first: Nest, second: Nest) -> Nest | None:
    if (same := first.matching(second)) is None:
        return None
    if any(changes(statement).variables.intersection(first.vars) for statement in second.body):
        return None
    if any(end.tensors & writes(first.body + second.body) for loop in first.loops for end in loop.expressions()):
        return None
    body = substitute(second.body, same)
    met = (writes(first.body) & (reads(body) | writes(body))) | (reads(first.body) & writes(body))
    uses = accesses(s for s in first.body + body if not (met.isdisjoint(s.reads) and met.isdisjoint(s.writes)))
    if not all(t in uses and (commute(uses[t]) or all(aligned_axes(v, uses[t]) for v in first.vars)) for t in met):
        return None
    return first.with_locals(second.loops[-1].locals, with_shared_conditions(first.body + body))
