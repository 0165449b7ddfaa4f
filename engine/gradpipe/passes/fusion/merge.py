"""Value and gradient in one sweep: nests over the same iterations become one, and share their subexpressions."""

from dataclasses import dataclass

from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import Use, dependence
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.analysis.scopes import each_sequence
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.rewrite import substitute
from gradpipe.ir.statements import Block, For, Program, Statement, has_check, has_threads
from gradpipe.passes.fusion.cluster import cluster
from gradpipe.passes.fusion.conditions import with_shared_conditions
from gradpipe.passes.memory.registers import with_scalars
from gradpipe.passes.setting import Setting


@dataclass(frozen=True)
class Sweep:
    """Nests that can become one, and the variables of the loops in their bodies."""

    nests: tuple[Nest, ...]
    uses: dict[tuple[Tensor, int], Use]  # for the loop at each depth
    inner: frozenset[Var]

    def block(self) -> Block:
        first, *rest = self.nests
        body = [*first.body, *(s for box in rest for s in substitute(box.body, first.matching(box) or {}))]
        added = [local for box in rest for local in box.loops[-1].locals]
        return (first.with_locals(added, with_shared_conditions(body)) if rest else first).block()


def merge_nests(program: Program, setting: Setting) -> Program:
    """
    for i: t[i] = exp(x[i])                 for i:
    for i: loss += t[i]              ->         t = exp(x[i])
    for i: d_x[i] = t[i]                        loss += t
                                                d_x[i] = t
    """
    return each_sequence(program, lambda block, scope: merged(block, scope.private))


def merged(block: Block, private: frozenset[Tensor]) -> Block:
    if sum(isinstance(statement, For) for statement in block) < 2:
        return block
    groups = cluster(block, mergeable, join)
    block = tuple(s for group in groups for s in (group.summary.block() if group.summary else group.statements))
    uses = Uses(block)
    inner = {tensor for tensor in private if len({*uses.readers[tensor], *uses.writers[tensor]}) == 1}
    return tuple(result for statement in block for result in with_scalars(statement, inner))


def mergeable(statement: Statement) -> Sweep | None:
    box = Nest.of(statement)
    if not box.loops or has_check(statement) or has_threads(statement) or is_contraction(box):
        return None
    found = dependence(statement)
    if not statement.reads.isdisjoint(statement.writes) and any(map(found.is_sequential, box.vars)):
        return None
    used = statement.reads | statement.writes
    uses = {(tensor, depth): found.use_of(tensor, var) for tensor in used for depth, var in enumerate(box.vars)}
    return Sweep((box,), uses, changes(statement).variables.difference(box.vars))


def join(first: Sweep, second: Sweep) -> Sweep | None:
    box = first.nests[0]
    if box.matching(second.nests[0]) is None or not second.inner.isdisjoint(box.vars):
        return None
    met = {key: first.uses[key] & second.uses[key] for key in first.uses.keys() & second.uses.keys()}
    if any(use.is_written and not (use.combine or use.axes) for use in met.values()):
        return None
    uses = first.uses | second.uses | met
    if any(uses[tensor, 0].is_written for loop in box.loops for end in loop.expressions() for tensor in end.tensors):
        return None
    return Sweep(first.nests + second.nests, uses, first.inner | second.inner)
