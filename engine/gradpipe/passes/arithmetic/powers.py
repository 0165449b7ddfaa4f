"""A power whose exponent is a small whole number, or half of one, takes far less than `pow` does."""

from dataclasses import replace
from functools import reduce
from itertools import accumulate
from math import inf

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Apply, Const, Expr
from gradpipe.ir.rewrite import bottom_up, map_expressions
from gradpipe.ir.statements import Program
from gradpipe.passes.setting import Setting

BITS, LARGEST_ROOT = 7, 4


def multiply_out_powers(program: Program, setting: Setting) -> Program:
    """x ** k  ->  (x if k & 1 else 1) * (x * x if k & 2 else 1) * ..., whose squares leave a loop over `k`.

    x ** 1.5  ->  x * sqrt(x)
    """
    return replace(program, body=map_expressions(program.body, bottom_up(multiplied, lambda node: bool(node.free))))


def multiplied(node: Expr) -> Expr:
    match node:
        case Apply("pow", (x, Const(n))) if node.dtype in FLOATS and n % 1 == 0.5 and abs(n) < LARGEST_ROOT:
            size = build.apply("abs", x)
            root = build.apply("sqrt", build.select((x < 0) & (x > -inf), x, size))
            power = reduce(Expr.__mul__, [size] * int(abs(n)), root)
            return power if n > 0 else 1 / power
        case Apply("pow", (x, y)) if (k := whole_number(y)) is not None:
            count = min(max(k.bounds[1], 1).bit_length(), BITS)
            squares = accumulate(range(count - 1), lambda square, _: square * square, initial=x)
            factors = (build.select(build.equal(k & (1 << bit), 0), 1, square) for bit, square in enumerate(squares))
            return build.select(build.within(k, 0, 1 << BITS), reduce(Expr.__mul__, factors), node)
    return node


def whole_number(exponent: Expr) -> Expr | None:
    """The integer that a float was made from. A derivative has taken 1 from it."""
    match exponent:
        case Apply("cast", (integer,)) if integer.dtype == INT and exponent.dtype in FLOATS and integer.free:
            return integer
        case Apply("sub", (larger, Const(1))) if (k := whole_number(larger)) is not None:
            return k - 1
    return None
