"""Division costs as much as a dozen multiplications, so a divisor that many elements share is inverted once."""

from dataclasses import replace

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Const, Expr
from gradpipe.ir.rewrite import map_expressions, rebuild
from gradpipe.ir.statements import Program
from gradpipe.schedule.setting import Setting

STEPS = ("floor", "ceil", "round", "floordiv", "mod")


def use_reciprocals(program: Program, setting: Setting) -> Program:
    """x[i] / d  ->  x[i] * (1 / d), except under a rounding or a comparison, which would show the last bit."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node.dtype not in FLOATS or (isinstance(node, Apply) and node.op in STEPS):
            return node
        if node not in done:
            result = rebuild(node, [visit(arg) for arg in node.args])
            done[node] = inverted(*result.args) if isinstance(result, Apply) and result.op == "div" else result
        return done[node]

    return replace(program, body=map_expressions(program.body, visit))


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


def is_whole(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op == "cast" and node.args[0].dtype not in FLOATS
