"""Applying a transformation to every block of a program, with what it may do there."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.expr import Expr, Tensor, Var, union
from gradpipe.ir.records import record
from gradpipe.ir.rewrite import rehoused
from gradpipe.ir.statements import Block, Call, For, If, Loop, Program, Statement, Store, remembered, writes


@record
class Scope:
    """`declared` tensors live in this block, and the `private` ones matter nowhere else, not even to a shape.

    `loops` are those around the block.
    """

    declared: frozenset[Tensor]
    private: frozenset[Tensor]
    loops: tuple[For | Loop, ...] = ()

    @property
    def is_in_nest(self) -> bool:
        return bool(self.loops) and isinstance(self.loops[-1], For)

    def can_shape(self, extent: Expr, inner: Iterable[Var] = ()) -> bool:
        """Whether a new tensor may have this extent."""
        variables = {*inner, *(loop.var for loop in self.loops)}
        changing = changes(self.loops[0]).tensors if self.loops else frozenset()
        is_plain = not extent.may_fault and not extent.reads_array and extent.tensors.isdisjoint(changing)
        return is_plain and extent.free.isdisjoint(variables)


Transform = Callable[[Block, Scope], Iterable[Statement]]


def pinned(block: Block) -> frozenset[Tensor]:
    """The tensors that a loop's control, a shape or a call refers to, and that must therefore stay as they are."""
    return union(map(pinned_by, block))


@remembered
def pinned_by(statement: Statement) -> frozenset[Tensor]:
    if isinstance(statement, For | If):
        return pinned(statement.body)
    found = set(pinned(statement.children()))
    if isinstance(statement, Store | Call):
        found.update(*[extent.tensors for tensor in statement.writes for extent in tensor.shape])
    if isinstance(statement, Call):
        found.update(statement.arguments, statement.results)
    if isinstance(statement, Loop):
        found.update(tensor for carry in statement.carries for tensor in (carry.state, carry.next))
        found.update(statement.condition.tensors if statement.condition is not None else ())
        found.update([statement.count] if statement.count else ())
    return frozenset(found)


@remembered
def longest_block(statement: Statement) -> int:
    return max([len(statement.children()), *map(longest_block, statement.children())])


def each_sequence(program: Program, transform: Transform) -> Program:
    """For a transformation that needs two statements to act on. It is spared the many nests of one store."""
    return each_block(program, transform, shortest=2)


def each_block(program: Program, transform: Transform, flags: Collection[Tensor] = (), shortest: int = 0) -> Program:
    """Inner blocks first. A new tensor belongs to the block that writes it, but for the `flags` of new notices."""
    fixed = pinned(program.body).union(program.results, flags)
    fixed |= union(extent.tensors for parameter in program.parameters for extent in parameter.tensor.shape)

    def visit(block: Block, declared: frozenset[Tensor], loops: tuple[For | Loop, ...]) -> Block:
        rebuilt: list[Statement] = []
        for statement in block:
            if isinstance(statement, Store) or (shortest and longest_block(statement) < shortest):
                rebuilt.append(statement)
            elif isinstance(statement, For | Loop):
                rebuilt += rehoused(
                    statement, visit(statement.body, frozenset(statement.locals), (*loops, statement)), flags
                )
            elif isinstance(statement, If):
                rebuilt += rehoused(statement, visit(statement.body, frozenset(), loops))
            else:
                rebuilt.append(statement)
        if tuple(rebuilt) != block:
            declared |= writes(rebuilt) - writes(block) - fixed
        return tuple(transform(tuple(rebuilt), Scope(declared, declared - fixed, loops)))

    return replace(program, body=visit(program.body, writes(program.body), ()))


def each_statement(
    program: Program, rule: Callable[[Statement, Scope], Iterable[Statement]], flags: Collection[Tensor] = ()
) -> Program:
    return each_block(program, lambda block, scope: [new for old in block for new in rule(old, scope)], flags)


def is_sized_by(statement: Statement, tensor: Tensor) -> bool:
    """If so, its shape is known only inside that branch."""
    return isinstance(statement, If) and any(extent.tensors & statement.writes for extent in tensor.shape)
