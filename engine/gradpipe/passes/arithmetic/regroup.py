"""Regrouping by loop depth: a factor joins those that change as seldom as it does, and so leaves the inner loops."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from math import frexp, inf, prod

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.evaluation import is_safe
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, facts_in, wrap
from gradpipe.ir.analysis.scopes import Scope, each_statement
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Const, Expr, Tensor, nodes, union
from gradpipe.ir.rewrite import bottom_up, map_expressions, map_statements, rebuild
from gradpipe.ir.statements import Block, Loop, Program, Statement, Store, expressions_in, fill, walk
from gradpipe.passes.setting import Setting

WORTH_SUMMING_FIRST = 4  # terms saved for each one summed
PRODUCTS = ("mul", "chain")
# They round anyway, and turn an error in the last bit of a small operand into no more than that.
FORGIVING = ("exp", "expm1", "sigmoid", "softplus", "tanh", "erf", "logaddexp", "gap", "chain")


def absorbed(
    scale: Callable[[Expr], Expr], node: Expr, is_steady: Callable[[Expr, Expr], bool], opens: Callable[[Expr], bool]
) -> Expr | None:
    """A product with one factor scaled: one that `is_steady` beside the other, within the products that it `opens`."""
    if isinstance(node, Apply) and node.op in PRODUCTS and opens(node):
        for side, (one, other) in enumerate((node.args, node.args[::-1])):
            scaled = scale(one) if is_steady(one, other) else absorbed(scale, one, is_steady, opens)
            if scaled is not None:
                return build.apply(node.op, *((other, scaled) if side else (scaled, other)))
    return None


def shorten_recurrences(program: Program, setting: Setting) -> Program:
    """next = s * x * x / k  ->  next = s * (x * x * (1 / k)): a step then waits for one multiplication, not three."""

    def reorder(loop: Statement) -> Block:
        def moves(node: Expr) -> bool:
            return not node.tensors.isdisjoint(changes(loop).tensors)

        def scaled(op: str, still: Expr, factor: Expr) -> Expr:
            is_count = op == "div" and is_whole(still) and bool(factor.tensors)
            return factor * (1 / still) if is_count else build.apply(op, factor, still)

        def regroup(node: Expr) -> Expr:
            match node:
                case Apply("mul" | "div" as op, (x, y)) if node.dtype in FLOATS and moves(x) != moves(y):
                    moving, still = (x, y) if moves(x) else (y, x)
                    if op == "mul" and isinstance(moving, Apply) and moving.op == "neg":
                        return moving.args[0] * -still
                    # Whole numbers multiply exactly, and their quotient may be whole only in the order written.
                    if op == "mul" or (moving is x and not any(map(is_whole, moving.args))):
                        found = absorbed(
                            partial(scaled, op, still), moving, lambda a, _: not moves(a), is_plain_product
                        )
                        return node if found is None else found
            return node

        return map_expressions([loop], bottom_up(regroup, moves)) if isinstance(loop, Loop) else (loop,)

    return replace(program, body=map_statements(program.body, reorder))


def is_plain_product(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op == "mul"


def is_whole(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op == "cast" and node.args[0].dtype not in FLOATS


def hoist_signs(program: Program, setting: Setting) -> Program:
    """2 * (-e[i, j] * w[j])  ->  e[i, j] * (-2 * w[j]), which rounds alike."""
    roots = expressions_in(program.body)
    uses = Counter([*roots, *(arg for node in nodes(*roots) for arg in node.args)])

    def is_steady(one: Expr, other: Expr) -> bool:
        return not one.reads_array or not one.free >= other.free

    @cache
    def visit(node: Expr) -> Expr:
        factor, rest = 1.0, node
        while node.dtype in FLOATS and node.free and (parts := split_off(rest)) and (rest is node or uses[rest] <= 1):
            factor, rest = factor * parts[0], parts[1]

        def opens(product: Expr) -> bool:
            """A user's own product must overflow just where it would have."""
            return uses[product] <= 1 and (abs(factor) == 1 or not is_plain_product(product))

        moved = absorbed(lambda one: factor * one, rest, is_steady, opens) if factor != 1 else None
        result = node if moved is None else moved
        return rebuild(result, [visit(arg) for arg in result.args])

    return replace(program, body=map_expressions(program.body, visit))


def split_off(node: Expr) -> tuple[float, Expr] | None:
    """A sign or a small power of two, and what it multiplies."""
    match node:
        case Apply("neg", (x,)):
            return -1, x
        case Apply("mul", (Const(value), x)) if abs(frexp(value)[0]) == 0.5 and abs(frexp(value)[1]) <= 4:
            return value, x
        case Apply("mul" | "chain" as op, (Apply("neg", (x,)), y)):
            return -1, build.apply(op, x, y)
    return None


def use_reciprocals(program: Program, setting: Setting) -> Program:
    """exp(x[i] / d)  ->  exp(x[i] * (1 / d)), since a division costs as much as a dozen multiplications.

    `x / x` must be 1, so a quotient stays one unless it is only scaled, on its way to a derivative or an exponential.
    """
    exact: set[tuple[Expr, bool]] = set()
    stack = [(part, True) for statement in walk(program.body) for part in statement.expressions()]
    while stack:
        if (use := stack.pop()) not in exact:
            exact.add(use)
            op = use[0].op if isinstance(use[0], Apply) else None
            is_seen = op not in FORGIVING and not (op == "eq" and build.is_const(use[0].args[1], -inf))
            stack += ((arg, use[1] if op in ("mul", "div", "neg") else is_seen) for arg in use[0].args)

    @cache
    def visit(node: Expr) -> Expr:
        result = rebuild(node, [visit(arg) for arg in node.args])
        is_quotient = isinstance(result, Apply) and result.op == "div"
        return inverted(result.args[0], result.args[1], (node, True) in exact) if is_quotient else result

    return replace(program, body=map_expressions(program.body, visit))


def inverted(dividend: Expr, divisor: Expr, is_exact: bool) -> Expr:
    largest_inverted = float(1 / np.finfo(divisor.dtype).tiny)  # the reciprocal of more is subnormal, and so 0
    if isinstance(divisor, Const):
        is_harmless = abs(frexp(divisor.value)[0]) == 0.5 or not is_exact
        is_normal = 1 / largest_inverted <= abs(divisor.value) <= largest_inverted
        return dividend * (1 / divisor) if is_harmless and is_normal else dividend / divisor
    is_shared = divisor.free < dividend.free or (is_whole(divisor) and not divisor.tensors)
    if is_exact or not is_shared or not dividend.tensors or is_whole(dividend):
        return dividend / divisor
    if is_whole(divisor):
        return dividend * (1 / divisor)
    scale = build.select(build.apply("abs", divisor) > largest_inverted, build.const(0.25, divisor.dtype), 1)
    return dividend * scale * (1 / (divisor * scale))


def sum_factors_first(program: Program, setting: Setting) -> Program:
    """for n, d, e: y[e] += a[d, e] * b[n, d]  ->  for n, d: t[d] += b[n, d]; for d, e: y[e] += a[d, e] * t[d]"""

    def rule(statement: Statement, scope: Scope) -> Block:
        box = Nest.of(statement)
        return (not scope.is_in_nest and is_contraction(box) and factored(box, scope, setting)) or (statement,)

    return each_statement(program, rule)


def factored(box: Nest, scope: Scope, setting: Setting) -> Block:
    (store,) = box.body
    assert isinstance(store, Store) and isinstance(store.value, Apply)
    fixed = union(part.free for part in store.index) | union(loop.start.free | loop.stop.free for loop in box.loops)
    trips = setting.ranges(box.loops)
    for outside, inside in (store.value.args, store.value.args[::-1]):
        summed = [loop for loop in box.loops if loop.var not in fixed | outside.free]
        first = [loop for loop in box.loops if loop.var in inside.free or loop in summed]
        kept = [loop for loop in first if loop not in summed]
        rest = [loop for loop in box.loops if loop not in summed]
        saved = min(prod(trips[loop.var] for loop in summed), prod(trips[o.var] for o in box.loops if o not in first))
        is_box = all(build.is_const(loop.start, 0) and scope.can_shape(loop.stop, box.vars) for loop in first)
        if saved < WORTH_SUMMING_FIRST or not is_box:
            continue
        # Each factor is now evaluated also where the other's loops are empty.
        if is_safe(inside, facts_in(first)) and is_safe(outside, facts_in(rest)):
            target, index = store.tensor, tuple(loop.var for loop in kept)
            shape = tuple(loop.stop for loop in kept)
            total = Tensor(f"{target.name}_sum", inside.dtype, shape, target.stage, target.is_derivative)
            runs = build.all_of(loop.stop > 0 for loop in summed)  # an empty sum is 0, even of infinite terms
            product = build.select(runs, build.apply(store.value.op, outside, total[index]), 0)
            summing = wrap(first, [Store(total, index, inside, "add")])
            return (*fill(total, 0), *summing, *wrap(rest, [replace(store, value=product)]))
    return ()
