"""Loop fission: every store gets a nest of its own, so that later passes can fuse them as they see fit.

A reduction's result becomes a tensor on the way. Before differentiation, that is what saves it for the adjoint.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, is_guarded, is_read_from_data, wrap
from gradpipe.ir.analysis.scopes import Scope, each_statement, pinned
from gradpipe.ir.expr import Tensor, Var, union
from gradpipe.ir.rewrite import at_row, rehoused, relocate, with_body
from gradpipe.ir.statements import Block, For, If, Loop, Program, Statement, loads, may_fail, walk
from gradpipe.passes.setting import Setting

MATRIX = 256  # elements


def distribute(program: Program, setting: Setting) -> Program:
    """
    for i:                                  for i: t[i] = 0
        t = 0                        ->     for i: for j: t[i] += a[i, j]
        for j: t += a[i, j]                 for i: y[i] = exp(t[i])
        y[i] = exp(t)
    """

    def rule(statement: Statement, scope: Scope) -> Iterable[Statement]:
        return in_step(statement, scope, setting) or map(unswitched, split(statement, scope))

    return each_statement(program, rule)


def in_step(statement: Statement, scope: Scope, setting: Setting) -> Block:
    """for b: for t: h[b, t] = w @ h[b, t - 1]  ->  for t: for b: ..., so that each step is a matrix product."""
    box = Nest.of(statement)
    if len(box.loops) != 2 or not box.is_box or any(map(is_guarded, box.loops)) or may_fail(statement):
        return ()
    rows, steps = box.loops
    is_sequential = dependence(statement).is_sequential
    shared = (n.tensor for n in loads(box.body) if len(n.args) > 1 and n.free.isdisjoint(box.vars))
    has_matrix = any(t not in changes(statement).tensors and setting.elements(t.shape) >= MATRIX for t in shared)
    if not (has_matrix and is_sequential(steps.var)) or is_sequential(rows.var):
        return ()
    inner = split(replace(rows, body=box.body, locals=steps.locals), replace(scope, loops=(*scope.loops, steps)))
    return rehoused(replace(steps, body=(statement,), locals=()), map(unswitched, inner))


def unswitched(statement: Statement) -> Statement:
    """for i: if c: for j: S  ->  if c: for i: for j: S, so that the loops are one nest."""
    match statement:
        case For(body=(If(condition, (For(),) as body),)) if changes(statement).spare(condition):
            if not (condition.reads_array or condition.may_fault or is_guarded(statement)):
                return If(condition, (replace(statement, body=body),))
    return statement


def split(statement: Statement, scope: Scope) -> Block:
    if len(statement.children()) < 2:
        return (statement,)
    if isinstance(statement, If) and scope.is_in_nest and statement.condition.tensors.isdisjoint(statement.writes):
        return tuple(If(statement.condition, (child,)) for child in statement.body)
    if not isinstance(statement, For) or is_read_from_data(statement):
        return (statement,)  # a sparse structure is walked once
    if dependence(statement).is_sequential(statement.var):
        return (statement,)
    stepped = union(loop.reads | loop.writes for loop in walk(statement.body) if isinstance(loop, Loop))
    fixed, changing = pinned(statement.body) | stepped, changes(statement).tensors - statement.writes
    can_grow = build.is_const(statement.start, 0) and scope.can_shape(statement.stop)

    def partners(local: Tensor) -> frozenset[Tensor]:
        """A search's tensors are overwritten together. The adjoint could not repeat it if only some were kept."""
        searches = (child for child in statement.body if local in child.writes and child.reads & child.writes)
        return union(search.writes for search in searches).intersection(statement.locals) | {local}

    @cache
    def grows(local: Tensor) -> bool:
        is_regular = all(extent.tensors.isdisjoint(changing) for tensor in partners(local) for extent in tensor.shape)
        return can_grow and is_regular and fixed.isdisjoint(partners(local))

    # Statements stay together from the first to the last use of a local that can't gain an axis.
    last = {tensor: position for position, s in enumerate(statement.body) for tensor in s.reads | s.writes}
    runs: list[list[Statement]] = []
    until = -1
    for position, child in enumerate(statement.body):
        if position > until:
            runs.append([])
        runs[-1].append(child)
        kept = (local for local in (child.reads | child.writes).intersection(statement.locals) if not grows(local))
        until = max([until, *(last[local] for local in kept)])

    def users(local: Tensor) -> int:
        return sum(any(local in child.reads or local in child.writes for child in run) for run in runs)

    crossing = union(partners(local) for local in statement.locals if users(local) > 1)
    shared = (local for local in statement.locals if local in crossing)
    places = {local: at_row(replace(local, shape=(statement.stop, *local.shape)), statement.var) for local in shared}
    shell = replace(statement, locals=tuple(local for local in statement.locals if local not in places))
    return tuple(part for run in runs for part in with_body(shell, relocate(run, places)))


def order_loops(program: Program, setting: Setting) -> Program:
    """for j: for i: y[j] += x[i, j]  ->  for i: for j: y[j] += x[i, j]

    However a reduction was written, it then walks its operand as the nests around it do, and can fuse with them.
    """

    def rule(statement: Statement, scope: Scope) -> Block:
        box = Nest.of(statement)
        if scope.is_in_nest or len(box.loops) < 2 or not box.is_box or any(map(is_guarded, box.loops)):
            return (statement,)
        found = dependence(statement)
        orders = {use.index for uses in found.uses.values() for use in uses if set(use.index or ()) >= set(box.vars)}
        loops = {loop.var: loop for loop in box.loops}
        walks = {
            tuple(dict.fromkeys(loops[var] for var in index or () if isinstance(var, Var) and var in loops))
            for index in orders
        }
        if len(walks) != 1 or box.loops in walks or is_contraction(box) or any(map(found.is_sequential, box.vars)):
            return (statement,)
        return wrap(box.reordered(*walks), box.body)

    return each_statement(program, rule)
