"""Proving bounds once: a check on an affine subscript moves out of its loops, to their corners."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import certain
from gradpipe.ir.analysis.facts import inequality
from gradpipe.ir.analysis.invariance import Changes, changes
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.expr import Expr, Require, Tensor, ordered
from gradpipe.ir.rewrite import bottom_up, map_statements, rebuild, replacing, with_body, with_expressions
from gradpipe.ir.statements import Block, Check, For, Loop, Program, Statement, Store, has_check, may_fail
from gradpipe.passes.setting import Setting

Loops = Sequence[For | Loop]


def hoist_checks(program: Program, setting: Setting) -> Program:
    """for i in range(n): x[require(i < N, i)]  ->  check n <= 0 or n - 1 < N; for i in range(n): x[i]"""
    body = map_statements(hoisted(program.body), without_repeats)
    return each_block(replace(program, body=body), raise_checks)


def without_repeats(statement: Statement) -> Block:
    """A subscript that is written twice has two checks, for their places in the text. Only the first can fail."""
    if not any(part.may_fault for part in statement.expressions()) or not isinstance(statement, Store):
        return (statement,)
    sure = certain(*statement.expressions())
    firsts: dict[tuple[Expr, Expr], Expr] = {}

    @cache
    def visit(node: Expr) -> Expr:
        new = rebuild(node, [visit(arg) for arg in node.args]) if node.may_fault else node
        return firsts.setdefault((new.ok, new.value), new) if isinstance(new, Require) and node in sure else new

    return (with_expressions(statement, visit),)


def hoisted(block: Block) -> Block:
    result: list[Statement] = []
    for statement in block:
        checks: dict[Expr, Check] = {}
        if is_counted(statement) and may_fail(statement):
            (statement,) = strip(statement, (), changes(statement).tensors, checks) or [statement]
        inner = (statement,) if isinstance(statement, For) else with_body(statement, hoisted(statement.children()))
        result += (*checks.values(), *inner)
    return tuple(result)


def is_counted(statement: Statement) -> bool:
    return isinstance(statement, For) or (isinstance(statement, Loop) and statement.condition is None)


def strip(statement: Statement, loops: Loops, changing: frozenset[Tensor], checks: dict[Expr, Check]) -> Block:
    """The statement without the checks that can stand before all these loops, which go to `checks`."""
    if isinstance(statement, Check) and (outside := at_corners(statement, loops, changing)):
        for check in outside:
            checks.setdefault(check.ok, check)
        return ()
    while loops and not isinstance(statement, Loop):
        moved: set[Expr] = set()
        for node in ordered(certain(*statement.expressions())):
            if isinstance(node, Require):
                for check in at_corners(Check(node.ok, node.fault, node.details), loops, changing):
                    checks.setdefault(check.ok, check)
                    moved.add(node.ok)
        if not moved:
            break
        unwrap = bottom_up(lambda n: n.value if isinstance(n, Require) and n.ok in moved else n, lambda n: n.may_fault)  # noqa: B023
        statement = with_expressions(statement, unwrap)
    if isinstance(statement, For | Loop) and is_counted(statement):
        inner = (*loops, statement)
        if Changes(frozenset(loop.var for loop in loops), changing).spare(statement.start, statement.stop):
            return with_body(statement, [s for child in statement.body for s in strip(child, inner, changing, checks)])
    return (statement,)


def at_corners(check: Check, loops: Loops, changing: frozenset[Tensor]) -> list[Check]:
    """Checks that fail just when this one would in some iteration; none if there are no such."""
    if any(part.tensors & changing or part.may_fault for part in check.expressions()):
        return []
    variables = {loop.var for loop in loops}
    found = []
    for part in build.conjuncts(check.ok):
        atoms, _ = inequality(part) or ({part: 1}, 0)
        if any(atom not in variables and atom.free & variables for atom in atoms):
            return []
        worst = replacing({loop.var: loop.start if atoms.get(loop.var, 0) >= 0 else loop.stop - 1 for loop in loops})
        ok = worst(part)
        for loop in reversed(loops):
            ok = build.select(loop.stop <= loop.start, build.const(True, ok.dtype), ok)
        found.append(Check(ok, check.fault, tuple(map(worst, check.details))))
    return found


def raise_checks(block: Block, scope: Scope) -> Block:
    """Each check goes as early as it can, since nothing is fused across one."""
    result: list[Statement] = []
    for statement in block:
        position = len(result)
        if isinstance(statement, Check):
            while position and not (has_check(before := result[position - 1]) or before.writes & statement.reads):
                position -= 1
        result.insert(position, statement)
    return tuple(result)
