"""Subscripts that divide the vector loop's variable, which would make every access a gather, are made affine."""

from dataclasses import replace
from functools import partial

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, is_guarded, literal_trips, wrap
from gradpipe.ir.expr import Apply, Expr, nodes
from gradpipe.ir.rewrite import map_expressions, relocate, replacing, with_fresh_locals
from gradpipe.ir.statements import Block, For, Statement, expressions_in, may_fail, remembered
from gradpipe.ir.views import rejoined

DIVISIONS = "floordiv", "mod"


def without_divisions(statement: Statement) -> Block:
    if not isinstance(statement, For) or not has_division(statement):
        return (statement,)
    # A reshape divides a position among the axes, only for the address to put it together again.
    places = {t: partial(lambda t, index: (t, rejoined(index, t.shape)), t) for t in dependence(statement).uses}
    (statement,) = relocate([statement], places)
    return split_by_divisor(statement) or (statement,)


@remembered
def has_division(statement: Statement) -> bool:
    own = (isinstance(node, Apply) and node.op in DIVISIONS for node in nodes(*statement.expressions()))
    return any(own) or any(map(has_division, statement.children()))


def split_by_divisor(whole: Statement) -> Block:
    """for k: y[k] = x[k // n, c, k % n]  ->  for q: for r in range(n): y[q * n + r] = x[q, c, r], and the rest of k."""
    box = Nest.of(whole)
    *outer, loop = box.loops
    if (divisor := divisor_of(loop, box)) is None or not box.is_box or any(map(is_guarded, box.loops)):
        return ()
    if not build.is_const(loop.start, 0) or may_fail(whole) or any(map(dependence(whole).is_sequential, box.vars)):
        return ()
    count = build.maximum(loop.stop, 0) // divisor
    q, r = build.loop_var(loop.var.name, 0, count), build.loop_var(loop.var.name, 0, divisor)
    parts = replacing({loop.var // divisor: q, loop.var % divisor: r, loop.var: q * divisor + r})
    loops = For(q, loop.start, count, ()), replace(loop, var=r, stop=divisor)
    rest = replace(loop, start=count * divisor)
    left_over = () if literal_trips(rest) == 0 else with_fresh_locals(wrap([*outer, rest], box.body))
    return wrap([*outer, *loops], map_expressions(box.body, parts)) + left_over


def divisor_of(loop: For, box: Nest) -> Expr | None:
    for node in nodes(*expressions_in(box.body)):
        match node:
            case Apply("floordiv" | "mod", (dividend, divisor)) if dividend is loop.var and divisor.bounds[0] > 0:
                if changes(box.loops[0]).spare(divisor) and not divisor.reads_array:
                    return divisor
    return None
