"""However a matrix product is spelled, it becomes a product of two factors over a box of loops.

    y[i, j] += a[i, k] * w[k] * b[k, j] / s, for k <= i
    ->  t[i, j] += (a[i, k] * w[k] if k <= i else 0) * b[k, j];  y[i, j] += t[i, j] / s

A guard on a stage, a guard in a generator and a ragged range are all conditions here, and go where factors go.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import permutations, product
from math import prod
from statistics import fmean
from typing import NamedTuple

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.evaluation import is_safe
from gradpipe.ir.analysis.nests import Nest, facts_in, is_guarded, wrap
from gradpipe.ir.analysis.scopes import Scope, each_statement
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Apply, Const, Expr, Select, Tensor, Var
from gradpipe.ir.rewrite import replacing, substitute
from gradpipe.ir.statements import (
    Block,
    For,
    If,
    Notice,
    Program,
    Statement,
    Store,
    fill,
    loads,
    may_fail,
    raising,
    stores,
    with_notice,
)
from gradpipe.ir.views import is_inside
from gradpipe.passes.setting import Setting

LEAST_SIDE = 8  # rows, columns and terms
LEAST_DENSITY, NEARLY_FULL = 0.2, 0.6  # shares of its box that a domain must fill for a register tile to gain
SAMPLES = 7  # points on each axis, from which that share is judged


class Factor(NamedTuple):
    """`op` is mul or div, or for a condition, if."""

    op: str
    value: Expr


def normalise_contractions(program: Program, setting: Setting) -> Program:
    misjudged = Tensor("not_finite", INT)

    def rule(statement: Statement, scope: Scope) -> Block:
        found = None if scope.is_in_nest else as_box(statement)
        return (found and in_normal_form(*found, scope, setting, misjudged)) or (statement,)

    notice = Notice(misjudged, "A factor that a mask hides is not finite.", "wrong assumption")
    return with_notice(each_statement(program, rule, [misjudged]), notice)


def as_box(statement: Statement) -> tuple[list[For], list[Factor], Store] | None:
    """A sum as a box of loops, and the conditions and factors of its terms."""
    loops: list[For] = []
    conditions: list[Expr] = []
    while isinstance(statement, For | If) and len(statement.body) == 1:
        conditions += build.conjuncts(statement.condition) if isinstance(statement, If) else []
        loops += [statement] if isinstance(statement, For) else []
        statement = statement.body[0]
    if not (isinstance(store := statement, Store) and store.combine == "add" and store.value.dtype in FLOATS):
        return None
    if len(loops) < 3 or may_fail(store) or store.tensor in store.reads or any(map(is_guarded, loops)):
        return None
    variables, wider = {loop.var for loop in loops}, dict[Var, Expr]()
    extents = {part: n for load in loads([store]) for part, n in zip(load.args, load.tensor.shape, strict=True)}
    for depth, loop in enumerate(loops):
        if not (build.is_const(loop.start, 0) and loop.stop.free.isdisjoint(variables)):
            if loop.var not in extents or not facts_in(loops[: depth + 1]).holds(
                build.within(loop.var, 0, extents[loop.var])
            ):
                return None
            wider[loop.var] = var = build.loop_var(loop.var.name, 0, extents[loop.var])
            conditions += build.conjuncts(build.within(var, loop.start, loop.stop))
            loops[depth] = For(var, build.const(0), extents[loop.var], ())
    (store,) = stores(substitute([store], wider))
    return loops, [*(Factor("if", replacing(wider)(test)) for test in conditions), *factors_of(store.value)], store


def factors_of(node: Expr) -> list[Factor]:
    match node:
        case Apply("mul", (x, y)) if x is not y:
            return factors_of(x) + factors_of(y)
        case Apply("div", (x, y)):
            return [*factors_of(x), Factor("div", y)]
        case Apply("neg", (x,)):
            return [*factors_of(x), Factor("mul", build.const(-1, node.dtype))]
        case Select(condition, then, Const(0)) if not condition.tensors and isinstance(then, Apply):
            return [*(Factor("if", test) for test in build.conjuncts(condition)), *factors_of(then)]
    return [Factor("mul", node)]


def product_of(factors: Sequence[Factor], value: Expr) -> Expr:
    """The factors stay inside the conditions."""
    for op in "mul", "div":
        value = reduce(partial(build.apply, op), (factor.value for factor in factors if factor.op == op), value)
    return build.select(build.all_of(factor.value for factor in factors if factor.op == "if"), value, 0)


def in_normal_form(
    loops: list[For], factors: list[Factor], store: Store, scope: Scope, setting: Setting, misjudged: Tensor
) -> Block:
    """Nothing, if it is in that form already, or is no matrix product."""
    kept = [loop for loop in loops if loop.var in store.index]
    summed = [loop for loop in loops if not any(loop.var in part.free for part in store.index)]
    outer = [factor for factor in factors if factor.value.free.isdisjoint(loop.var for loop in summed)]
    inner = [factor for factor in factors if factor not in outer]
    conditions = [factor.value for factor in factors if factor.op == "if"]
    if len(kept) + len(summed) < len(loops) or prod(map(setting.trips, summed)) < LEAST_SIDE:
        return ()
    if not (conditions or outer) and is_contraction(Nest(tuple(loops), (store,))):
        return ()
    long = sorted((loop for loop in kept if setting.trips(loop) >= LEAST_SIDE), key=setting.trips, reverse=True)
    if not (splits := list(two_sides(inner, long))):
        return ()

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
    parts = (*sides, *(factor.value for factor in outer))
    is_valid = all(is_safe(part, facts_in(loops)) for part in parts) and all(map(scope.can_shape, shape))
    if not (is_valid and facts_in(kept).holds(is_inside(store.index, store.tensor.shape))):
        return ()

    # 0 times inf is NaN, so what a masked factor meets must be finite.
    testing: list[Statement] = []
    for side, other in zip((left, right), reversed(sides), strict=True):
        if any(factor.op == "if" for factor in side):
            zero = Tensor("zero_if_finite", one.dtype)
            term = Store(zero, (), 0 * build.apply("stop_gradient", other), "add")
            summing = wrap([loop for loop in loops if loop.var in other.free], [term])
            testing += (*fill(zero, 0), *summing, raising(misjudged, ~build.equal(zero[()], 0)))
    if not outer:
        return (*testing, *wrap(loops, [replace(store, value=sides[0] * sides[1])]))
    total, index = replace(store.tensor, dtype=one.dtype, shape=tuple(shape)), tuple(loop.var for loop in kept)
    has_terms = Factor("if", build.all_of(loop.stop > 0 for loop in summed))  # an empty sum is 0, whatever scales it
    scaling = wrap(kept, [replace(store, value=product_of([*outer, has_terms], total[index]))])
    return (*testing, *fill(total, 0), *wrap(loops, [Store(total, index, sides[0] * sides[1], "add")]), *scaling)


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
    if condition.tensors or len(loops) > 3:
        return 0
    # Each axis has its own offset, or the diagonal would seem thick.
    axes = [
        [build.const(int((k + (axis + 1) / (len(loops) + 1)) / SAMPLES * setting.trips(loop))) for k in range(SAMPLES)]
        for axis, loop in enumerate(loops)
    ]
    points = [replacing(dict(zip((loop.var for loop in loops), point, strict=True))) for point in product(*axes)]
    return fmean(build.is_const(at(condition), True) for at in points)
