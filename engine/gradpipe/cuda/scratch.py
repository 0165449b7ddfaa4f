"""Locals that don't fit a thread's own memory: each team gets a part of one tensor in device memory."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from gradpipe.cuda.nodes import MOST_POINTS, OUT_OF_ROOM, Room, named, volume
from gradpipe.ir import build
from gradpipe.ir.analysis.scopes import is_sized_by
from gradpipe.ir.expr import Expr, Tensor, Var, ordered, union
from gradpipe.ir.rewrite import Index
from gradpipe.ir.statements import Block, Check, For, If, Loop, Statement

FIRST_GUESS = 32


@dataclass(frozen=True)
class Slice:
    """`room` elements for a local. It has a `number` if its size is known only on the device, like a tape's."""

    local: Tensor
    room: Expr
    number: int | None

    def offset(self, index: Index) -> Expr:
        offset = index[0]
        for position, extent in zip(index[1:], self.local.shape[1:], strict=True):
            offset = offset * extent + position
        return offset


def reserve(local: Tensor, changing: frozenset[Tensor], numbers: Iterator[int], setup: list[Statement]) -> Slice:
    """`changing` holds what the kernel writes."""
    if union(extent.tensors for extent in local.shape).isdisjoint(changing):
        return Slice(local, named("room", volume(local.shape), setup), None)
    room, number = Var("room", (1, MOST_POINTS)), next(numbers)
    setup.append(Room(room, build.const(FIRST_GUESS), number))
    return Slice(local, room, number)


def undeclared(block: Block, moved: Collection[Tensor]) -> Block:
    def visit(statement: Statement) -> Statement:
        if isinstance(statement, For | Loop):
            statement = replace(statement, locals=tuple(local for local in statement.locals if local not in moved))
        if isinstance(statement, If | For | Loop):
            return replace(statement, body=undeclared(statement.body, moved))
        return statement

    return tuple(map(visit, block))


def with_size_checks(block: Block, owned: tuple[Tensor, ...], slices: list[Slice]) -> Block:
    """Before its first use, each local of unknown size is checked against its room."""
    guessed = {part.local: part for part in slices if part.number is not None}
    waiting = guessed.keys() & owned
    result: list[Statement] = []
    for statement in block:
        first_used = ordered(waiting & (statement.reads | statement.writes))
        waiting.difference_update(first_used)
        inside = tuple(local for local in first_used if is_sized_by(statement, local))
        for local in (local for local in first_used if local not in inside):
            size, part = volume(local.shape), guessed[local]
            result.append(Check(size <= part.room, OUT_OF_ROOM, (build.const(part.number or 0), size)))
        if guessed and isinstance(statement, If | For | Loop):
            inner = with_size_checks(statement.body, getattr(statement, "locals", inside), slices)
            statement = replace(statement, body=inner)
        result.append(statement)
    return tuple(result)
