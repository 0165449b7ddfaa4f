"""A loop whose steps treat each element of its state apart, seen from one element."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import accesses, dependence
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.analysis.scopes import Scope
from gradpipe.ir.expr import Const, Expr, Tensor, Var
from gradpipe.ir.rewrite import clones, locals_in, relocate, substitute, with_fresh_locals, without_axes
from gradpipe.ir.statements import Block, Carry, For, Loop, Statement, Store, has_call, index_over, nest, writes

SMALL_STATE = 32  # elements of one tensor that each lane may hold
ZERO = build.const(0)


class Elementwise:
    """`step` is the loop's body for the element `index`."""

    def __init__(self, loop: Loop, index: tuple[Var, ...], step: Block) -> None:
        self.loop, self.index, self.step = loop, index, step
        self.states = [carry.state for carry in loop.carries]
        self.shape = self.states[0].shape[: len(index)]
        self.initial = clones(self.states)

    @staticmethod
    def of(loop: Loop, reduced: Tensor | None, scope: Scope) -> "Elementwise | None":
        """The elements may meet in the scalar `reduced`, from which the loop's condition is taken."""
        states = [carry.state for carry in loop.carries]
        if not states or has_call(loop) or not scope.declared.issuperset(states):
            return None
        axes = max((k for k, extent in enumerate(states[0].shape, 1) if not isinstance(extent, Const)), default=0)
        shape, per_step = (
            states[0].shape[:axes],
            [tensor for tensor in (*states, *loop.locals) if tensor is not reduced],
        )
        if not axes or any(t.shape[:axes] != shape or not is_small(t.shape[axes:]) for t in per_step):
            return None
        index = index_over(shape)
        step: list[Statement] = []
        for statement in loop.body:
            box = Nest.of(statement)
            if isinstance(statement, Store) and reduced in statement.reads | statement.writes:
                step.append(statement)
            elif [(part.start, part.stop) for part in box.loops[:axes]] == [(ZERO, n) for n in shape]:
                step += substitute(wrap(box.loops[axes:], box.body), dict(zip(box.vars, index, strict=False)))
            else:
                return None
        uses = accesses(step)
        if any(use.index is None or use.index[:axes] != index for t in per_step for use in uses.get(t, ())):
            return None
        own = (*per_step, *loop.locals, *locals_in(loop.body), *filter(None, [loop.count]))
        sunk = dependence(*nest(index, shape, replace(loop, body=tuple(step))))
        if any(sunk.is_sequential(var, own) for var in index):
            return None
        return Elementwise(loop, index, tuple(step))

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


def is_small(shape: Sequence[Expr]) -> bool:
    return prod(extent.bounds[1] for extent in shape) <= SMALL_STATE
