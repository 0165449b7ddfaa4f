"""A power whose exponent is a small whole number, or half of one, takes far less than `pow` does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from math import inf
from typing import NamedTuple

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.evaluation import certain, unconditional
from gradpipe.ir.analysis.facts import is_small
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import chunked, is_flat, is_guarded
from gradpipe.ir.analysis.scopes import Scope, each_statement
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Apply, Const, Expr, Tensor, nodes, ordered
from gradpipe.ir.rewrite import bottom_up, map_expressions, replacing, substitute
from gradpipe.ir.statements import Block, For, Program, Statement, Store, expressions_in
from gradpipe.passes.setting import Setting

BITS, LARGEST_CONSTANT = 7, 4


class Term(NamedTuple):
    """A power whose whole exponent grows by `step` in each turn of a loop."""

    power: Expr
    base: Expr
    exponent: Expr
    step: int


def multiply_out_powers(program: Program, setting: Setting) -> Program:
    if not any(isinstance(node, Apply) and node.op == "pow" for node in nodes(*expressions_in(program.body))):
        return program
    program = each_statement(program, with_running_powers)
    return replace(program, body=map_expressions(program.body, bottom_up(multiplied, lambda node: bool(node.free))))


def with_running_powers(loop: Statement, scope: Scope) -> Block:
    """for k: y += c[k] * x ** k  ->  p = 1; for k: y += c[k] * p; p *= x, afresh for each run of steps."""
    if not isinstance(loop, For) or not (found := list(series_in(loop, scope))):
        return (loop,)
    if found[0].step < 0 and not dependence(loop).is_sequential(loop.var):
        loop = replace(loop, body=substitute(loop.body, {loop.var: loop.start + loop.stop - 1 - loop.var}))
    runs, run = chunked(loop, 1 << BITS)
    at, first = replacing({loop.var: run.at}), replacing({run.loop.var: build.const(0)})
    starts, steps, values = list[Store](), list[Store](), dict[Expr, Expr]()
    for node, x, k, step in series_in(loop, scope):
        if step > 0 and k.bounds[0] >= -(step == 1):  # a derivative starts at -1
            power, least = Tensor("power", x.dtype), build.maximum(first(at(k)), 0)
            starts.append(Store(power, (), build.apply("pow", x, build.cast(least, x.dtype))))
            steps.append(Store(power, (), build.select(at(k) < 0, 1, power[()] * reduce(Expr.__mul__, [x] * step))))
            values[node] = build.select(k < 0, 1 / x, power[()])
    body = map_expressions(map_expressions(loop.body, replacing(values)), at)
    inner = replace(run.loop, body=(*body, *steps), locals=loop.locals)
    return (replace(runs, body=(*starts, inner), locals=tuple(s.tensor for s in starts)) if values else loop,)


def series_in(loop: For, scope: Scope) -> Iterator[Term]:
    """With only one base, vectors are better along the exponents, so the base must vary with a loop outside."""
    outer = {each.var for each in scope.loops if isinstance(each, For)}
    is_plain = is_flat(loop.body) and not (loop.reverse or is_guarded(loop)) and is_small(loop.start, loop.stop)
    for node in ordered(certain(*unconditional(loop.body))) if is_plain else ():
        match node:
            case Apply("pow", (x, y)) if x.free & outer and (k := whole_number(y)) is not None and is_small(k):
                step = build.terms(k)[0].get(loop.var, 0)
                if (
                    0 < abs(step) < LARGEST_CONSTANT
                    and changes(loop).spare(x, k - step * loop.var)
                    and not node.may_fault
                ):
                    yield Term(node, x, k, step)


def multiplied(node: Expr) -> Expr:
    """x ** 1.5  ->  x * sqrt(x);  x ** k  ->  (x if k & 1 else 1) * (x * x if k & 2 else 1) * ..."""
    match node:
        case Apply("pow", (x, Const(n))) if node.dtype in FLOATS and n % 0.5 == 0 and abs(n) < LARGEST_CONSTANT:
            size = build.apply("abs", x)
            root = build.apply("sqrt", build.select((x < 0) & (x > -inf), x, size))
            factors = [root, *[size] * int(abs(n))] if n % 1 else [x] * int(abs(n))
            power = reduce(Expr.__mul__, factors, build.const(1, x.dtype))
            return node if x.may_fault else power if n >= 0 else 1 / power
        case Apply("pow", (x, y)) if (k := whole_number(y)) is not None:
            count = min(max(k.bounds[1], 1).bit_length(), BITS)
            squares = accumulate(range(count - 1), lambda square, _: square * square, initial=x)
            chosen = (build.select(build.equal(k & (1 << bit), 0), 1, square) for bit, square in enumerate(squares))
            return build.select(build.within(k, 0, 1 << BITS), reduce(Expr.__mul__, chosen), node)
    return node


def whole_number(exponent: Expr) -> Expr | None:
    """The integer that a float was made from. A derivative has taken 1 from it."""
    match exponent:
        case Apply("cast", (integer,)) if integer.dtype == INT and exponent.dtype in FLOATS and integer.free:
            return integer
        case Apply("sub", (larger, Const(1))) if (k := whole_number(larger)) is not None:
            return k - 1
    return None
