"""However a matrix product is spelled, it becomes a product of two factors over a box of loops.

    y[i, j] += a[i, k] * w[k] * b[k, j] / s, for k <= i
    ->  t[i, j] += (a[i, k] * w[k] if k <= i else 0) * b[k, j];  y[i, j] += t[i, j] / s

A guard on a stage, a guard in a generator and a ragged range are all conditions here, and go where factors go.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations, product
from math import prod
from operator import itemgetter
from statistics import fmean

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.evaluation import certain, is_safe
from gradpipe.ir.analysis.facts import inequality
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, facts_in, is_read_from_data, wrap
from gradpipe.ir.analysis.scopes import Scope, each_statement
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, ordered, union
from gradpipe.ir.rewrite import replacing, substitute
from gradpipe.ir.statements import (
    Block,
    Check,
    For,
    Notice,
    Program,
    Statement,
    Store,
    expressions_in,
    fill,
    guarded,
    loads,
    with_notice,
)
from gradpipe.passes.checks.hoist import strip
from gradpipe.passes.memory.precompute import with_packed_factors
from gradpipe.passes.setting import Setting
from gradpipe.passes.sums.terms import Factor, Sum, ends_of, factors_of, product_of, zero_test

LEAST_SIDE = 8  # rows, columns and terms
LEAST_DENSITY, NEARLY_FULL = 0.2, 0.6  # shares of its box that a domain must fill for a register tile to gain
LARGEST_STEP = 4  # times the largest tensor that a product reads or writes
STAIR = 48  # rows, which tiles of most heights and vectors of all widths divide
SAMPLES = 7  # points on each axis, from which that share is judged


def normalise_contractions(program: Program, setting: Setting) -> Program:
    misjudged = Tensor("not_finite", INT)

    def rule(statement: Statement, scope: Scope) -> Block:
        if (padded := over_padding(statement, scope)) and (steps := rule(padded[-1], scope)) != padded[-1:]:
            return (*padded[:-1], *steps)
        found = Sum.of(statement, scope)
        if not (found and len(found.loops) > 2 and (box := as_box(whole := found.from_zero()))):
            return (statement,)
        if steps := (adds_products(box, setting) and one_by_one(whole)) or in_two_steps(box, scope, setting):
            return tuple(part for step in steps for part in rule(step, scope))
        return in_normal_form(box, scope, setting, misjudged) or (statement,)

    notice = Notice(misjudged, "A factor that a mask hides is not finite.", "wrong assumption")
    return with_notice(each_statement(program, rule, [misjudged]), notice)


def over_padding(statement: Statement, scope: Scope) -> Block:
    """for j in range(length[b]): x[b, j]  ->  check length[b] <= T; for j in range(T): if j < length[b]: x[b, j]"""
    box = Nest.of(statement)
    ragged = [depth for depth, loop in enumerate(box.loops) if is_read_from_data(loop)]
    if scope.is_in_nest or len(ragged) != 1 or len(box.loops) < 3 or [type(s) for s in box.body] != [Store]:
        return ()
    outer, loop, checks = box.loops[: ragged[0]], box.loops[ragged[0]], dict[Expr, Check]()
    (checked,) = strip(loop, (), changes(statement).tensors, checks)
    inner = Nest.of(checked)
    sure = (node for node in ordered(certain(*expressions_in(inner.body))) if isinstance(node, Load))
    extents = [n for load in sure for part, n in zip(load.args, load.tensor.shape, strict=True) if part is loop.var]
    if not (extents and build.is_const(loop.start, 0) and inner.is_box and loop.stop.tensors.isdisjoint(loop.writes)):
        return ()
    var = build.loop_var(loop.var.name, 0, extents[0])
    body = guarded(var < loop.stop, *substitute(inner.body, {loop.var: var}))
    loops = (*outer, replace(loop, var=var, stop=extents[0]), *inner.loops[1:])
    return *wrap(outer, checks.values()), *wrap(loops, body)


def as_box(whole: Sum) -> Sum | None:
    """A ragged range becomes a whole axis, and conditions."""
    loops, variables = list(whole.loops), {loop.var for loop in whole.loops}
    wider, ragged = dict[Expr, Expr](), list[Expr]()
    extents = {part: n for load in loads([whole.store]) for part, n in zip(load.args, load.tensor.shape, strict=True)}
    for depth, loop in enumerate(whole.loops):
        if not variables.isdisjoint(loop.start.free | loop.stop.free):
            facts = facts_in(whole.loops[: depth + 1])
            if loop.var not in extents or not facts.holds(build.within(loop.var, 0, extents[loop.var])):
                return None
            wider[loop.var] = var = build.loop_var(loop.var.name, 0, extents[loop.var])
            ragged += (
                *(var >= end for end in ends_of(loop.start, "max")),
                *(var < end for end in ends_of(loop.stop, "min")),
            )
            loops[depth] = For(var, build.const(0), extents[loop.var], ())
    conditions = (*build.conjuncts(build.all_of(ragged)), *whole.conditions)
    return replace(whole, conditions=conditions).with_values(wider, loops)


def adds_products(box: Sum, setting: Setting) -> bool:
    long = [loop for loop in box.kept if setting.trips(loop) >= LEAST_SIDE]
    is_deep = prod(map(setting.trips, box.summed)) >= LEAST_SIDE
    return is_deep and all(any(two_sides(factors_of(term), long)) for term in addends(box.store.value))


def addends(value: Expr) -> tuple[Expr, ...]:
    """A difference stays whole, since its terms may cancel."""
    return value.args if isinstance(value, Apply) and value.op == "add" else ()


def one_by_one(whole: Sum) -> Block:
    """y += a * b + c * d  ->  y += a * b;  y += c * d"""
    parts = (replace(whole, store=replace(whole.store, value=term)) for term in addends(whole.store.value))
    return tuple(statement for part in parts for statement in part.block())


def in_two_steps(box: Sum, scope: Scope, setting: Setting) -> Block:
    """y[i, l] += a[i, j] * b[j, k] * c[k, l]  ->  t[i, k] += a[i, j] * b[j, k];  y[i, l] += t[i, k] * c[k, l]"""
    factors, store, summed = factors_of(box.store.value), box.store, {loop.var for loop in box.summed}
    if box.conditions or any(factor.op == "if" for factor in factors):
        return ()
    options: list[tuple[float, Block]] = []
    for var in ordered(summed):
        early = [factor for factor in factors if var in factor.value.free]
        late = [factor for factor in factors if factor not in early]
        first, second = (union(factor.value.free for factor in each) for each in (early, late))
        loops = [loop for loop in box.loops if loop.var in first]
        done = [loop for loop in loops if loop.var in summed - second]
        kept, rest = ([loop for loop in each if loop not in done] for each in (loops, box.loops))
        if summed.isdisjoint(second) or prod(map(setting.trips, done)) < LEAST_SIDE:
            continue
        total = replace(store.tensor, dtype=store.value.dtype, shape=tuple(loop.stop for loop in kept))
        index, one = tuple(loop.var for loop in kept), build.const(1, total.dtype)
        term, product = Store(total, index, product_of(early, one), "add"), product_of(late, one)
        is_small = setting.most_bytes(total) <= LARGEST_STEP * max(map(setting.bytes, store.reads | store.writes))
        is_valid = is_safe(term.value, facts_in(loops)) and is_safe(product, facts_in(rest))
        is_product = is_contraction(Nest(tuple(loops), (term,)))
        if is_small and is_valid and is_product and all(map(scope.can_shape, total.shape)):
            has_terms = build.all_of(loop.stop > 0 for loop in done)  # an empty sum is 0, whatever scales it
            finishing = guarded(has_terms, *wrap(rest, [replace(store, value=total[index] * product)]))
            work = prod(map(setting.trips, loops)) + prod(map(setting.trips, rest))
            options.append((work, (*fill(total, 0), *wrap(loops, [term]), *finishing)))
    return min(options, key=itemgetter(0))[1] if options else ()


def in_normal_form(box: Sum, scope: Scope, setting: Setting, misjudged: Tensor) -> Block:
    """Nothing, if it is in that form already, or is no matrix product."""
    loops, kept, summed, store = box.loops, box.kept, box.summed, box.store
    factors = [*(Factor("if", test) for test in box.conditions), *factors_of(store.value)]
    outer = [factor for factor in factors if factor.value.free.isdisjoint(loop.var for loop in summed)]
    inner = [factor for factor in factors if factor not in outer]
    conditions = [factor.value for factor in factors if factor.op == "if"]
    if len(kept) + len(summed) < len(loops) or prod(map(setting.trips, summed)) < LEAST_SIDE:
        return ()
    if not (conditions or outer) and is_contraction(Nest(loops, (store,))):
        return ()
    long = sorted((loop for loop in kept if setting.trips(loop) >= LEAST_SIDE), key=setting.trips, reverse=True)
    if not (splits := list(two_sides(inner, long))):
        return ()

    def loops_of(value: Expr) -> list[For]:
        return [loop for loop in loops if loop.var in value.free]

    def elements(side: list[Factor]) -> float:
        return prod(setting.trips(loop) for loop in loops if any(loop.var in factor.value.free for factor in side))

    left, right = min(splits, key=lambda split: sum(map(elements, split)))
    # If the longest axis is free of the conditions, vectors along that one skip what they leave out.
    is_crossed = any(long[0].var in condition.free for condition in conditions)
    least = LEAST_DENSITY if is_crossed else NEARLY_FULL
    if conditions and not (setting.may_assume and density(conditions, loops, setting) >= least):
        return ()
    one, shape = build.const(1, store.value.dtype), [loop.stop for loop in kept]
    sides = [product_of(side, one) for side in (left, right)]
    is_valid = all(is_safe(side, facts_in(loops_of(side))) for side in sides)  # it is read even if the others are empty
    is_valid &= all(is_safe(factor.value, facts_in(loops)) for factor in outer)
    if not (is_valid and box.stores_inside and all(map(scope.can_shape, shape))):
        return ()

    # 0 times inf is NaN, so what a masked factor meets must be finite.
    before: list[Statement] = []
    for side, other in zip((left, right), reversed(sides), strict=True):
        before += zero_test(0 * other, loops, misjudged) if any(factor.op == "if" for factor in side) else ()
    total, index = replace(store.tensor, dtype=one.dtype, shape=tuple(shape)), tuple(loop.var for loop in kept)
    term = Store(total, index, sides[0] * sides[1], "add") if outer else replace(store, value=sides[0] * sides[1])
    packing, term = with_packed_factors(term, loops, scope, setting)
    before += (*packing, *(fill(total, 0) if outer else ()), *in_stairs(Sum(loops, (), term), conditions, setting))
    has_terms = Factor("if", build.all_of(loop.stop > 0 for loop in summed))  # an empty sum is 0, whatever scales it
    scaling = wrap(kept, [replace(store, value=product_of([*outer, has_terms], total[index]))]) if outer else ()
    return (*before, *scaling)


def in_stairs(box: Sum, conditions: Sequence[Expr], setting: Setting) -> Block:
    """Without the tiles in which a condition never holds: for `j <= i`, `j` ends where the stair of `i` does.

    The nest keeps its rows, so that it still fuses by them. The CPU's schedule splits it at each stair.
    """
    for condition in conditions:
        atoms, offset = inequality(condition) or ({}, 0)
        match [loop for loop in box.loops if loop.var in condition.free]:
            case [outer, inner] if outer.var in atoms and setting.trips(outer) >= 2 * STAIR:
                scale = atoms.pop(outer.var)
                furthest = outer.var // STAIR * STAIR + (STAIR - 1) * (scale > 0)
                wider = build.affine(atoms, offset) + scale * furthest >= 0
                box = box.bounded(inner.var, wider, by=outer.var)
    return box.block()


def two_sides(factors: list[Factor], kept: Sequence[For]) -> Iterator[tuple[list[Factor], list[Factor]]]:
    """The ways to part the factors so that one side lacks the result's columns, and the other its rows."""
    for rows, columns in permutations(kept, 2):
        left = [factor for factor in factors if columns.var not in factor.value.free]
        right = [factor for factor in factors if factor not in left]
        if right and any(rows.var in f.value.free for f in left) and not any(rows.var in f.value.free for f in right):
            yield left, right


def density(conditions: Sequence[Expr], loops: Sequence[For], setting: Setting) -> float:
    """The share of the box that meets the conditions. Those on different variables are taken to be independent."""
    at_likely_sizes = replacing({size: build.const(n, size.dtype) for size, n in setting.estimates.items()})
    groups: defaultdict[tuple[For, ...], list[Expr]] = defaultdict(list)
    for condition in map(at_likely_sizes, conditions):
        groups[tuple(loop for loop in loops if loop.var in condition.free)].append(condition)
    return prod(sampled_share(build.all_of(tests), own, setting) for own, tests in groups.items())


def sampled_share(condition: Expr, loops: Sequence[For], setting: Setting) -> float:
    """A mask in the data counts as full: array code, too, would compute all that it hides."""
    if condition.tensors or len(loops) > 3:
        return float(condition.reads_array)
    # Each axis has its own offset, or the diagonal would seem thick.
    axes = [
        [build.const(int((k + (axis + 1) / (len(loops) + 1)) / SAMPLES * setting.trips(loop))) for k in range(SAMPLES)]
        for axis, loop in enumerate(loops)
    ]
    points = [replacing(dict(zip((loop.var for loop in loops), point, strict=True))) for point in product(*axes)]
    return fmean(build.is_const(at(condition), True) for at in points)
