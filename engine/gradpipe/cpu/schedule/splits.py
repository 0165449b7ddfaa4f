"""Splitting a loop, so that its pieces have affine subscripts, plain ranges or no test."""

from dataclasses import replace
from functools import partial
from itertools import product

from gradpipe.cpu.schedule.costs import Surroundings
from gradpipe.cpu.schedule.interior import gap
from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.facts import Facts, is_small
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, is_flat, is_guarded, literal_trips, wrap
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Apply, Const, Expr, nodes
from gradpipe.ir.rewrite import map_expressions, relocate, replacing, with_fresh_locals
from gradpipe.ir.statements import Block, For, Statement, expressions_in, may_fail, remembered
from gradpipe.ir.views import rejoined
from gradpipe.passes.checks.simplify import simplified

SHORTEST_PIECE, MOST_SEAMS = 16, 3
DIVISIONS = "floordiv", "mod"


def without_divisions(statement: Statement) -> Block:
    if not isinstance(statement, For) or not has_division(statement):
        return (statement,)
    # A reshape divides a position among the axes, only for the address to put it together again.
    places = {t: partial(lambda t, index: (t, rejoined(index, t.shape)), t) for t in dependence(statement).uses}
    (statement,) = relocate([statement], places)
    return split_by_divisor(statement) or (statement,)


@remembered
def has_division(statement: Statement) -> bool:
    own = (isinstance(node, Apply) and node.op in DIVISIONS for node in nodes(*statement.expressions()))
    return any(own) or any(map(has_division, statement.children()))


def split_by_divisor(whole: Statement) -> Block:
    """for k: y[k] = x[k // n, c, k % n]  ->  for q: for r in range(n): y[q * n + r] = x[q, c, r], and the rest of k."""
    box = Nest.of(whole)
    *outer, loop = box.loops
    if (divisor := divisor_of(loop, box)) is None or not box.is_box or any(map(is_guarded, box.loops)):
        return ()
    if not build.is_const(loop.start, 0) or may_fail(whole) or any(map(dependence(whole).is_sequential, box.vars)):
        return ()
    count = build.maximum(loop.stop, 0) // divisor
    q, r = build.loop_var(loop.var.name, 0, count), build.loop_var(loop.var.name, 0, divisor)
    parts = replacing({loop.var // divisor: q, loop.var % divisor: r, loop.var: q * divisor + r})
    loops = For(q, loop.start, count, ()), replace(loop, var=r, stop=divisor)
    rest = replace(loop, start=count * divisor)
    left_over = () if literal_trips(rest) == 0 else with_fresh_locals(wrap([*outer, rest], box.body))
    return wrap([*outer, *loops], map_expressions(box.body, parts)) + left_over


def divisor_of(loop: For, box: Nest) -> Expr | None:
    for node in nodes(*expressions_in(box.body)):
        match node:
            case Apply("floordiv" | "mod", (dividend, divisor)) if dividend is loop.var and divisor.bounds[0] > 0:
                if changes(box.loops[0]).spare(divisor) and not divisor.reads_array:
                    return divisor
    return None


def by_stairs(box: Nest, around: Surroundings) -> tuple[Statement, Surroundings] | None:
    """for i: for j in range(n * (i // n))  ->  for q: for i in range(n * q, n * q + n): for j in range(n * q)

    The loops inside that of `q` are then a box, which may be tiled.
    """
    if box.is_box or not is_contraction(box) or may_fail(box.loops[0]):
        return None
    for loop, node in product(box.loops, nodes(*(end for each in box.loops for end in each.expressions()))):
        match node:
            case Apply("floordiv", (position, Const(int(height)))) if height > 1 and is_shifted(position, loop, box):
                if loop is not box.loops[0]:
                    return box.loops[0], around
                shift, trips = position - loop.var, around.setting.ranges([loop], around.trips)
                first, stop = (loop.start + shift) // height, (loop.stop + shift - 1) // height + 1
                low = (q := build.loop_var("stair", first, stop)) * height - shift
                ends = build.maximum(loop.start, low), build.minimum(loop.stop, low + height)
                rows = replace(loop, start=ends[0], stop=ends[1], body=map_expressions(loop.body, replacing({node: q})))
                trips |= {q: max(trips[loop.var] / height, 1), loop.var: min(trips[loop.var], height)}
                return For(q, first, stop, (rows,)), replace(around, trips=trips)
    return None


def is_shifted(position: Expr, loop: For, box: Nest) -> bool:
    """Whether it is the loop's variable, plus what stays the same all through the nest."""
    shift = position - loop.var
    return shift.free.isdisjoint(box.vars) and not shift.tensors and is_small(position, loop.start, loop.stop)


def at_seam(statement: Statement, around: Surroundings) -> Block:
    """for j: y[j] = a[j] if j < n else b[j - n]  ->  for j in range(n): y[j] = a[j]; for the rest: y[j] = b[j - n]

    That is where arrays were joined, or a mask's diagonal crosses the loop. Near its ends, `interior` does better.
    """
    box = Nest.of(statement)
    if not (box.loops and is_flat(box.body)) or is_guarded(loop := box.loops[-1]) or loop.reverse:
        return (statement,)
    setting, seams = around.setting, dict[Expr, tuple[Expr, bool]]()
    trips = setting.ranges(box.loops, around.trips)
    for test in tests_on(statement) if trips[loop.var] >= 2 * SHORTEST_PIECE else ():
        side, edge = gap(test, loop.var) or (0, test)
        moves = max((trips.get(var, 0) for var in edge.free), default=0)
        before = setting.typical(edge - loop.start, dict.fromkeys(trips, 0))
        is_inside = min(before + 1, trips[loop.var] - before) >= SHORTEST_PIECE
        if side and not edge.tensors and (min(moves, trips[loop.var] / 4) >= SHORTEST_PIECE if moves else is_inside):
            seams[edge + (side > 0)] = test, side < 0
    if not 0 < len(seams) <= MOST_SEAMS:
        return (statement,)
    seam, (test, is_early) = next(iter(seams.items()))
    middle = build.minimum(build.maximum(seam, loop.start), loop.stop)

    def piece(start: Expr, stop: Expr, holds: bool) -> Block:
        body = map_expressions(box.body, replacing({test: build.const(holds, BOOL)}))
        known = Facts().assuming(test if holds else ~test)
        return wrap([replace(loop, start=start, stop=stop)], simplified(body, known))

    early, late = piece(loop.start, middle, is_early), piece(middle, loop.stop, not is_early)
    return wrap(box.loops[:-1], early + with_fresh_locals(late))


@remembered
def tests_on(statement: Statement) -> list[Expr]:
    tests = (node for node in nodes(*expressions_in([statement])) if isinstance(node, Apply) and node.dtype == BOOL)
    return [test for test in tests if test.args[0].dtype == INT and not (test.tensors or test.may_fault)]
