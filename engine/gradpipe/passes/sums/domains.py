"""A sum runs over the terms that it needs: it visits none only to skip it, and adds none that it has added before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.evaluation import is_safe
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.analysis.nests import corners, facts_in, is_guarded, wrap
from gradpipe.ir.analysis.scopes import Scope, each_statement
from gradpipe.ir.dtypes import FLOAT64, INT
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Var
from gradpipe.ir.rewrite import Index, substitute
from gradpipe.ir.statements import Block, For, Program, Statement, Store, fill, may_fail
from gradpipe.passes.setting import Setting, sizes_in
from gradpipe.passes.sums.terms import Sum, ends_of, unwrapped, wrapped

LONG_LOOP = 32  # vectors run through a shorter one as fast as any rewrite would
WIDEST_MARGIN = 64  # terms that fall beyond the ends of an axis are computed too, and dropped


def reindex_sums(program: Program, setting: Setting) -> Program:
    def rule(statement: Statement, scope: Scope) -> Block:
        if not (found := Sum.of(statement, scope)):
            return (not scope.is_in_nest and at_match(statement, setting)) or (statement,)
        whole = found.unmasked()
        matched = (new for old in whole.block() for new in at_match(old, setting))
        rewritten = tuple(matched) or over_quotients(whole, scope, setting)
        return rewritten or running(whole, scope, setting) or banded(whole, setting) or (statement,)

    return each_statement(program, rule)


def at_match(statement: Statement, setting: Setting) -> Block:
    """for k: for n: if g[n] == k: y[k] += x[n]  ->  for n: if 0 <= g[n] < K: y[g[n]] += x[n]"""
    loops, conditions, body = unwrapped(statement)
    if may_fail(statement) or any(is_guarded(loop) or loop.locals or loop.reverse for loop in loops):
        return ()
    for condition, loop in product(conditions, loops):
        if setting.trips(loop) >= LONG_LOOP and (value := solved(condition, loop.var)) is not None:
            others, found = [other for other in loops if other is not loop], dependence(statement)
            is_free = not any(loop.var in end.free for other in others for end in other.expressions())
            is_free &= value.tensors.isdisjoint(statement.writes) and not found.is_sequential(loop.var)
            if is_free and is_safe(value, facts_in(others)):
                rest = substitute(wrapped((), [c for c in conditions if c is not condition], body), {loop.var: value})
                return wrapped(others, [build.within(value, loop.start, loop.stop)], rest)
    return ()


def solved(condition: Expr, var: Var) -> Expr | None:
    """The one value of the variable at which an equation holds."""
    match condition:
        case Apply("eq", (x, y)) if x.dtype == INT:
            value = var - build.terms(x - y)[0].get(var, 0) * (x - y)
            return None if var in value.free else value
    return None


def banded(whole: Sum, setting: Setting) -> Block:
    """for t: for s: if t - 9 < s <= t: S  ->  for t: for s in range(max(t - 8, 0), t + 1): S"""
    *outer, inner = whole.loops
    band = whole.narrowed(inner.var, (loop.var for loop in outer))
    has_two_ends = all(end.free.intersection(loop.var for loop in outer) for end in band.loops[-1].expressions())
    is_cut = len(band.conditions) < len(whole.conditions) and setting.trips(inner) >= LONG_LOOP
    return band.block() if inner in whole.summed and has_two_ends and is_cut else ()


def over_quotients(whole: Sum, scope: Scope, setting: Setting) -> Block:
    """for i: for r: if (i - r) % 2 == 0: y[i] += x[(i - r) // 2] * w[r]

    ->  for q: for r: t[2 * q + r] += x[q] * w[r];  for i: y[i] += t[i]
    """
    kept, store = whole.kept, whole.store
    if len(kept) != len(store.index) or any(whole.shaping(loop.var) for loop in whole.loops):
        return ()
    loops, values, margins = {loop: loop for loop in whole.loops}, dict[Expr, Expr](), dict.fromkeys(kept, 0)
    for dividend, divisor in exact_divisions(whole.conditions):
        own, ends = [loop for loop in kept if loop.var in dividend.free], corners(dividend, whole.loops)
        if len(own) != 1 or not ends or margins[loop := own[0]]:
            continue
        if 0 < (margin := width(dividend, loop, whole)) <= min(WIDEST_MARGIN, 2 * setting.trips(loop)):
            start, stop = -(-ends[0] // divisor), ends[1] // divisor + 1
            quotient = build.loop_var("q", start, stop)
            margins[loop], loops[loop] = margin, For(quotient, start, stop, ())
            values |= {dividend % divisor: build.const(0), dividend // divisor: quotient}
            values[loop.var] = loop.var + divisor * quotient - dividend
    shape = tuple(build.span(loop.start, loop.stop) + 2 * margins[loop] for loop in kept)
    if not (values and all(map(scope.can_shape, shape)) and whole.stores_inside):
        return ()
    total, index = replace(store.tensor, shape=shape), tuple(loop.var - loop.start + margins[loop] for loop in kept)
    turned = replace(whole, store=replace(store, tensor=total, index=index)).with_values(values, loops.values())
    turned = reduce(Sum.narrowed, (loop.var for loop in turned.loops), turned)
    if not is_safe(turned.term, facts_in(turned.loops)):
        return ()
    return *fill(total, 0), *turned.from_zero().block(), *wrap(kept, [replace(store, value=total[index])])


def exact_divisions(conditions: Sequence[Expr]) -> Iterator[tuple[Expr, int]]:
    for condition in conditions:
        match condition:
            case Apply("eq", (Apply("mod", (Affine(exact=True) as dividend, Const(int(n)))), Const(0))) if n > 1:
                yield dividend, n


def width(window: Expr, loop: For, whole: Sum) -> int:
    """The most values that `i + r` can span for one value of the loop's `i`; or 0, if it is no such sum."""
    offset = window - loop.var
    if loop.var in offset.free or offset.tensors or not (ends := corners(offset, whole.loops)):
        return 0
    return max((ends[1] - ends[0]).bounds[1], 0) + 1


def running(whole: Sum, scope: Scope, setting: Setting) -> Block:
    """for t: for s in range(t): y[t] += x[s]  ->  for s: p[s + 1] = p[s] + x[s];  for t: y[t] += p[t]"""
    *kept, inner = whole.loops
    if whole.kept != kept or whole.summed != [inner]:
        return ()
    for along in kept:
        triangle = whole.narrowed(inner.var, [along.var])
        is_alone = all(triangle.shaping(loop.var) == [triangle.loops[-1]] * (loop is along) for loop in kept)
        is_long = setting.trips(along) >= LONG_LOOP
        if is_alone and is_long and (block := from_totals(triangle, along, scope, setting)):
            return block
    return ()


def from_totals(triangle: Sum, along: For, scope: Scope, setting: Setting) -> Block:
    """The totals run from the end of the innermost range that doesn't move `along` this loop."""
    *kept, inner = triangle.loops
    is_rising = along.var in inner.stop.free
    start = inner.start if is_rising else furthest(inner.start, along, "max")
    stop = furthest(inner.stop, along, "min") if is_rising else inner.stop
    if start is None or stop is None or along.var in start.free | stop.free | triangle.term.free:
        return ()
    count = Facts().simplify(build.span(start, stop))
    step = For(build.loop_var(inner.var.name, 0, count), build.const(0), count, ())
    loops = [step if loop is along else loop for loop in kept]
    term = triangle.with_values({inner.var: start + step.var if is_rising else stop - 1 - step.var}, loops).term
    shape = tuple(build.maximum(count, 0) + 1 if loop is along else build.span(loop.start, loop.stop) for loop in kept)
    is_known = sizes_in(count) <= sizes_in(along.start, along.stop) or setting.is_estimated(count)
    is_small = is_known and setting.typical(count) <= 2 * setting.trips(along) and all(map(scope.can_shape, shape))
    if not (is_small and triangle.stores_inside and is_safe(term, facts_in(loops))):
        return ()

    def after(terms: Expr) -> Index:
        return tuple(terms if loop is along else loop.var - loop.start for loop in kept)

    totals = replace(triangle.store.tensor, dtype=FLOAT64, shape=shape)  # as wide as any long sum's
    first = Store(totals, after(build.const(0)), build.const(0, FLOAT64))
    following = Store(totals, after(step.var + 1), totals[after(step.var)] + build.cast(term, FLOAT64))
    found = build.cast(totals[after(build.trip_count(inner.start, inner.stop))], term.dtype)
    return (
        *wrap((loop for loop in kept if loop is not along), [first]),
        *wrap(loops, [following]),
        *wrap(kept, [replace(triangle.store, value=found)]),
    )


def furthest(end: Expr, loop: For, clamp: str) -> Expr | None:
    """How far the end of a range goes as the loop runs: up if `min` may clamp it, or down if `max` may."""
    steady = (part for part in ends_of(end, clamp) if not isinstance(part, Affine) or part.exact)
    reached = [ends[clamp == "min"] for part in steady if (ends := corners(part, [loop]))]
    return reduce(lambda x, y: build.apply(clamp, x, y), reached) if reached else None
