"""A power whose exponent is a small whole number takes a few multiplications, where `pow` takes sixty."""

from dataclasses import replace
from functools import reduce

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Apply, Const, Expr
from gradpipe.ir.rewrite import bottom_up, map_expressions
from gradpipe.ir.statements import Program
from gradpipe.passes.setting import Setting

BITS = 7


def multiply_out_powers(program: Program, setting: Setting) -> Program:
    """x ** k  ->  (x if k & 1 else 1) * (x * x if k & 2 else 1) * ..., whose squares leave a loop over `k`."""

    def multiplied(node: Expr) -> Expr:
        if not (isinstance(node, Apply) and node.op == "pow") or (k := whole_number(node.args[1])) is None:
            return node
        square, factors = node.args[0], []
        for bit in range(min(max(k.bounds[1], 1).bit_length(), BITS)):
            factors.append(build.select(build.equal(k & (1 << bit), 0), 1, square))
            square = square * square
        return build.select(build.within(k, 0, 1 << BITS), reduce(Expr.__mul__, factors), node)

    return replace(program, body=map_expressions(program.body, bottom_up(multiplied, lambda node: bool(node.free))))


def whole_number(exponent: Expr) -> Expr | None:
    """The integer that a float was made from. A derivative has taken 1 from it."""
    match exponent:
        case Apply("cast", (integer,)) if integer.dtype == INT and exponent.dtype in FLOATS and integer.free:
            return integer
        case Apply("sub", (larger, Const(1))) if (k := whole_number(larger)) is not None:
            return k - 1
    return None
