"""Hoisting factors: what doesn't change is multiplied, or summed, apart from what does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.evaluation import certain, is_safe
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Expr, Tensor, ordered, union
from gradpipe.ir.rewrite import bottom_up, map_expressions, map_statements, replacing
from gradpipe.ir.statements import Block, Loop, Program, Statement, Store, fill, has_check
from gradpipe.passes.setting import Setting

WORTH_SUMMING_FIRST = 4  # terms saved for each one summed


def shorten_recurrences(program: Program, setting: Setting) -> Program:
    """next = s * x * x / k  ->  next = s * (x * x / k): a step then waits for one multiplication, not three."""

    def reorder(loop: Statement) -> Block:
        if not isinstance(loop, Loop):
            return (loop,)
        changing = loop.writes.union(loop.locals)

        def changes(node: Expr) -> bool:
            return not node.tensors.isdisjoint(changing)

        def split(node: Expr) -> tuple[Expr, Expr] | None:
            """As what changes, times what doesn't."""
            match node:
                case Apply("neg", (x,)):
                    return x, build.const(-1, node.dtype)
                case Apply("mul", (x, y)) if changes(x) != changes(y):
                    return (x, y) if changes(x) else (y, x)
            return None

        def regroup(node: Expr) -> Expr:
            match node:
                case Apply("mul" | "div" as op, (x, y)) if node.dtype in FLOATS and changes(x) != changes(y):
                    moving, still = (x, y) if changes(x) else (y, x)
                    if (op == "mul" or moving is x) and (parts := split(moving)):
                        return parts[0] * build.apply(op, parts[1], still)
            return node

        return map_expressions([loop], bottom_up(regroup, changes))

    return replace(program, body=map_statements(program.body, reorder))


def name_invariants(program: Program, setting: Setting) -> Program:
    """loop: next = s * (x * x)  ->  q = x * x; loop: next = s * q

    The adjoint then sums the derivative for `q` over the steps, and takes it on to `x` just once.
    """

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        for loop in block:
            if not (isinstance(loop, Loop) and scope.is_in_nest) or has_check(loop):
                yield loop
                continue
            changing = loop.writes.union(loop.locals)
            sure = certain(*(store.value for store in loop.body if isinstance(store, Store)))
            still = {node for node in sure if loop.var not in node.free and node.tensors.isdisjoint(changing)}
            largest = {arg for node in sure - still for arg in node.args if arg in still}
            names = {}
            for node in ordered(largest):
                if isinstance(node, Apply) and node.dtype in FLOATS and node.tensors and not node.may_fault:
                    scalar = Tensor("invariant", node.dtype, (), ordered(changing)[0].stage)
                    names[node] = scalar[()]
                    yield Store(scalar, (), build.select(loop.start < loop.stop, node, 0))
            yield replace(loop, body=map_expressions(loop.body, replacing(names)))

    return each_block(program, transform)


def sum_factors_first(program: Program, setting: Setting) -> Program:
    """for n, d, e: y[e] += a[d, e] * b[n, d]  ->  for n, d: t[d] += b[n, d]; for d, e: y[e] += a[d, e] * t[d]"""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        for statement in block:
            box = Nest.of(statement)
            yield from (not scope.is_in_nest and is_contraction(box) and factored(box, scope, setting)) or [statement]

    return each_block(program, transform)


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
        known = (
            reduce(lambda f, loop: f.inside(loop.var, loop.start, loop.stop), loops, Facts()) for loops in (first, rest)
        )
        if all(map(is_safe, (inside, outside), known)):
            target, index = store.tensor, tuple(loop.var for loop in kept)
            shape = tuple(loop.stop for loop in kept)
            total = Tensor(f"{target.name}_sum", inside.dtype, shape, target.stage, target.is_derivative)
            runs = build.all_of(loop.stop > 0 for loop in summed)  # an empty sum is 0, even of infinite terms
            product = build.select(runs, build.apply(store.value.op, outside, total[index]), 0)
            summing = wrap(first, [Store(total, index, inside, "add")])
            return (*fill(total, 0), *summing, *wrap(rest, [replace(store, value=product)]))
    return ()
