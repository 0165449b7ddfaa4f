"""Statements seen as nests of loops, and the ranges of those loops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gradpipe.ir import build
from gradpipe.ir.expr import Const, Expr, Var, union
from gradpipe.ir.rewrite import replacing
from gradpipe.ir.statements import Block, For, Loop, Statement, walk


def is_flat(block: Block) -> bool:
    return not any(isinstance(statement, For | Loop) for statement in walk(block))


@dataclass(frozen=True)
class Nest:
    """A statement seen as loops that stand directly in one another, and the body of the innermost."""

    loops: tuple[For, ...]
    body: Block

    @staticmethod
    def of(statement: Statement) -> "Nest":
        loops: list[For] = []
        body: Block = (statement,)
        while len(body) == 1 and isinstance(body[0], For) and not (loops and loops[-1].locals):
            loops.append(body[0])
            body = body[0].body
        return Nest(tuple(loops), body)

    @property
    def vars(self) -> tuple[Var, ...]:
        return tuple(loop.var for loop in self.loops)

    @property
    def is_box(self) -> bool:
        """No loop's range depends on another's variable."""
        return union(loop.start.free | loop.stop.free for loop in self.loops).isdisjoint(self.vars)

    def allows(self, order: Sequence[Var]) -> bool:
        """Whether the ranges can be evaluated in this order. A guarded one stays in the loops that may be empty."""
        return not self.must_run(order)

    def must_run(self, order: Sequence[Var]) -> list[For]:
        """The loops that a guarded one would leave in this order, and that may be empty."""
        return [
            outer
            for depth, outer in enumerate(self.loops)
            if outer.stop.bounds[0] <= outer.start.bounds[1]
            and any(is_guarded(o) and order.index(o.var) < order.index(outer.var) for o in self.loops[depth + 1 :])
        ]

    def block(self) -> Block:
        return wrap(self.loops, self.body)


def is_guarded(loop: For) -> bool:
    """Whether its range may fail, or read outside an array, where the loop wouldn't have been reached."""
    return any(end.may_fault or end.reads_array for end in loop.expressions())


def wrap(loops: Iterable[For], body: Iterable[Statement]) -> Block:
    """The body inside these loops, outermost first, in place of their own bodies."""
    block = tuple(body)
    for loop in reversed(tuple(loops)):
        block = (replace(loop, body=block),) if block else ()
    return block


def literal_trips(loop: For) -> int | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return max(int(loop.stop.value - loop.start.value), 0)
    return None


def is_read_from_data(loop: For | Loop) -> bool:
    return loop.start.reads_array or loop.stop.reads_array


def corners(index: Expr, loops: Sequence[For | Loop]) -> tuple[Expr, Expr] | None:
    """The least and the greatest value of an affine subscript in a box of loops."""
    atoms, _ = build.terms(index)
    variables: set[Var] = {loop.var for loop in loops}
    if index.may_fault or any(atom not in variables and atom.free & variables for atom in atoms):
        return None
    low, high = (
        replacing({loop.var: loop.start if atoms.get(loop.var, 0) * side < 0 else loop.stop - 1 for loop in loops})
        for side in (-1, 1)
    )
    return low(index), high(index)
