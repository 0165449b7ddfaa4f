"""Sums, ranges and subscripts that mean the same get one spelling, which is the one that later passes look for."""

from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import commute, dependence
from gradpipe.ir.analysis.facts import is_small
from gradpipe.ir.analysis.scopes import Scope, each_sequence, each_statement
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Load
from gradpipe.ir.rewrite import bottom_up, map_expressions, rename, substitute
from gradpipe.ir.statements import Block, For, Program, Statement, Store
from gradpipe.ir.views import JOINED
from gradpipe.passes.setting import Setting


def respell(program: Program, setting: Setting) -> Program:
    body = map_expressions(program.body, bottom_up(with_boundaries, lambda node: bool(node.tensors)))
    return each_sequence(each_statement(replace(program, body=body), as_offsets), as_one_sum)


def as_one_sum(block: Block, scope: Scope) -> Block:
    """t = 0; for j: t += a[i, j]; y += t  ->  for j: y += a[i, j]"""
    match block:
        case Store(inner, (), Const(0), None), For() as loop, Store(outer, (), Load(same, ()), "add") if inner is same:
            is_summed = loop.writes - loop.reads >= {inner} and commute(dependence(loop).uses[inner]) == "add"
            if is_summed and inner in scope.private and outer not in loop.reads and inner.dtype == outer.dtype:
                return rename([loop], {inner: outer})
    return block


def as_offsets(loop: Statement, scope: Scope) -> Block:
    """for u in range(i, i + 3): x[u]  ->  for r in range(3): x[i + r]"""
    outer = {each.var for each in scope.loops}
    if not isinstance(loop, For) or outer.isdisjoint(loop.start.free) or loop.start.tensors | loop.stop.tensors:
        return (loop,)
    if not (is_small(loop.start, loop.stop) and scope.can_shape(count := loop.stop - loop.start)):
        return (loop,)
    var = build.loop_var(loop.var.name, 0, count)
    body = substitute(loop.body, {loop.var: loop.start + var})
    return (replace(loop, var=var, start=build.const(0), stop=count, body=body),)


def with_boundaries(node: Expr) -> Expr:
    """x[(i + 1) % N] wraps and x[max(i - 1, 0)] is clamped, given that a load is in bounds."""
    if not isinstance(node, Load) or any(part is JOINED or is_quotient(part) for part in node.args):
        return node  # as in a reshape, where a remainder is no boundary
    return build.load(node.tensor, map(as_boundary, node.args, node.tensor.shape))


def is_quotient(position: Expr) -> bool:
    return isinstance(position, Apply) and position.op == "floordiv"


def as_boundary(position: Expr, extent: Expr) -> Expr:
    match position:
        case _ if position.reads_array:
            return position
        case Apply("mod", (Affine(exact=True) as inner, period)) if period is extent:
            is_literal = isinstance(extent, Const) and extent.value > 0
            turns = round(inner.offset / extent.bounds[0]) if is_literal else build.terms(inner)[0].get(extent, 0)
            return build.apply("wrap_index", inner - turns * extent, extent)
    inside = unclamped(position, extent)
    return position if inside is position else build.apply("clamp_index", inside, extent)


def unclamped(position: Expr, extent: Expr) -> Expr:
    if isinstance(position, Apply) and position.op in ("min", "max"):
        for inner, end in position.args, position.args[::-1]:
            if end is (extent - 1 if position.op == "min" else build.const(0)):
                return unclamped(inner, extent)
    return position
