"""A mask such as `j <= i`, written on one stage or in one range, reaches the stages before and after it.

    t[i, j] = f(i, j)                           t[i, j] = f(i, j) if j <= i else 0
    s[i, j] = t[i, j] if j <= i else -inf   ->  s[i, j] = t[i, j] if j <= i else -inf
    y[i] += exp(s[i, j] - z[i])                 y[i] += exp(s[i, j] - z[i]) if j <= i else 0

The last line assumes that `exp(-inf - z[i])` is 0, which the run tests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import is_safe
from gradpipe.ir.analysis.facts import inequality, is_small
from gradpipe.ir.analysis.invariance import largest
from gradpipe.ir.analysis.nests import Nest, facts_in, wrap
from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import FLOATS, INT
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
    fill,
    index_over,
    loads,
    may_fail,
    raising,
    with_notice,
)
from gradpipe.passes.setting import Setting
from gradpipe.passes.sums.terms import Sum

LONG_AXIS = 64  # a mask on shorter ones leaves out too few whole vectors


def spread_masks(program: Program, setting: Setting) -> Program:
    misjudged = Tensor("not_zero", INT)

    def transform(block: Block, scope: Scope) -> Block:
        return block if scope.is_in_nest else backwards(tuple(forwards(block, setting, misjudged)), scope, setting)

    notice = Notice(misjudged, "What a mask hides does not vanish.", "wrong assumption")
    return with_notice(each_block(program, transform, [misjudged]), notice) if setting.may_assume else program


def is_mask(test: Expr, index: Sequence[Expr], shape: Sequence[Expr], setting: Setting) -> bool:
    """Whether it compares the positions on two long axes."""
    lengths = [setting.typical(n) for part, n in zip(index, shape, strict=True) if part in test.free]
    return not test.tensors and len(lengths) > 1 and min(lengths) >= LONG_AXIS


def forwards(block: Block, setting: Setting, misjudged: Tensor) -> Iterator[Statement]:
    masked: dict[Tensor, Pointwise] = {}
    for statement in block:
        box = Nest.of(statement)
        hiding = (load for load in loads(box.body) if load.tensor in masked) if masked.keys() & statement.reads else ()
        for load in hiding if box.is_box and isinstance(box.body[0], Store) and len(box.body) == 1 else ():
            if found := vanishing(box, load, masked[load.tensor].at(load.args)):
                part, condition, outside = found
                yield from zero_test(outside, box.loops, misjudged)
                box = replace(box, body=map_expressions(box.body, replacing({part: build.select(condition, part, 0)})))
                (statement,) = box.block()
                break
        yield statement
        masked = {tensor: known for tensor, known in masked.items() if tensor not in statement.writes}
        match known := Pointwise.of(statement):
            case Pointwise(tensor, index, Select(test, _, Const()) | Select(test, Const(), _), None):
                masked |= {tensor: known} if is_mask(test, index, tensor.shape, setting) else {}


def vanishing(box: Nest, load: Load, element: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The largest part of a value that is usually 0 outside a load's mask; the mask; and what that part is there."""
    if not isinstance(element, Select) or element.condition.tensors or may_fail(*box.block()):
        return None
    is_inverted = not isinstance(element.otherwise, Const)
    condition = ~element.condition if is_inverted else element.condition
    outside = replacing({load: element.then if is_inverted else element.otherwise})
    usually = bottom_up(lambda node: build.const(1, node.dtype) if isinstance(node, Load | Var) else node)

    def vanishes(node: Expr) -> bool:
        if not (isinstance(node, Apply) and node.dtype in FLOATS) or (there := outside(node)) is node:
            return False
        is_cheap = not there.free >= condition.free.intersection(box.vars)
        own = [loop for loop in box.loops if loop.var in there.free]
        return is_cheap and build.is_const(usually(there), 0) and is_safe(there, facts_in(own))

    return next(((part, condition, outside(part)) for part in largest(box.body[0].expressions(), vanishes)), None)


def zero_test(value: Expr, loops: Sequence[For], flag: Tensor) -> Block:
    """Raises the flag unless the value is 0 all through the loops."""
    total = Tensor("zero_if_assumed", value.dtype)
    term = Store(total, (), build.apply("abs", build.apply("stop_gradient", value)), "add")
    summing = wrap((loop for loop in loops if loop.var in value.free), [term])
    return *fill(total, 0), *summing, raising(flag, ~build.equal(total[()], 0))


def backwards(block: Block, scope: Scope, setting: Setting) -> Block:
    uses, current = Uses(block), list(block)
    for position in reversed(range(len(block))):
        for tensor in (t for t in block[position].writes & scope.private if len(t.shape) > 1 and t.dtype in FLOATS):
            readers, axes = uses.readers[tensor], index_over(tensor.shape)
            if min(readers, default=-1) <= position:
                continue
            each = [found for reader in readers for found in margins(tensor, axes, current[reader], ())]
            common = [m for m in ordered(set.intersection(*each) if each else ()) if is_small(m)]
            tests = [m >= 0 for m in common if is_mask(m, axes, tensor.shape, setting) and scope.can_shape(at_origin(m, axes))]
            current[position] = only_where(current[position], axes, tests, scope) if tests else current[position]
    return tuple(current)


def at_origin(margin: Expr, axes: Sequence[Var]) -> Expr:
    return replacing(dict.fromkeys(axes, build.const(0)))(margin)


def margins(tensor: Tensor, axes: Sequence[Var], user: Statement, tests: tuple[Expr, ...]) -> Iterator[set[Expr]]:
    """For each read of the tensor, the sums of its `axes` that are known to be at least 0 there."""
    waiting, seen = [(part, tests) for part in user.expressions()], set()
    while waiting:
        node, known = step = waiting.pop()
        if tensor in node.tensors and step not in seen:
            seen.add(step)
            if isinstance(node, Load) and node.tensor is tensor:
                on_axes = replacing({part: axis for part, axis in zip(node.args, axes, strict=True) if isinstance(part, Var)})
                yield {on_axes(build.affine(*found)) for found in map(inequality, known) if found}
            if isinstance(node, Select):
                sides = (node.condition, node.then), (~node.condition, node.otherwise)
                waiting += (node.condition, known), *((side, (*known, *build.conjuncts(c))) for c, side in sides)
            else:
                waiting += ((arg, known) for arg in node.args)
    if isinstance(user, For):
        tests += user.var >= user.start, user.var < user.stop
    elif isinstance(user, If):
        tests += tuple(build.conjuncts(user.condition))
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
