"""A pairwise tensor that would have to outlive a sum over its rows is computed twice, and so is never stored whole."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Const, Expr, Tensor, ordered
from gradpipe.ir.rewrite import rename, with_fresh_locals
from gradpipe.ir.statements import Block, Loop, Program, has_check, reads, writes
from gradpipe.passes.setting import Setting

WORTH_RECOMPUTING = 32 * 2**20  # bytes
LARGER_THAN_THE_DATA = 8  # times


def recompute_pairs(program: Program, setting: Setting) -> Program:
    """t = f(x); s += t; d += t / s  ->  t = f(x); s += t; u = f(x); d += u / s"""
    data = [*(parameter.tensor for parameter in program.parameters), *program.outputs]
    most_bytes = max(WORTH_RECOMPUTING, LARGER_THAN_THE_DATA * max(map(setting.bytes, data)))

    def is_pairwise(tensor: Tensor) -> bool:
        return setting.bytes(tensor) > most_bytes and not any(sizes(tensor.shape) <= sizes(t.shape) for t in data)

    def transform(block: Block, scope: Scope) -> Block:
        tapes = writes(statement for statement in block if isinstance(statement, Loop))
        pairs = {t: replace(t, is_pairwise=True) for t in ordered(scope.private - tapes) if is_pairwise(t)}
        if scope.loops or not pairs:
            return block
        block = rename(block, pairs)
        uses = Uses(block)
        # Last first, so that what a copy is computed from is copied in its turn.
        for tensor in sorted(pairs.values(), key=lambda tensor: uses.writers[tensor], reverse=True):
            block = recomputed(block, tensor)
        return block

    return each_block(program, transform)


def sizes(shape: Iterable[Expr]) -> Counter[Expr]:
    return Counter(extent for extent in shape if not isinstance(extent, Const))


def recomputed(block: Block, tensor: Tensor) -> Block:
    """Those that read the tensor only after a sum over its rows get a copy of their own."""
    uses = Uses(block)
    writers = uses.writers[tensor]
    definition = tuple(block[position] for position in writers)
    if writes(definition) != {tensor} or any(map(has_check, definition)):
        return block

    derived, summed, late = {tensor}, set[Tensor](), []
    for position, statement in enumerate(block):
        if statement.reads & summed:
            summed |= statement.writes
            late += [position] if tensor in statement.reads else []
        elif statement.reads & derived:
            derived |= statement.writes
            summed |= {written for written in statement.writes if tensor.shape[0] not in written.shape}
    if not late or late[0] <= writers[-1] or not uses.holds(reads(definition) - {tensor}, writers[0], late[0]):
        return block

    again = {tensor: replace(tensor)}
    changed = {position: rename([block[position]], again) for position in late}
    changed[late[0]] = with_fresh_locals(rename(definition, again)) + changed[late[0]]
    block = tuple(result for position, statement in enumerate(block) for result in changed.get(position, (statement,)))
    return recomputed(block, again[tensor])
