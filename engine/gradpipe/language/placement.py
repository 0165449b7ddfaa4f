"""Where a deferred value is computed: outside every loop that it doesn't need, and only if something asks for it.

One that needs an inner loop but not an outer one becomes a table over the inner:

    for i: for j: y[i, j] = x[i, j] - sum(x[:, j])    ->    for j: s[j] = sum(x[:, j])
                                                            for i: for j: y[i, j] = x[i, j] - s[j]
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.expr import Const, Expr, Load, Require, Var, nodes, union
from gradpipe.ir.rewrite import Rewrite, replacing
from gradpipe.language.deferred import Deferred, Definition, Domain, Range, Reduction, is_pending, may_fault
from gradpipe.language.frames import Frame

# A reduction is worth no table if it would be repeated, or has terms, no more often than this.
FEW_REPEATS, FEW_TERMS = 4, 16


@dataclass(frozen=True)
class Placement:
    """Compute it in `frame`, for each point of `table` at which the conditions hold.

    With a `demand`, only for the points of the table that those loops and conditions reach.
    """

    frame: Frame
    conditions: tuple[Expr, ...]
    table: tuple[Range, ...] = ()
    demand: Domain | None = None


def placement(here: Frame, conditions: Sequence[Expr], definition: Definition, values: Mapping[Var, Expr]) -> Placement:
    """The outermost placement at which it has the same value, and raises no error that it wouldn't here."""
    path, needed = here.path, union(value.free for value in values.values())
    lowest = here.level(definition.reads | union(value.tensors for value in values.values()))
    innermost = max(lowest, here.level(needed))
    for depth in range(lowest, len(path) - 1):
        left = [frame.header for frame in path[depth + 1 :]]
        if not any(isinstance(header, Range) for header in left):
            break
        if depth < innermost and not is_worth_leaving(left[0], needed, definition):
            continue
        table = [path[k].envelope() for k in range(depth + 1, innermost + 1) if variable_of(path[k]) in needed]
        loops = tuple(loop for loop in table if loop)
        if len(loops) == len(table) and (found := lifted(here, conditions, depth, loops, definition, values)):
            return found
    return Placement(here, tuple(conditions))


def variable_of(frame: Frame) -> Var | None:
    return frame.header.var if isinstance(frame.header, Range) else None


def is_worth_leaving(header: Range | Expr, needed: frozenset[Var], definition: Definition) -> bool:
    if not isinstance(header, Range) or header.var in needed:
        return False
    if not isinstance(definition, Reduction):
        return True
    terms = build.product(c.stop - c.start for c in definition.domain if isinstance(c, Range))
    is_short = isinstance(terms, Const) and terms.value <= FEW_TERMS and not any(map(is_pending, definition.parts))
    return not is_short and (header.stop - header.start).bounds[1] > FEW_REPEATS


def lifted(
    here: Frame,
    conditions: Sequence[Expr],
    depth: int,
    table: tuple[Range, ...],
    definition: Definition,
    values: Mapping[Var, Expr],
) -> Placement | None:
    """Its placement at this depth, unless the errors that it may raise keep it further in."""
    frame, left = here.path[depth], here.path[depth + 1 :]
    tabled, facts = {loop.var for loop in table}, frame.facts()
    for loop in table:
        facts = facts.inside(loop.var, loop.start, loop.stop)

    def is_steady(test: Expr) -> bool:
        return here.level([*(test.free - tabled), *test.tensors]) <= depth

    headers = (*(inner.header for inner in left), *conditions)
    is_exact = all(loop in headers for loop in table)
    if is_exact and not can_fault(definition, facts, replacing(values)):
        steady = [test for test in headers if isinstance(test, Expr) and is_steady(test)]
        return Placement(frame, tuple(test for test in steady if not facts.simplify(test).may_fault), table)
    guards = [*(inner.guard for inner in left if variable_of(inner) not in tabled), *conditions]
    if is_exact and all(map(is_steady, guards)):
        return Placement(frame, tuple(guards), table)
    if not table and not isinstance(definition, Reduction):  # an array is skipped for all elements, or for none
        return Placement(frame, tuple(filter(is_steady, guards)))
    tests = [*(inner.guard for inner in left), *conditions]
    can_repeat = all(inner.is_sweep for inner in left) and all(here.level(test.tensors) <= depth for test in tests)
    return Placement(frame, (), table, headers) if can_repeat else None


def can_fault(definition: Definition, facts: Facts, substitute: Rewrite) -> bool:
    if not definition.may_fault:
        return any(substitute(var).may_fault for var in definition.captured)
    for domain, terms in definition.scopes():
        known = facts
        for clause in domain:
            parts = [*map(substitute, (clause.start, clause.stop) if isinstance(clause, Range) else (clause,))]
            if any(can_fail(part, known) for part in parts):
                return True
            known = known.inside(clause.var, *parts) if isinstance(clause, Range) else known.assuming(*parts)
        if any(can_fail(substitute(term), known) for term in terms):
            return True
    return False


def can_fail(root: Expr, facts: Facts) -> bool:
    for node in nodes(facts.simplify(root)) if may_fault(root) else ():
        match node:
            case Require():
                return True
            case Load(Deferred(definition=inner), values):
                if can_fault(inner, facts, replacing(dict(zip(inner.captured, values, strict=False)))):
                    return True
    return False
