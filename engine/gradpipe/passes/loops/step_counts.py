"""How many steps an element-wise loop runs, when all its elements stop together. They must be known beforehand."""

from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT, NO_OVERFLOW
from gradpipe.ir.expr import Apply, Const, Expr, Load, Tensor, Var, ordered
from gradpipe.ir.rewrite import (
    clones,
    locals_in,
    map_statements,
    rename,
    replacing,
    sliced,
    substitute,
    with_fresh_locals,
)
from gradpipe.ir.statements import (
    GUESSING,
    Block,
    Carry,
    If,
    Loop,
    Statement,
    Store,
    copy,
    guarded,
    may_fail,
    raising,
    reads,
    stores,
)
from gradpipe.passes.loops.elementwise import ZERO, Elementwise

SAMPLE, SAMPLED_SHARE, ROUNDS = 1024, 64, 4
FIRST_STEPS, GROWTH = 256, 8


def stopping_reduction(loop: Loop) -> Tensor | None:
    """The reduction behind `while any(...)`, `max(...) > tolerance` and the like, if only a notice depends on it.

    The condition must hold of the whole just when it holds of some element alone: when that element asks to go on.
    """
    changing = loop.writes.union(loop.locals)
    if loop.condition is None or loop.condition.may_fault or loop.var in loop.condition.free:
        return None
    tested = ordered(loop.condition.tensors & changing)
    if len(tested) != 1 or (reduced := tested[0]) not in loop.locals:
        return None
    is_rising, terms = rises(loop.condition, reduced), [store for store in stores(loop.body) if store.tensor is reduced]
    if is_rising is None or len(terms) < 2:
        return None
    combine, (first, *rest) = "max" if is_rising else "min", terms
    reducing = [statement for statement in loop.body if reduced in statement.writes]
    is_extreme = isinstance(first.value, Const) and all(s.combine == combine for s in rest)
    is_apart = first in reducing and all(s.writes == {reduced} and not may_fail(s) for s in reducing)
    # A NaN may end the loop before an element's own end, and the search for that must not fail in steps that never run.
    if reduced.dtype in FLOATS and any(map(may_fail, loop.body)):
        return None
    return (
        reduced
        if is_extreme and is_apart and all(is_notice(s, loop) for s in loop.body if reduced in s.reads)
        else None
    )


def rises(condition: Expr, reduced: Tensor) -> bool | None:
    """Whether a greater result makes the condition true, or a lesser one; None if neither."""
    match condition:
        case Load(tensor, ()) if tensor is reduced:
            return True
        case Apply("not", (opposite,)):
            return None if (inner := rises(opposite, reduced)) is None else not inner
        case Apply("lt" | "le", (low, high)) if (
            reduced[()] in (low, high) and reduced not in low.tensors & high.tensors
        ):
            return high is reduced[()]
    return None


def is_notice(statement: Statement, loop: Loop) -> bool:
    """A flag that only the last step can raise, such as that of a loop which reaches its cap."""
    match statement:
        case Store(flag, (), Apply("cast", (raised,)), "max") if flag in loop.writes - reads(loop.body):
            return build.equal(loop.var, loop.stop - 1) in build.conjuncts(raised)
    return False


class StepCounter:
    """`irregular` is raised where single elements don't tell the whole: by a NaN, which decides a maximum alone."""

    def __init__(self, apart: Elementwise, reduced: Tensor) -> None:
        assert apart.loop.condition is not None
        self.apart, self.loop, self.condition, self.reduced = apart, apart.loop, apart.loop.condition, reduced
        self.total, self.irregular = self.loop.count or Tensor("steps", INT), Tensor("irregular", BOOL)
        self.start, *self.terms = (statement for statement in apart.step if reduced in statement.writes)
        self.notices = [statement for statement in apart.step if reduced in statement.reads]
        self.step = tuple(statement for statement in apart.step if reduced not in statement.reads | statement.writes)
        self.watching = (
            with_fresh_locals(map_statements(self.terms, self.as_nan_test)) if reduced.dtype in FLOATS else ()
        )

    def as_nan_test(self, term: Statement) -> Block:
        if isinstance(term, Store) and term.tensor is self.reduced:
            return (Store(self.irregular, (), ~build.equal(term.value, term.value), "max"),)
        return (term,)

    def block(self, missed: Tensor | None) -> Block:
        """Count the steps, and run them. Given a flag to raise if it is wrong, the count may be a guess."""
        loop, guessing = self.loop, GUESSING > 0 if missed else build.const(False, BOOL)
        steps = build.minimum(build.maximum(self.total[()], 0), loop.stop)
        outcome = {self.reduced: replace(self.reduced)}
        step = self.step + guarded(build.equal(loop.var, steps - 1), *rename(self.terms, outcome))
        verdict = list(self.notices)
        if missed:
            step += self.watching
            is_wrong = guessing & (self.irregular[()] | (self.condition & (steps < loop.stop)))
            verdict.append(raising(missed, is_wrong))
        counted = replace(loop, stop=steps, condition=None, count=None)
        return (
            *self.counting(guessing),
            *rename([self.start], outcome),
            *self.apart.for_each(self.apart.shape, [(counted, step)], keep=True),
            *guarded(steps > 0, *rename(substitute(verdict, {loop.var: steps - 1}), outcome)),
        )

    def counting(self, guessing: Expr) -> Block:
        """Find the first step at which no element asks to go on.

        Any element that asks at every step from a lower bound onwards gives a greater lower bound. A sample gives the
        first, which is the guess, and rounds over all the elements raise it until it stays. If they don't settle soon,
        because elements stop asking and start again, the steps are counted the plain way.
        """
        loop, (rows, *rest) = self.loop, self.apart.shape
        known, before, took = Tensor("steps_known", INT), Tensor("steps_before", INT), Tensor("steps_more", INT)
        found, last = Tensor("steps_found", INT), Tensor("steps_last", INT)
        number, sure = Var("round", (0, ROUNDS - 1)), build.minimum(build.maximum(known[()] - 1, 0), loop.stop)
        sample = build.minimum(rows, build.maximum(rows // SAMPLED_SHARE, SAMPLE))
        step = tuple(s for s in self.step if s.writes.isdisjoint(loop.writes)) + self.watching
        furthest = loop.stop
        if self.watching:  # a NaN may have ended the loop long before
            furthest = build.minimum(GROWTH * build.minimum(sure, NO_OVERFLOW // GROWTH) + FIRST_STEPS, loop.stop)
        loops = [
            (replace(loop, stop=sure, condition=None, count=None), step),
            (replace(loop, start=sure, stop=furthest, count=took), (*step, self.start, *self.terms)),
        ]
        shape, furthering = (build.select(number > 0, rows, sample), *rest), Store(found, (), sure + took[()], "max")
        search = self.apart.for_each(shape, loops, furthering, keep=False)
        rounds = Loop(
            number,
            ZERO,
            build.const(ROUNDS),
            (Store(found, (), known[()]), Store(last, (), known[()]), *search),
            (found, last),
            carries=(Carry(known, found), Carry(before, last)),
            condition=~(guessing | self.irregular[()]) & (build.equal(number, 0) | (found[()] > known[()])),
        )
        assert isinstance(self.start, Store)
        return (
            Store(self.irregular, (), replacing({self.reduced[()]: self.start.value})(self.condition)),  # with no terms
            Store(known, (), build.minimum(build.maximum(loop.stop, 0), 1)),
            Store(before, (), ZERO),
            rounds,
            Store(self.total, (), known[()]),
            If(~guessing & (self.irregular[()] | (before[()] < known[()])), self.plainly()),
        )

    def plainly(self) -> Block:
        loop, initial = self.loop, self.apart.initial
        own = clones((loop.writes - {self.total}) | set(locals_in([loop])))
        start = [statement for state in initial for statement in copy(own[state], initial[state])]
        return sliced((*start, *rename([replace(loop, count=self.total)], own)), {self.total})
