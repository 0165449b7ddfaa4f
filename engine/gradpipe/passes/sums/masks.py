"""A mask such as `j <= i`, written on one stage or in one range, reaches the stages before and after it.

    t[i, j] = f(i, j)                           t[i, j] = f(i, j) if j <= i else 0
    s[i, j] = t[i, j] if j <= i else -inf   ->  s[i, j] = t[i, j] if j <= i else -inf
    y[i] += exp(s[i, j] - z[i])                 y[i] += exp(s[i, j] - z[i]) if j <= i else 0

The last line assumes that `exp(-inf - z[i])` is 0, which the run tests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import ROUND_TRIP, cost, is_safe
from gradpipe.ir.analysis.facts import LEARNT_PARTS, inequality, is_small
from gradpipe.ir.analysis.invariance import largest
from gradpipe.ir.analysis.nests import Nest, facts_in, wrap
from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expansions import expanded
from gradpipe.ir.expr import Apply, Const, Expr, Load, Select, Tensor, Var, nodes, ordered
from gradpipe.ir.rewrite import bottom_up, map_expressions, replacing
from gradpipe.ir.statements import (
    Block,
    For,
    If,
    Notice,
    Program,
    Statement,
    Store,
    expressions_in,
    index_over,
    loads,
    may_fail,
    with_notice,
)
from gradpipe.passes.memory.inline import inlining
from gradpipe.passes.setting import Setting
from gradpipe.passes.sums.terms import Sum, tests_in, zero_test

LONG_AXIS = 64  # a mask on shorter ones leaves out too few whole vectors


def spread_masks(program: Program, setting: Setting) -> Program:
    if not setting.may_assume:
        return program
    misjudged = Tensor("not_zero", INT)

    def transform(block: Block, scope: Scope) -> Block:
        return block if scope.is_in_nest else backwards(tuple(forwards(block, setting, misjudged)), scope, setting)

    program = inlining(program, setting, lambda stage, shares: [is_pattern(stage)] * len(shares))
    notice = Notice(misjudged, "What a mask hides does not vanish.", "wrong assumption")
    return with_notice(each_block(program, transform, [misjudged]), notice)


def is_pattern(stage: Pointwise) -> bool:
    """Like `j <= i`, it follows from the positions alone."""
    return len(stage.index) > 1 and not stage.value.tensors and cost(stage.value) <= ROUND_TRIP


def is_mask(test: Expr, index: Sequence[Expr], shape: Sequence[Expr], setting: Setting) -> bool:
    """Whether it compares the positions on two long axes."""
    lengths = [setting.typical(n) for part, n in zip(index, shape, strict=True) if part in test.free]
    return not test.tensors and len(lengths) > 1 and min(lengths) >= LONG_AXIS


def forwards(block: Block, setting: Setting, misjudged: Tensor) -> Iterator[Statement]:
    masked: dict[Tensor, Pointwise] = {}
    for statement in block:
        hiding = () if statement.reads.isdisjoint(masked) else (n for n in loads([statement]) if n.tensor in masked)
        options = (with_mask(statement, load, masked[load.tensor], misjudged) for load in hiding)
        *testing, statement = next(filter(None, options), (statement,))
        yield from (*testing, statement)
        for tensor in statement.writes:
            masked.pop(tensor, None)
        match stage := Pointwise.of(statement):
            case Pointwise(tensor, index, Select(test, _, Const()) | Select(test, Const(), _), None):
                masked |= {tensor: stage} if is_mask(test, index, tensor.shape, setting) else {}


def with_mask(statement: Statement, load: Load, stage: Pointwise, misjudged: Tensor) -> Block:
    """The nest, with the stage's mask on the largest part that is usually 0 outside it; and first, a test of that."""
    box, element = Nest.of(statement), stage.at(load.args)
    if not (box.is_box and [type(s) for s in box.body] == [Store]) or may_fail(statement):
        return ()
    if not isinstance(element, Select) or element.condition.tensors:
        return ()
    is_inverted = not isinstance(element.otherwise, Const)
    mask, hidden = (~element.condition, element.then) if is_inverted else (element.condition, element.otherwise)
    outside = bottom_up(lambda node: hidden if node is load else expanded(node))
    with_ones = bottom_up(lambda node: build.const(1, node.dtype) if isinstance(node, Load | Var) else node)

    @cache
    def is_flat_zero(node: Expr) -> bool:
        """Where it is 0, so are its derivatives. That doesn't hold for `a - b`."""
        match node:
            case Apply("exp"):
                return load in nodes(node) and build.is_const(with_ones(outside(node)), 0)
            case Apply("mul", factors):
                return any(map(is_flat_zero, factors))
            case Apply("add" | "sub", terms):
                return all(map(is_flat_zero, terms))
            case Apply("div" | "neg", (first, *_)):
                return is_flat_zero(first)
        return node is load and build.is_const(hidden, 0)

    def vanishes(node: Expr) -> bool:
        if node is load or node.dtype not in FLOATS or not is_flat_zero(node):
            return False
        there = outside(node)
        is_cheap = not there.free >= mask.free.intersection(box.vars)
        own = [loop for loop in box.loops if loop.var in there.free]
        return is_cheap and there.tensors.isdisjoint(statement.writes) and is_safe(there, facts_in(own))

    if (part := next(largest(expressions_in(box.body), vanishes), None)) is None:
        return ()
    body = map_expressions(box.body, replacing({part: build.select(mask, part, 0)}))
    return *zero_test(outside(part), box.loops, misjudged), *wrap(box.loops, body)


def backwards(block: Block, scope: Scope, setting: Setting) -> Block:
    uses, current = Uses(block), list(block)
    for position in reversed(range(len(block))):
        for tensor in (t for t in block[position].writes & scope.private if len(t.shape) > 1 and t.dtype in FLOATS):
            if min(uses.readers[tensor], default=-1) > position:
                axes = index_over(tensor.shape)
                each = [found for k in uses.readers[tensor] for found in margins(tensor, axes, current[k], ())]
                shared = (margin for margin in ordered(set.intersection(*each or [set()])) if is_small(margin))
                known = {*axes, *(size for extent in tensor.shape for size in extent.free)}
                if tests := [m >= 0 for m in shared if m.free <= known and is_mask(m, axes, tensor.shape, setting)]:
                    current[position] = only_where(current[position], axes, tests, scope)
    return tuple(current)


def margins(tensor: Tensor, axes: Sequence[Var], user: Statement, tests: tuple[Expr, ...]) -> Iterator[set[Expr]]:
    """For each read of the tensor, the sums of its `axes` that are known to be at least 0 there."""
    waiting, seen = [(part, tests) for part in user.expressions()], set()
    while waiting:
        node, known = step = waiting.pop()
        if tensor not in node.tensors or step in seen:
            continue
        seen.add(step)
        if isinstance(node, Load) and node.tensor is tensor:
            on_axes = replacing({i: axis for i, axis in zip(node.args, axes, strict=True) if isinstance(i, Var)})
            yield {on_axes(build.affine(*found)) for found in map(inequality, known) if found}
        if isinstance(node, Select) and len(known) < LEARNT_PARTS and not node.condition.tensors:
            waiting += (node.then, (*known, *tests_in(node.condition))), (node.otherwise, (*known, ~node.condition))
        else:
            waiting += ((arg, known) for arg in node.args)
    if isinstance(user, For):
        tests += user.var >= user.start, user.var < user.stop
    elif isinstance(user, If):
        tests += tuple(tests_in(user.condition))
    for child in user.children():
        yield from margins(tensor, axes, child, tests) if tensor in child.reads else ()


def only_where(writer: Statement, axes: Sequence[Var], tests: Sequence[Expr], scope: Scope) -> Statement:
    if (whole := Sum.of(writer, scope)) and not whole.conditions and len(whole.kept) == len(axes):
        at = replacing(dict(zip(axes, whole.store.index, strict=True)))
        return replace(whole, conditions=tuple(map(at, tests))).block()[0]
    if (known := Pointwise.of(writer)) and isinstance(known.value, Apply) and not known.value.may_fault:
        mask = replacing(dict(zip(axes, known.index, strict=True)))(build.all_of(tests))
        return replace(known, value=build.select(mask, known.value, 0)).block()[0]
    return writer
