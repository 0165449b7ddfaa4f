"""However a matrix product is spelled, it becomes a product of two factors over a box of loops.

    y[i, j] += a[i, k] * w[k] * b[k, j] / s, for k <= i
    ->  t[i, j] += (a[i, k] * w[k] if k <= i else 0) * b[k, j];  y[i, j] += t[i, j] / s

A guard on a stage, a guard in a generator and a ragged range are all conditions here, and go where factors go.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations, product
from math import prod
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
LEAST_DENSITY, SAMPLES = 0.2, 7  # the share of its box that a domain must fill, judged from this many points an axis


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
    for op, operand in sorted(factors, key=lambda factor: ("mul", "div", "if").index(factor.op)):
        value = build.select(operand, value, 0) if op == "if" else build.apply(op, value, operand)
    return value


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
    for rows, columns in permutations(long, 2):
        left = [factor for factor in inner if columns.var not in factor.value.free]
        right = [factor for factor in inner if factor not in left]
        if right and any(rows.var in f.value.free for f in left) and not any(rows.var in f.value.free for f in right):
            break
    else:
        return ()
    # If the longest axis is free of the conditions, vectors along that one skip what they leave out.
    is_crossed = any(long[0].var in condition.free for condition in conditions)
    if conditions and not (is_crossed and setting.may_assume and is_dense(conditions, loops, setting)):
        return ()
    one, shape = build.const(1, store.value.dtype), [loop.stop for loop in kept]
    sides = [product_of(side, one) for side in (left, right)]
    is_valid = all(is_safe(factor.value, facts_in(loops)) for factor in factors) and all(map(scope.can_shape, shape))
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


def is_dense(conditions: Sequence[Expr], loops: Sequence[For], setting: Setting) -> bool:
    """Whether so many points of the box meet the conditions that a register tile gains by computing them all."""
    condition = replacing({size: build.const(n, size.dtype) for size, n in setting.estimates.items()})(
        build.all_of(conditions)
    )
    own = [loop for loop in loops if loop.var in condition.free]
    # Each axis has its own offset, or the diagonal would seem thick.
    axes = [
        [build.const(int((k + (axis + 1) / (len(own) + 1)) / SAMPLES * setting.trips(loop))) for k in range(SAMPLES)]
        for axis, loop in enumerate(own)
    ]
    if condition.tensors or len(own) > 3:
        return False
    points = [replacing(dict(zip((loop.var for loop in own), point, strict=True))) for point in product(*axes)]
    return sum(build.is_const(at(condition), True) for at in points) >= LEAST_DENSITY * len(points)
