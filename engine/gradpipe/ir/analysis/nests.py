"""Statements seen as nests of loops, and the ranges of those loops."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.expr import Apply, Const, Expr, Tensor, Var, union
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.records import lazy, record
from gradpipe.ir.rewrite import replacing
from gradpipe.ir.statements import Block, For, If, Loop, Statement, Store, remembered


def is_flat(block: Block) -> bool:
    return not any(changes(statement).variables for statement in block if not isinstance(statement, Store))


@record
class Nest:
    """A statement seen as loops that stand directly in one another, and the body of the innermost."""

    loops: tuple[For, ...]
    body: Block

    @staticmethod
    @remembered
    def of(statement: Statement) -> "Nest":
        loops: list[For] = []
        body: Block = (statement,)
        while len(body) == 1 and isinstance(body[0], For) and not (loops and loops[-1].locals):
            loops.append(body[0])
            body = body[0].body
        return Nest(tuple(loops), body)

    @lazy
    def vars(self) -> tuple[Var, ...]:
        return tuple(loop.var for loop in self.loops)

    @property
    def is_box(self) -> bool:
        """No loop's range depends on another's variable."""
        return union(loop.start.free | loop.stop.free for loop in self.loops).isdisjoint(self.vars)

    def reordered(self, loops: Sequence[For]) -> list[For]:
        """These of its loops, with the nest's locals in the innermost."""
        return [*(replace(loop, locals=()) for loop in loops[:-1]), replace(loops[-1], locals=self.loops[-1].locals)]

    def with_locals(self, added: Iterable[Tensor], body: Iterable[Statement]) -> "Nest":
        innermost = replace(self.loops[-1], locals=(*self.loops[-1].locals, *added))
        return Nest((*self.loops[:-1], innermost), tuple(body))

    def matching(self, other: "Nest") -> dict[Var, Expr] | None:
        """Our variable for each of the other nest's, if both run over the same iterations."""
        if len(self.loops) != len(other.loops):
            return None
        same: dict[Var, Expr] = dict(zip(other.vars, self.vars, strict=True))
        as_ours, pairs = replacing(same), zip(self.loops, other.loops, strict=True)
        is_alike = all(ours.expressions() == tuple(map(as_ours, theirs.expressions())) for ours, theirs in pairs)
        return {theirs: ours for theirs, ours in same.items() if theirs is not ours} if is_alike else None

    def guarded_store(self) -> tuple[list[Expr], Store] | None:
        """If the body is one store under some conditions: those, outermost first, and the store."""
        conditions, body = [], self.body
        while len(body) == 1 and isinstance(body[0], If):
            conditions.append(body[0].condition)
            body = body[0].body
        return (conditions, body[0]) if len(body) == 1 and isinstance(body[0], Store) else None

    def reaches_all(self, store: Store) -> bool:
        """Whether each subscript is the variable of another of the loops, and runs along its whole axis."""
        stops: dict[Expr, Expr] = {loop.var: loop.stop for loop in self.loops if build.is_const(loop.start, 0)}
        return len(set(store.index)) == len(store.index) and tuple(map(stops.get, store.index)) == store.tensor.shape

    def must_run(self, order: Sequence[Var]) -> list[For]:
        """A guarded range stays inside loops that may be empty. These are the ones that it leaves in this order."""
        return [
            outer
            for depth, outer in enumerate(self.loops if any(map(is_guarded, self.loops)) else ())
            if outer.stop.bounds[0] <= outer.start.bounds[1]
            and any(is_guarded(o) and order.index(o.var) < order.index(outer.var) for o in self.loops[depth + 1 :])
        ]

    def block(self) -> Block:
        return wrap(self.loops, self.body)


@remembered
def is_guarded(loop: For) -> bool:
    """Whether its range may fail, or read outside an array, where the loop wouldn't have been reached."""
    return any(end.may_fault or end.reads_array for end in loop.expressions())


def wrap(loops: Iterable[For], body: Iterable[Statement]) -> Block:
    """The body inside these loops, outermost first, in place of their own bodies."""
    block = tuple(body)
    for loop in reversed(tuple(loops)):
        block = (loop if block == loop.body else replace(loop, body=block),) if block else ()
    return block


def literal_trips(loop: For) -> int | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return max(int(loop.stop.value - loop.start.value), 0)
    return None


@record
class Chunk:
    """`loop` runs over at most `size` values, which stand for `at` in the whole range."""

    loop: For
    at: Expr
    size: int


def chunked(loop: For, most: int) -> tuple[For, Chunk]:
    length = build.trip_count(loop.start, loop.stop)
    chunks = (length + most - 1) // most
    chunk, inner = build.loop_var("chunk", 0, chunks), Var(loop.var.name, (0, most - 1))
    zero = build.const(0)
    if (trips := literal_trips(loop)) and trips <= most:
        return For(chunk, zero, chunks, ()), Chunk(For(inner, zero, length, ()), loop.start + inner, most)
    within = For(inner, zero, build.minimum(length - chunk * most, most), ())
    return For(chunk, zero, chunks, ()), Chunk(within, loop.start + chunk * most + inner, most)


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


def facts_in(loops: Iterable[For | Loop]) -> Facts:
    return reduce(lambda facts, loop: facts.inside(loop.var, loop.start, loop.stop), loops, Facts())


def unfolded(position: Expr) -> Expr:
    """A subscript before its boundary folds it into the axis."""
    return position.args[0] if isinstance(position, Apply) and position.op in BOUNDARIES else position
