"""Once a nest and its adjoint are merged, the loop that gives the value also records the tape."""

from dataclasses import replace

from gradpipe.ir.analysis.scopes import Scope, each_sequence
from gradpipe.ir.expr import Tensor
from gradpipe.ir.rewrite import rename
from gradpipe.ir.statements import Block, Loop, Program, copy, reads, walk, writes
from gradpipe.passes.setting import Setting


def merge_replays(program: Program, setting: Setting) -> Program:
    """
    s = x; loop t: y += s; s <- f(s)
    r = x; loop t: tape[t] = r; r <- f(r)    ->    s = x; loop t: y += s; tape[t] = s; s <- f(s)
    """

    def transform(block: Block, scope: Scope) -> Block:
        loops = [position for position, statement in enumerate(block) if isinstance(statement, Loop)]
        for first, second in ((p, q) for p in loops for q in loops if p < q and scope.is_in_nest):
            if merged := with_replay_merged(block, first, second, scope):
                return transform(merged, scope)
        return block

    return each_sequence(program, transform)


def with_replay_merged(block: Block, first: int, second: int, scope: Scope) -> Block | None:
    loop, replay = block[first], block[second]
    assert isinstance(loop, Loop) and isinstance(replay, Loop)
    if (loop.var, loop.start, loop.stop, loop.reverse) != (replay.var, replay.start, replay.stop, replay.reverse):
        return None
    originals = {label(tensor): tensor for tensor in own(loop)}
    names = {tensor: originals[label(tensor)] for tensor in own(replay) if label(tensor) in originals}
    states = {carry.state for carry in replay.carries}
    if len(set(names.values())) < len(names) or not states <= names.keys() & scope.declared:
        return None
    (renamed,) = rename([replay], names)
    assert isinstance(renamed, Loop)
    if not set(renamed.carries) <= set(loop.carries) or renamed.condition is not loop.condition:
        return None

    shared = set(names.values())
    starts = [s for s in block[:second] if s.writes & states]
    between = [s for s in block[first + 1 : second] if s not in starts]
    extra = [s for s in renamed.body if s.writes.isdisjoint(shared)]
    is_same = steps(renamed.body, shared) == steps(loop.body, shared)
    starts_same = steps(rename(starts, names), shared) == steps(block[:first], shared)
    is_still = (replay.reads - states).isdisjoint(writes(block[first:second]))
    is_still &= reads(starts).isdisjoint(writes(block[:second]))
    is_apart = replay.writes.isdisjoint(reads(between) | writes(between) | loop.reads | loop.writes)
    if not (is_same and starts_same and is_still and is_apart and states.isdisjoint(reads(block[second + 1 :]))):
        return None
    added = tuple(local for local in renamed.locals if local not in loop.locals)
    both = replace(loop, body=(*loop.body, *extra), locals=loop.locals + added, count=loop.count or replay.count)
    counting = copy(replay.count, loop.count) if loop.count and replay.count else ()
    return (*(s for s in block[:first] if s not in starts), both, *counting, *between, *block[second + 1 :])


def own(loop: Loop) -> list[Tensor]:
    return [*(carry.state for carry in loop.carries), *loop.locals]


def label(tensor: Tensor) -> object:
    return tensor.origin, tensor.shape


def steps(block: Block, tensors: set[Tensor]) -> list[object]:
    """What the statements that write these tensors do, in a form that can be compared."""
    return [
        (type(part), part.writes, part.expressions(), getattr(part, "combine", None))
        for part in walk(statement for statement in block if statement.writes & tensors)
    ]
