"""Signs and doublings join a factor that changes less often than the product, and so leave its loops."""

from collections import Counter
from dataclasses import replace
from functools import cache
from math import frexp

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Const, Expr, nodes
from gradpipe.ir.rewrite import map_expressions, rebuild
from gradpipe.ir.statements import Program, walk
from gradpipe.passes.setting import Setting


def hoist_signs(program: Program, setting: Setting) -> Program:
    """2 * (-e[i, j] * w[j])  ->  e[i, j] * (-2 * w[j]), which rounds alike."""
    roots = [part for statement in walk(program.body) for part in statement.expressions()]
    uses = Counter([*roots, *(arg for node in nodes(*roots) for arg in node.args)])

    def absorbed(factor: float, node: Expr) -> Expr | None:
        """The product times the factor, if that takes no more work in the product's loops."""
        if not (isinstance(node, Apply) and node.op in ("mul", "chain")):
            return None
        if node.op == "mul" and abs(factor) != 1:
            return None  # a user's own product must overflow just where it would have
        for side, (one, other) in enumerate((node.args, node.args[::-1])):
            is_steady = not one.reads_array or not one.free >= other.free
            scaled = factor * visit(one) if is_steady else absorbed(factor, one) if uses[one] == 1 else None
            if scaled is not None:
                return build.apply(node.op, *((visit(other), scaled) if side else (scaled, visit(other))))
        return None

    @cache
    def visit(node: Expr) -> Expr:
        if node.dtype in FLOATS and node.free:
            factor, rest = 1.0, node
            while (parts := split_off(rest)) and (rest is node or uses[rest] <= 1):
                factor, rest = factor * parts[0], parts[1]
            if factor != 1 and uses[rest] <= 1 and (moved := absorbed(factor, rest)) is not None:
                return moved
        return rebuild(node, [visit(arg) for arg in node.args])

    return replace(program, body=map_expressions(program.body, visit))


def split_off(node: Expr) -> tuple[float, Expr] | None:
    """A sign or a power of two, and what it multiplies."""
    match node:
        case Apply("neg", (x,)):
            return -1, x
        case Apply("mul", (Const(value), x)) if abs(frexp(value)[0]) == 0.5 and abs(frexp(value)[1]) <= 4:
            return value, x
        case Apply("mul" | "chain" as op, (Apply("neg", (x,)), y)):
            return -1, build.apply(op, x, y)
    return None
