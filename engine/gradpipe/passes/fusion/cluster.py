"""Grouping the statements of a block, in any order that their dependences allow."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from gradpipe.ir.analysis.dependence import ASSIGN, LOAD, commute, dependence
from gradpipe.ir.expr import Tensor
from gradpipe.ir.statements import Block, Statement, has_check

Summary = TypeVar("Summary")

LARGEST_GROUP, LONGEST_GROUP = 96, 384  # statements; the second holds for a group with fewer tensors than the first
CANDIDATES = 24


@dataclass(eq=False)
class Group(Generic[Summary]):
    """`own` and `needs` are sets of positions, as bits: its statements, and all that must run before them."""

    statements: list[Statement]
    summary: Summary | None
    own: int
    needs: int
    tensors: frozenset[Tensor]


def cluster(
    block: Block,
    summarise: Callable[[Statement], Summary | None],
    join: Callable[[Summary, Summary], Summary | None],
) -> list[Group[Summary]]:
    """Greedy: a statement joins its producers first, and then whatever else shares a tensor with it."""
    groups: list[Group[Summary]] = []
    for position, direct in enumerate(dependences(block)):
        statement = block[position]
        new = Group([statement], summarise(statement), 1 << position, 0, statement.reads | statement.writes)
        for group in groups:
            if group.own & direct:
                new.needs |= group.own | group.needs
        if new.summary is not None:
            near = [g for g in reversed(groups) if g.summary is not None and not g.tensors.isdisjoint(new.tensors)]
            if any(tensor.is_pairwise for tensor in statement.writes):
                pairs = {tensor for tensor in new.tensors if tensor.is_pairwise}
                near = [group for group in near if group.tensors & pairs]
            for other in sorted(near, key=lambda group: not group.own & direct)[:CANDIDATES]:
                new = joined(other, new, groups, join) or new
        groups.append(new)
    return in_order(groups)


def joined(
    old: Group[Summary],
    new: Group[Summary],
    groups: list[Group[Summary]],
    join: Callable[[Summary, Summary], Summary | None],
) -> Group[Summary] | None:
    first, second = (new, old) if old.needs & new.own else (old, new)
    count = len(first.statements) + len(second.statements)
    if count > LONGEST_GROUP or (count > LARGEST_GROUP and max(len(old.tensors), len(new.tensors)) > LARGEST_GROUP):
        return None
    if any(g is not old and g.needs & first.own and second.needs & g.own for g in groups):
        return None  # a third group has to run between them
    assert first.summary is not None and second.summary is not None
    if (summary := join(first.summary, second.summary)) is None:
        return None
    own = first.own | second.own
    both = Group(
        first.statements + second.statements, summary, own, (old.needs | new.needs) & ~own, old.tensors | new.tensors
    )
    groups.remove(old)
    for group in groups:
        if group.needs & own:
            group.needs |= own | both.needs
    return both


def dependences(block: Block) -> Iterator[int]:
    """For each statement, the positions of the earlier ones that must stay before it, as bits."""
    users: defaultdict[Tensor, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
    checks = 0
    for position, statement in enumerate(block):
        needs = checks
        for tensor in statement.reads | statement.writes:
            if tensor not in statement.writes:
                mode = LOAD
            else:
                mode = (tensor not in statement.reads and commute(dependence(statement).uses[tensor])) or ASSIGN
            for other, positions in users[tensor].items():
                if other != mode or mode == ASSIGN:
                    needs |= positions
            users[tensor][mode] |= 1 << position
        checks |= has_check(statement) << position
        yield needs


def in_order(groups: list[Group[Summary]]) -> list[Group[Summary]]:
    """Each as late as its last statement was, unless another needs it sooner."""
    waiting = sorted(groups, key=lambda group: group.own.bit_length())
    result: list[Group[Summary]] = []
    done = 0

    def emit(group: Group[Summary]) -> None:
        nonlocal done
        if group.needs & ~done:
            for other in waiting:
                if other.own & group.needs & ~done:
                    emit(other)
        result.append(group)
        done |= group.own

    for group in waiting:
        if not group.own & done:
            emit(group)
    return result
