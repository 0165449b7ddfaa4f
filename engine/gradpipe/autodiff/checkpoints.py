"""Bounding the memory of tapes, once all derivatives are taken.

A tape keeps one *segment* of steps, as many as the budget allows. A longer loop also keeps its state at the
start of each segment, and the reverse pass refills the tape from there. When even those checkpoints pass the
budget, only about 2 sqrt(n) of the n are kept, and the others are refilled in the same way.
"""

from collections import defaultdict
from dataclasses import replace

from gradpipe.autodiff.tape import Changing, named, save, size_in_bytes, stacked, varying
from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT64, INT
from gradpipe.ir.expr import Const, Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import Place, clones, locals_in, rehoused, relocate, rename, sliced, substitute, with_body
from gradpipe.ir.statements import (
    Block,
    For,
    If,
    Loop,
    Program,
    Statement,
    Store,
    guarded,
    index_over,
    loads,
    nest,
    under_conditions,
    writes,
)

SHORTEST_SEGMENT = 4
PARALLEL_TAPES = 256  # a loop inside a `For` may have a tape in every lane of every thread


def bound_tapes(program: Program, budget: int) -> Program:
    """`budget` is in bytes, for each loop."""
    return replace(program, body=bounded(sliced(program.body, program.results), budget, frozenset()))


def bounded(block: Block, budget: int, enclosing: Changing) -> Block:
    """A tape that several loops read, as in the gradient of a gradient, stays whole."""
    here = list(under_conditions(block))
    readers: defaultdict[Tensor, list[Statement]] = defaultdict(list)
    for statement in here:
        for tape in (tensor for tensor in statement.reads if tensor.is_tape):
            readers[tape].append(statement)
    changed: dict[Statement, Block] = {}
    for writer in (loop for loop in here if isinstance(loop, Loop)):
        tapes = [tape for tape in ordered(writer.writes) if len(readers[tape]) == 1]
        reader = readers[tapes[-1]][0] if tapes else None
        if isinstance(reader, Loop) and runs_back(reader, writer) and not changed.keys() & {reader, writer}:
            own = [tape for tape in tapes if readers[tape] == [reader]]
            changed[writer], changed[reader] = in_segments(writer, reader, own, budget, enclosing)

    def visit(statement: Statement) -> Block:
        if isinstance(statement, If):
            return with_body(statement, [new for child in statement.body for new in visit(child)])
        return tuple(new for each in changed.get(statement, [statement]) for new in inside(each))

    def inside(loop: Statement) -> Block:
        if not isinstance(loop, For | Loop) or not any(local.is_tape for local in locals_in([loop])):
            return (loop,)
        share = budget // PARALLEL_TAPES if isinstance(loop, For) and not enclosing else budget
        changing = varying(loop) if isinstance(loop, Loop) else loop.locals
        return rehoused(loop, bounded(loop.body, share, enclosing | {loop.var, *changing}))

    return tuple(new for statement in block for new in visit(statement))


def runs_back(reader: Loop, writer: Loop) -> bool:
    """Whether one loop visits just the steps of the other, last first, and reads each step's row of a tape then."""
    rows = {load.args[0] for load in loads([reader]) if load.tensor.is_tape and load.tensor in writer.writes}
    is_counted = writer.condition is None and build.is_const(writer.start, 0) and not writer.reverse
    return is_counted and reader.reverse and reader.expressions() == writer.expressions() and rows == {reader.var}


def in_segments(
    writer: Loop, reader: Loop, tapes: list[Tensor], budget: int, enclosing: Changing
) -> tuple[Block, Block]:
    """The two loops, with tapes of one segment."""
    steps, row_bytes = tapes[0].shape[0], size_in_bytes(replace(tape, shape=tape.shape[1:]) for tape in tapes)
    segment = build.maximum(build.const(budget) // build.maximum(row_bytes, 1), SHORTEST_SEGMENT)
    if writer.stop.bounds[1] <= segment.bounds[0]:
        return (writer,), (reader,)
    setup: list[Store] = []
    steps = named("steps", build.maximum(writer.stop, 0), enclosing, setup) if isinstance(steps, Const) else steps
    segment = named("segment", segment, enclosing, setup)
    length = build.minimum(steps, segment)
    short = {tape: replace(tape, shape=(length, *tape.shape[1:]), is_tape=False) for tape in tapes}

    def cyclic(tape: Tensor) -> Place:
        return lambda index: (tape, (index[0] % segment, *index[1:]))

    forward, backward = relocate([writer, reader], {old: cyclic(new) for old, new in short.items()})
    assert isinstance(forward, Loop) and isinstance(backward, Loop)
    (replay,) = (kept for kept in sliced((forward,), short.values()) if isinstance(kept, Loop))
    group = named("group", group_length(replay, steps, segment, budget), enclosing, setup)
    forward, refill, checkpoints = with_checkpoints(forward, replay, steps, segment, group)
    refill = substitute(refill, {forward.var: backward.var})
    owned = (*backward.locals, *ordered(writes(refill) - {*checkpoints, *short.values()}))
    return (*setup, forward), (replace(backward, body=refill + backward.body, locals=owned),)


def group_length(replay: Loop, steps: Expr, segment: Expr, budget: int) -> Expr:
    """How many segments in a row have their checkpoints at once: all, if the budget allows."""
    segments = (steps + segment - 1) // segment
    root = build.cast(build.apply("sqrt", build.cast(segments, FLOAT64)), INT) + 1
    fitting = build.const(budget) // build.maximum(size_in_bytes(carry.state for carry in replay.carries), 1)
    return build.maximum(build.select(segments <= fitting, segments, root), 1)


def with_checkpoints(
    forward: Loop, replay: Loop, steps: Expr, segment: Expr, group: Expr
) -> tuple[Loop, Block, list[Tensor]]:
    """The recording loop with checkpoints, what refills the tapes before a reverse step, and the checkpoints.

    `replay` is the part of the recording loop that the tapes need.
    """
    t = forward.var
    states = [carry.state for carry in replay.carries]
    slots = build.select(steps > segment, group + (steps + segment - 1) // segment // group + 1, 0)
    checkpoints = {state: stacked(state, "checkpoints", slots) for state in states}

    def slot(number: Expr) -> Expr:
        """A group's first segment keeps its slot; the others' slots are used again by every group."""
        return build.select(build.equal(number % group, 0), group + number // group, number % group)

    saves = [statement for state in states for statement in save(state, checkpoints[state], slot(t // segment))]
    checkpoint = guarded((steps > segment) & build.equal(t % segment, 0), *saves)

    # Entering a segment from above, replay it; entering a group, replay all of that.
    number = t // segment
    first = build.select(build.equal((number + 1) % group, 0), number + 1 - group, number)
    own = clones([*states, *locals_in([replay])])
    again = Var(t.name, t.bounds)
    body = substitute(checkpoint + replay.body, {t: again})
    restore: list[Statement] = []
    for state in states:
        index = index_over(state.shape)
        restore += nest(index, state.shape, Store(own[state], index, checkpoints[state][slot(first), *index]))
    rerun = rename([replace(replay, var=again, start=first * segment, stop=t + 1, body=body)], own)
    refill = guarded(build.equal((t + 1) % segment, 0) & (t + 1 < steps), *restore, *rerun)
    return replace(forward, body=checkpoint + forward.body), refill, list(checkpoints.values())
