"""Division costs as much as a dozen multiplications, so a divisor that many elements share is inverted once."""

from dataclasses import replace

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Const, Expr, nodes
from gradpipe.ir.rewrite import map_expressions, rebuild
from gradpipe.ir.statements import Program, walk
from gradpipe.passes.setting import Setting

STEPS = ("floor", "ceil", "round", "floordiv", "mod")


def use_reciprocals(program: Program, setting: Setting) -> Program:
    """x[i] / d  ->  x[i] * (1 / d), unless a rounding or a comparison of it would show the last bit."""
    everything = nodes(*(part for statement in walk(program.body) for part in statement.expressions()))
    exact = set(nodes(*filter(shows_last_bit, everything)))
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            result = rebuild(node, [visit(arg) for arg in node.args])
            is_free = node not in exact and isinstance(result, Apply) and result.op == "div"
            done[node] = inverted(*result.args) if is_free else with_one_division(result)
        return done[node]

    return replace(program, body=map_expressions(program.body, visit))


def shows_last_bit(node: Expr) -> bool:
    if not isinstance(node, Apply) or node.args[0].dtype not in FLOATS:
        return False
    is_against_inf = any(isinstance(arg, Const) and np.isinf(arg.value) for arg in node.args)
    return node.op in STEPS or (node.dtype not in FLOATS and not is_against_inf)


def inverted(dividend: Expr, divisor: Expr) -> Expr:
    is_shared = (
        divisor.free < dividend.free or isinstance(divisor, Const) or (is_whole(divisor) and not divisor.tensors)
    )
    if not is_shared or not dividend.tensors or is_whole(dividend):
        return dividend / divisor
    largest = float(1 / np.finfo(divisor.dtype).tiny)
    if isinstance(divisor, Const):
        return dividend * (1 / divisor) if 1 / largest <= abs(divisor.value) <= largest else dividend / divisor
    if is_whole(divisor):
        return dividend * (1 / divisor)
    # The reciprocal of the very largest numbers is subnormal, and would be flushed to zero.
    scale = build.select(build.apply("abs", divisor) > largest, build.const(0.25, divisor.dtype), 1)
    return dividend * scale * (1 / (divisor * scale))


def with_one_division(node: Expr) -> Expr:
    """A quotient's derivative has the reciprocal anyway."""
    match node:
        case Apply("chain", (Apply("neg", (Apply("div", (x, y)),)), inverse)) if inverse is 1 / y:
            return build.apply("chain", build.apply("chain", -x, inverse), inverse)
    return node


def is_whole(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op == "cast" and node.args[0].dtype not in FLOATS
