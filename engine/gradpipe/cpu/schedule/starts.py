"""A reduction that finishes one element at a time starts from a register, and the fill before it goes."""

from collections.abc import Iterator
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.nests import Nest, literal_trips
from gradpipe.ir.expr import Const, Expr, Tensor, Var, union
from gradpipe.ir.rewrite import rehoused, replacing
from gradpipe.ir.statements import Block, For, Statement, Store, stores, walk
from gradpipe.passes.memory.registers import in_registers


@dataclass(frozen=True)
class Fill:
    """The nest at `position` sets to `value` just the elements of `tensor` that the one at `user` combines into."""

    position: int
    user: int
    tensor: Tensor
    value: Expr


def fills(block: Block) -> Iterator[Fill]:
    for position, statement in enumerate(block):
        box = Nest.of(statement)
        match box.body:
            case [Store(tensor, _, Const() as value, None)] if box.loops and box.is_box:
                later = range(position + 1, len(block))
                user = next((k for k in later if tensor in block[k].reads | block[k].writes), None)
                is_steady = user and not any(statement.reads & between.writes for between in block[position:user])
                if user and is_steady and covers(block[user], box, tensor):
                    yield Fill(position, user, tensor, value)


def covers(statement: Statement, filling: Nest, tensor: Tensor) -> bool:
    """Whether a nest's loops reach each element that was filled, and no other, by the same subscripts."""
    box, (filled,) = Nest.of(statement), stores(filling.body)
    indices = {use.index for use in dependence(statement).uses[tensor]} if tensor in statement.writes else set()
    if len(indices) != 1 or (index := indices.pop()) is None:
        return False
    loops = {loop.var: loop for loop in box.loops}
    same: dict[Var, Expr] = {}
    for loop in filling.loops:
        axis = next((axis for axis, part in enumerate(filled.index) if loop.var in part.free), None)
        var = None if axis is None else index[axis] - filled.index[axis] + loop.var
        if not isinstance(var, Var) or var not in loops or loops[var].expressions() != loop.expressions():
            return False
        same[loop.var] = var
    return len(set(same.values())) == len(same) and tuple(map(replacing(same), filled.index)) == index


def started(block: Block, fill: Fill) -> Block | None:
    """for i: for k: y[i] += f(i, k)  ->  for i: t = 0; for k: t += f(i, k); y[i] = t

    There is no such block if a loop that sums stands outside one that picks the element.
    """
    tensor = fill.tensor
    elements = dict.fromkeys((tensor, store.index) for store in stores(block) if store.tensor is tensor)
    addressing = union(part.free for _, index in elements for part in index)

    def picks(statement: Statement) -> bool:
        return isinstance(statement, For) and statement.var in addressing and tensor in statement.writes

    if not any(map(picks, walk(block))):
        summing, totals = in_registers(block, elements)
        return (
            *(Store(total, (), build.cast(fill.value, tensor.dtype)) for total in totals.values()),
            *summing,
            *(Store(tensor, index, total[()]) for (_, index), total in totals.items()),
        )
    result: list[Statement] = []
    for statement in block:
        if tensor not in statement.reads | statement.writes:
            result.append(statement)
        elif (picks(statement) or is_whole(statement, block)) and (body := started(statement.children(), fill)):
            result += rehoused(statement, body)
        else:
            return None
    return tuple(result)


def is_whole(loop: Statement, block: Block) -> bool:
    """Whether it runs once, with no further piece beside it, as the one chunk of a short sum does."""
    return isinstance(loop, For) and literal_trips(loop) == 1 and block == (loop,)
