"""A loop whose steps treat each element apart runs element by element, with its state and its tape in registers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis import Nest, wrap
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Apply, Const, Expr, Load, Tensor, Var
from gradpipe.ir.rewrite import clones, locals_in, relocate, rename, sliced, substitute, with_fresh_locals, without_axes
from gradpipe.ir.statements import (
    GUESSING,
    WRONG_GUESS,
    Block,
    Carry,
    For,
    If,
    Loop,
    Notice,
    Program,
    Statement,
    Store,
    copy,
    fill,
    guarded,
    index_over,
    nest,
    reads,
    stores,
    walk,
    writes,
)
from gradpipe.schedule.checks import has_check
from gradpipe.schedule.dependence import accesses, role
from gradpipe.schedule.scopes import Scope, each_block
from gradpipe.schedule.setting import Setting

SMALL_STATE = 32  # elements of one tensor that each lane may hold
SAMPLE, SAMPLED_SHARE, ROUNDS = 1024, 64, 4
ZERO = build.const(0)


def sink_loops(program: Program, setting: Setting) -> Program:
    """loop t: for i: next[i] = f(s[i])  ->  for i: loop t: next = f(s)"""
    missed = Tensor("wrong_guess", INT) if setting.machine.reruns and setting.allows("guess_steps") else None

    def transform(block: Block, scope: Scope) -> Block:
        result: Block = ()
        for statement in block:
            sunk = isinstance(statement, Loop) and not scope.is_in_nest and Elementwise.of(statement, scope)
            if sunk:
                # Of the many solves inside a loop, one would nearly always be guessed wrong.
                result = (*rename(result, sunk.initial), *sunk.block(None if scope.loops else missed))
            else:
                result = (*result, statement)
        return result

    program = each_block(program, transform)
    if not missed or missed not in writes(program.body):
        return program
    notices = (*program.notices, Notice(missed, WRONG_GUESS))
    return replace(program, body=fill(missed, 0) + program.body, notices=notices)


class Elementwise:
    """`step` is the loop's body for the element `index`. `vote` is the flag by which any element keeps it going."""

    def __init__(self, loop: Loop, index: tuple[Var, ...], step: Block, vote: Tensor | None) -> None:
        self.loop, self.index, self.step, self.vote = loop, index, step, vote
        self.states = [carry.state for carry in loop.carries]
        self.shape = self.states[0].shape[: len(index)]
        self.initial = clones(self.states)

    @staticmethod
    def of(loop: Loop, scope: Scope) -> "Elementwise | None":
        states = [carry.state for carry in loop.carries]
        vote = voting_flag(loop)
        if not states or not scope.declared.issuperset(states) or (loop.condition is not None and not vote):
            return None
        axes = max((k for k, extent in enumerate(states[0].shape, 1) if not isinstance(extent, Const)), default=0)
        shape, per_step = states[0].shape[:axes], [tensor for tensor in (*states, *loop.locals) if tensor is not vote]
        if not axes or any(t.shape[:axes] != shape or not is_small(t.shape[axes:]) for t in per_step):
            return None
        index = index_over(shape)
        step: list[Statement] = []
        for statement in loop.body:
            box = Nest.of(statement)
            if isinstance(statement, Store) and vote in statement.reads | statement.writes:
                step.append(statement)
            elif [(part.start, part.stop) for part in box.loops[:axes]] == [(ZERO, n) for n in shape]:
                step += substitute(wrap(box.loops[axes:], box.body), dict(zip(box.vars, index, strict=False)))
            else:
                return None
        uses = accesses(step)
        if any(use.index is None or use.index[:axes] != index for t in per_step for use in uses.get(t, ())):
            return None
        own = (*per_step, *loop.locals, *locals_in(loop.body))
        if any(role(var, nest(index, shape, replace(loop, body=tuple(step))), own) == "sequential" for var in index):
            return None
        return Elementwise(loop, index, tuple(step), vote)

    def block(self, missed: Tensor | None) -> Block:
        """Given a flag to raise if it is wrong, the count of steps may be a guess, which the last step then tests."""
        loop = self.loop
        if not self.vote:
            steps = replace(loop, count=None)
            count = (Store(loop.count, (), build.maximum(loop.stop, 0)),) if loop.count else ()
            return count + self.for_each(self.shape, [(steps, self.step)], keep=True)
        total = loop.count or Tensor("steps", INT)
        counted = replace(loop, stop=build.minimum(build.maximum(total[()], 0), loop.stop), condition=None, count=None)
        voting = tuple(statement for statement in self.step if self.vote in statement.reads | statement.writes)
        step = tuple(statement for statement in self.step if statement not in voting)
        if not missed or loop.condition is None or any(map(may_fail, voting)):
            never = build.const(False, BOOL)
            return self.counting(total, never) + self.for_each(self.shape, [(counted, step)], keep=True)

        last, outcome = counted.stop - 1, {self.vote: replace(self.vote)}
        start, *votes = rename((statement for statement in voting if self.vote in statement.writes), outcome)
        testing = self.for_each(self.shape, [(counted, step + guarded(build.equal(loop.var, last), *votes))], keep=True)
        goes_on = Store(missed, (), build.cast(loop.condition & (counted.stop < loop.stop), INT), "max")
        verdict = substitute([*(s for s in voting if self.vote not in s.writes), goes_on], {loop.var: last})
        return (*self.counting(total, GUESSING > 0), start, *testing, *guarded(last >= 0, *rename(verdict, outcome)))

    def for_each(
        self, shape: Sequence[Expr], loops: Iterable[tuple[Loop, Block]], *after: Statement, keep: bool
    ) -> Block:
        """These loops in turn, for each element. To `keep` the final state is to store it."""
        axes = len(self.index)
        small = {state: replace(state, shape=state.shape[axes:]) for state in self.states}
        body: list[Statement] = []
        for state, own in small.items():
            inner = index_over(own.shape)
            body += nest(inner, own.shape, Store(own, inner, self.initial[state][*self.index, *inner]))
        for loop, step in loops:
            tensors = small | {local: replace(local, shape=local.shape[axes:]) for local in loop.locals}
            places = {old: without_axes(new, len(old.shape) - len(new.shape)) for old, new in tensors.items()}
            carries = tuple(Carry(tensors[carry.state], tensors[carry.next]) for carry in loop.carries)
            owned = (
                *(tensors[local] for local in loop.locals),
                *(t for t in locals_in(loop.body) if t in writes(step)),
            )
            body += with_fresh_locals(relocate([replace(loop, body=step, carries=carries, locals=owned)], places))
        for state, own in small.items() if keep else ():
            inner = index_over(own.shape)
            body += nest(inner, own.shape, Store(state, (*self.index, *inner), own[inner]))
        counts = (loop.count for loop in body if isinstance(loop, Loop) and loop.count)
        innermost = For(self.index[-1], ZERO, shape[-1], (*body, *after), (*small.values(), *counts))
        return nest(self.index[:-1], shape[:-1], innermost)

    def counting(self, total: Tensor, guessing: Expr) -> Block:
        """Find the first step at which no element votes to go on.

        Any element that votes at every step from a lower bound onwards gives a greater lower bound. A sample gives
        the first, and rounds over all the elements raise it until it stays. If they don't settle soon, because
        votes come and go, the steps are counted the plain way. When `guessing`, the sample's bound is taken.
        """
        loop, vote = self.loop, self.vote
        known, before, took = Tensor("steps_known", INT), Tensor("steps_before", INT), Tensor("steps_more", INT)
        found, last = Tensor("steps_found", INT), Tensor("steps_last", INT)
        number = Var("round", (0, ROUNDS - 1))
        notices = {s.tensor for s in self.step if isinstance(s, Store) and vote in s.reads}
        quiet = tuple(s for s in self.step if s.writes.isdisjoint(loop.writes - notices))
        sure = build.minimum(build.maximum(known[()] - 1, 0), loop.stop)
        rows = self.shape[0]
        sample = build.minimum(rows, build.maximum(rows // SAMPLED_SHARE, SAMPLE))
        shape = (build.select(number > 0, rows, sample), *self.shape[1:])
        loops = [
            (replace(loop, stop=sure, condition=None, count=None), tuple(s for s in quiet if not s.writes & notices)),
            (replace(loop, start=sure, count=took), tuple(s for part in quiet for s in when_due(part, notices))),
        ]
        search = self.for_each(shape, loops, Store(found, (), sure + took[()], "max"), keep=False)
        rounds = Loop(
            number,
            ZERO,
            build.const(ROUNDS),
            (Store(found, (), known[()]), Store(last, (), known[()]), *search),
            (found, last),
            carries=(Carry(known, found), Carry(before, last)),
            condition=~guessing & (build.equal(number, 0) | (found[()] > known[()])),
        )
        twins = clones((loop.writes - notices - {total}) | set(locals_in([loop])))
        start = [statement for state in self.states for statement in copy(twins[state], self.initial[state])]
        plain = sliced((*start, *rename([replace(loop, count=total)], twins)), {total, *notices})
        return (
            Store(known, (), build.minimum(build.maximum(loop.stop, 0), 1)),
            Store(before, (), ZERO),
            rounds,
            Store(total, (), known[()]),
            If(~guessing & (before[()] < known[()]), plain),
        )


def voting_flag(loop: Loop) -> Tensor | None:
    """The flag behind `while any(...)` or `while not all(...)`, if nothing but a notice depends on it."""
    match loop.condition:
        case Load(flag, ()):
            combine = "max"
        case Apply("not", (Load(flag, ()),)):
            combine = "min"
        case _:
            return None
    if flag.dtype != BOOL or flag not in loop.locals:
        return None
    first, *votes = (store for store in stores(loop.body) if store.tensor is flag)
    is_vote = build.is_const(first.value, combine == "min") and votes and all(s.combine == combine for s in votes)
    voters = [s for s in loop.body if flag in s.writes]
    users = [s for s in loop.body if flag in s.reads]
    is_apart = all(s.writes == {flag} for s in voters)
    return flag if is_vote and is_apart and all(is_notice(s, loop) for s in users) else None


def may_fail(statement: Statement) -> bool:
    return has_check(statement) or any(part.may_fault for inner in walk([statement]) for part in inner.expressions())


def is_notice(statement: Statement, loop: Loop) -> bool:
    is_outer = isinstance(statement, Store) and statement.tensor in loop.writes - reads(loop.body)
    return is_outer and isinstance(statement, Store) and statement.combine == "max" and statement.tensor.dtype == INT


def when_due(statement: Statement, notices: set[Tensor]) -> Block:
    """notice max= int64(vote and k == 99)  ->  the same under `if k == 99`, which other steps skip."""
    match statement:
        case Store(flag, _, Apply("cast", (raised,))) if flag in notices and raised.dtype == BOOL:
            due = (part for part in build.conjuncts(raised) if not part.tensors and not part.may_fault)
            return guarded(build.all_of(due), statement)
    return (statement,)


def is_small(shape: Sequence[Expr]) -> bool:
    return prod(extent.bounds[1] for extent in shape) <= SMALL_STATE
