"""A sum that takes a term only where a division is exact runs over the quotients instead, and skips nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import is_safe
from gradpipe.ir.analysis.facts import Facts, inequality
from gradpipe.ir.analysis.nests import Nest, corners, facts_in, is_guarded, wrap
from gradpipe.ir.analysis.scopes import Scope, each_statement
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Var
from gradpipe.ir.rewrite import replacing, substitute
from gradpipe.ir.statements import Block, For, Program, Statement, Store, fill, guarded, may_fail, nest
from gradpipe.passes.setting import Setting

WIDEST_MARGIN = 64  # terms that fall beyond the ends of an axis are computed too, and dropped


def count_quotients(program: Program, setting: Setting) -> Program:
    """for i: for r: if (i - r) % 2 == 0: y[i] += x[(i - r) // 2] * w[r]

    ->  for q: for r: t[2 * q + r] += x[q] * w[r];  for i: y[i] += t[i]
    """
    return each_statement(program, lambda statement, scope: over_quotients(statement, scope) or (statement,))


def over_quotients(statement: Statement, scope: Scope) -> Block:
    box = Nest.of(statement)
    if scope.is_in_nest or not (box.loops and box.is_box and (found := box.guarded_store())) or may_fail(statement):
        return ()
    conditions, store = [part for condition in found[0] for part in build.conjuncts(condition)], found[1]
    kept = [loop for loop in box.loops if loop.var in store.index]
    is_sum = store.combine == "add" and store.value.dtype in FLOATS and store.tensor not in statement.reads
    if not is_sum or len(kept) != len(store.index) or any(map(is_guarded, box.loops)):
        return ()

    loops, values = {loop.var: loop for loop in box.loops}, dict[Expr, Expr]()
    margins = dict.fromkeys(kept, 0)
    for dividend, divisor in exact_divisions(conditions):
        own = [loop for loop in kept if loop.var in dividend.free]
        if len(own) == 1 and not margins[loop := own[0]] and (margin := margin_for(loop, dividend, divisor, box.loops)):
            margins[loop], loops[loop.var] = margin, quotients(dividend, divisor, box.loops)
            quotient = loops[loop.var].var
            values |= {dividend % divisor: build.const(0), dividend // divisor: quotient}
            values[loop.var] = loop.var + divisor * quotient - dividend
    shape = tuple(loop.stop - loop.start + 2 * margins[loop] for loop in kept)
    if not values or not all(map(scope.can_shape, shape)):
        return ()

    turned = replacing(values)
    order, tests = narrowed(list(loops.values()), [*map(turned, conditions)])
    facts, test = facts_in(order), build.all_of(tests)
    if not (is_safe(test, facts) and is_safe(value := turned(store.value), facts.assuming(test))):
        return ()
    total = replace(store.tensor, shape=shape)
    index = tuple(loop.var - loop.start + margins[loop] for loop in kept)
    term = Store(total, tuple(map(turned, index)), facts.simplify(value), "add")
    summing = from_zero(order, guarded(facts.simplify(test), term))
    return *fill(total, 0), *summing, *wrap(kept, [replace(store, value=total[index])])


def exact_divisions(conditions: Sequence[Expr]) -> Iterator[tuple[Expr, int]]:
    for condition in conditions:
        match condition:
            case Apply("eq", (Apply("mod", (Affine(exact=True) as dividend, Const(int(n)))), Const(0))) if n > 1:
                yield dividend, n


def margin_for(loop: For, dividend: Expr, divisor: int, loops: Sequence[For]) -> int:
    """How far beyond its range the variable goes, if every quotient meets every term. 0 if that may be far."""
    if loop.var in (dividend - loop.var).free or dividend.tensors or not (ends := corners(dividend - loop.var, loops)):
        return 0
    margin = max((ends[1] - ends[0]).bounds[1], 0) + divisor
    return margin if margin <= WIDEST_MARGIN else 0


def quotients(dividend: Expr, divisor: int, loops: Sequence[For]) -> For:
    ends = corners(dividend, loops)
    assert ends
    start, stop = -(-ends[0] // divisor), ends[1] // divisor + 1
    return For(build.loop_var("q", start, stop), start, stop, ())


def narrowed(loops: list[For], conditions: Sequence[Expr]) -> tuple[list[For], list[Expr]]:
    """Each condition that only bounds one variable becomes an end of its loop. The others remain."""
    depths: dict[Var, int] = {loop.var: depth for depth, loop in enumerate(loops)}
    remaining = []
    for condition in conditions:
        atoms, offset = inequality(condition) or ({}, 0)
        own = [var for var in depths if var in condition.free]
        rest = build.affine([(atom, scale) for atom, scale in atoms.items() if atom not in depths], offset)
        if len(own) == 1 and own[0] in atoms and own[0] not in rest.free and not condition.tensors:
            loop, scale = loops[depth := depths[own[0]]], atoms[own[0]]
            start = build.maximum(loop.start, -(rest // scale)) if scale > 0 else loop.start
            stop = build.minimum(loop.stop, rest // -scale + 1) if scale < 0 else loop.stop
            loops[depth] = replace(loop, start=start, stop=stop)
        else:
            remaining.append(condition)
    return loops, remaining


def from_zero(loops: Sequence[For], body: Block) -> Block:
    """The passes that follow expect a product's loops to start there."""
    counts = [Facts().simplify(loop.stop - loop.start) for loop in loops]
    index = [build.loop_var(loop.var.name, 0, count) for loop, count in zip(loops, counts, strict=True)]
    return nest(
        index, counts, *substitute(body, {old.var: old.start + new for old, new in zip(loops, index, strict=True)})
    )
