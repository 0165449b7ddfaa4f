"""Value and gradient in one sweep: nests over the same iterations become one, and share their subexpressions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import accesses, aligned_axes, commute, role
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.analysis.scopes import each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import relocate, replacing, substitute, without_axes
from gradpipe.ir.statements import (
    Block,
    For,
    If,
    Loop,
    Program,
    Statement,
    Store,
    has_check,
    has_threads,
    reads,
    stores,
    walk,
    writes,
)
from gradpipe.passes.fusion.cluster import cluster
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
    return None if is_scan and any(role(var, (statement,)) == "sequential" for var in box.vars) else box


def join(first: Nest, second: Nest) -> Nest | None:
    if len(first.loops) != len(second.loops):
        return None
    same: dict[Var, Expr] = {theirs: ours for ours, theirs in zip(first.vars, second.vars, strict=True)}
    as_ours = replacing(same)
    for ours, theirs in zip(first.loops, second.loops, strict=True):
        if ours.start is not as_ours(theirs.start) or ours.stop is not as_ours(theirs.stop):
            return None
    bound = {loop.var for loop in walk(second.body) if isinstance(loop, For | Loop)}
    bounds = frozenset().union(*(loop.start.tensors | loop.stop.tensors for loop in first.loops))
    if not bound.isdisjoint(first.vars) or bounds & writes(first.body + second.body):
        return None
    body = substitute(second.body, {old: new for old, new in same.items() if old is not new})
    met = (writes(first.body) & (reads(body) | writes(body))) | (reads(first.body) & writes(body))
    if met:
        uses = accesses(s for s in first.body + body if not met.isdisjoint(s.reads | s.writes))
        if not all(t in uses and (commute(uses[t]) or all(aligned_axes(v, uses[t]) for v in first.vars)) for t in met):
            return None
    innermost = replace(first.loops[-1], locals=first.loops[-1].locals + second.loops[-1].locals)
    return Nest((*first.loops[:-1], innermost), tuple(with_shared_conditions(first.body + body)))


def share_conditions(program: Program, setting: Setting) -> Program:
    """if c: A; if c: B  ->  if c: A; B, so that A and B share their subexpressions."""
    return each_block(program, lambda block, scope: with_shared_conditions(block))


def with_shared_conditions(body: Iterable[Statement]) -> Iterator[Statement]:
    waiting: Statement | None = None
    for statement in body:
        match waiting, statement:
            case If(first, some) as both, If(second, more) if first is second and not first.tensors & both.writes:
                waiting = If(first, tuple(with_shared_conditions(some + more)))
                continue
        if waiting:
            yield waiting
        waiting = statement
    if waiting:
        yield waiting


def with_scalars(statement: Statement, inner: set[Tensor]) -> Block:
    """Where each iteration sets and uses only its own element of a tensor, a local holds that element.

    An `inner` tensor, which nothing else uses, is then gone. Another is stored once, in place of several times.
    """
    box = Nest.of(statement)
    writers = Counter(store.tensor for store in stores(box.body))
    candidates = {tensor for tensor in statement.writes if tensor in inner or writers[tensor] > 1}
    if not (box.loops and candidates) or has_threads(statement):
        return (statement,)
    uses = accesses(box.body)
    scalars: dict[Tensor, Tensor] = {}
    kept: list[Statement] = []
    for tensor in ordered(candidates):
        first = next(child for child in box.body if tensor in child.reads | child.writes)
        if not (isinstance(first, Store) and not first.combine and tensor not in first.reads and tensor.shape):
            continue
        is_steady = not any(part.tensors or part.may_fault for part in first.index)
        if len({use.index for use in uses[tensor]}) == 1 and (tensor in inner or is_steady):
            scalars[tensor] = replace(tensor, shape=())
            kept += [] if tensor in inner else [Store(tensor, first.index, scalars[tensor][()])]
    body = relocate(box.body, {old: without_axes(new, len(old.shape)) for old, new in scalars.items()})
    innermost = replace(box.loops[-1], locals=(*box.loops[-1].locals, *scalars.values()))
    return wrap((*box.loops[:-1], innermost), (*body, *kept))
