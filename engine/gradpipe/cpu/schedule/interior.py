"""The interior of a loop: the iterations that meet no edge, and so need none of the body's tests for one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, INT, NO_OVERFLOW
from gradpipe.ir.expr import Apply, Expr, Require, Select, Var, nodes
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.rewrite import map_expressions, replacing
from gradpipe.ir.statements import Block, Check, For, If, walk

TRUE, FALSE = build.const(True, BOOL), build.const(False, BOOL)


@dataclass(frozen=True)
class Interior:
    """If `is_usual`, then from `start` to `stop`, which may be no range, `body` does what the loop's own does."""

    is_usual: Expr
    start: Expr
    stop: Expr
    body: Block


def interior(loop: For, is_known: Callable[[Expr], bool]) -> Interior:
    """for j in range(W): y[j] = x[j - 1] if 0 <= j - 1 else 0  ->  for j in range(1, W): y[j] = x[j - 1]

    `is_known` says whether a value that doesn't change in the loop can be had before it.
    """
    start, stop, body, usual = loop.start, loop.stop, loop.body, TRUE
    # Tests that are the same in every iteration go first, since they may make others needless.
    for is_steady in (True, False):
        values: dict[Expr, Expr] = {}
        for node, tests, value in usual_values(body, is_known):
            gaps = [gap(test, loop.var) for test in tests if loop.var in test.free]
            steady = [test for test in tests if loop.var not in test.free]
            is_decidable = all(map(is_known, steady)) and all(found and is_known(found[1]) for found in gaps)
            if node in values or is_steady == bool(gaps) or not is_decidable:
                continue
            values[node] = value
            usual = build.all_of([usual, *steady])
            for side, edge in filter(None, gaps):
                is_early = edge - loop.start < loop.stop - edge if not side else build.const(side > 0, BOOL)
                start = build.select(is_early, build.maximum(start, edge + 1), start)
                stop = build.select(is_early, stop, build.minimum(stop, edge))
        body = map_expressions(body, settled(values)) if values else body
    return Interior(usual, start, stop, body)


def settled(values: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A boundary's value is its operand, which may hold another."""
    once = replacing(values)
    return replacing({node: once(value) for node, value in values.items()})


def usual_values(body: Block, is_known: Callable[[Expr], bool]) -> Iterator[tuple[Expr, list[Expr], Expr]]:
    """Nodes that have a simpler value nearly always, with the comparisons that must hold for it.

    A subscript is usually inside its axis, a guarded load is usually made, and two integers usually differ.
    """
    statements = list(walk(body))
    expected = [s.condition if isinstance(s, If) else s.ok for s in statements if isinstance(s, If | Check)]
    for node in nodes(*(part for statement in statements for part in statement.expressions())):
        match node:
            case Apply(op, (position, extent)) if op in BOUNDARIES and not position.reads_array:
                yield node, [position >= 0, position < extent], position
            case Apply("eq" | "ne" as op, (x, _)) if x.dtype == INT and not node.reads_array:
                yield node, [~node if op == "eq" else node], FALSE if op == "eq" else TRUE
            case Require(ok) if not is_known(node):
                expected.append(ok)
            case Select(condition, then, otherwise) if then.tensors and not otherwise.tensors:
                expected.append(condition)
    for test in (test for condition in expected for test in build.conjuncts(condition)):
        if isinstance(test, Apply) and test.op in ("lt", "le") and test.args[0].dtype == INT:
            yield test, [test], TRUE


def gap(test: Expr, var: Var) -> tuple[int, Expr] | None:
    """A value of the variable at which a comparison fails. It holds above that (1), below it (-1) or at both (0)."""
    if not isinstance(test, Apply) or test.op not in ("lt", "le", "ne"):
        return None
    if any(abs(end) >= NO_OVERFLOW for side in test.args for end in side.bounds):
        return None
    margin = test.args[1] - test.args[0] + (test.op == "le")
    slope = build.terms(margin)[0].get(var, 0)
    edge = var - margin * slope
    return (0 if test.op == "ne" else slope, edge) if abs(slope) == 1 and var not in edge.free else None
