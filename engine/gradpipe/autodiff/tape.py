"""A loop's reverse pass: what each step records, and the checkpoints that bound the memory.

The tape holds one *segment* of steps, as many as the budget allows. A longer loop also keeps its state at the
start of each segment, and the reverse pass refills the tape from there. When even those checkpoints pass the
budget, only about 2 sqrt(n) of the n are kept, and the others are refilled in the same way.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import certain
from gradpipe.ir.analysis.nests import Nest, is_guarded
from gradpipe.ir.dtypes import BYTES, FLOAT64, INT
from gradpipe.ir.expr import Const, Expr, Load, Tensor, Var, ordered
from gradpipe.ir.rewrite import (
    at_row,
    clones,
    locals_in,
    map_expressions,
    map_statements,
    relocate,
    rename,
    replacing,
    sliced,
    substitute,
    with_fresh_locals,
)
from gradpipe.ir.statements import (
    Block,
    Carry,
    Loop,
    Statement,
    Store,
    guarded,
    index_over,
    nest,
    reads,
    stores,
    walk,
    writes,
)

Changing = frozenset[Var | Tensor]  # what differs from one iteration to the next of the loops around

SHORTEST_SEGMENT = 4
STACK_STEPS = 256  # a tape this short is given its greatest length, so that its shape is a constant


@dataclass(frozen=True)
class Step:
    """A loop from 0, counted or short, and the adjoint of its body with that adjoint's own locals and carries."""

    loop: Loop
    backward: Block
    locals: tuple[Tensor, ...]
    carries: tuple[Carry, ...]


def is_short(loop: Loop, budget: int) -> bool:
    """Whether a tape for all the steps up to its cap is small, so that they needn't be counted first."""
    most, everything = loop.stop.bounds[1], size_in_bytes(ordered(varying(loop)))
    is_flat = not any(isinstance(inner, Loop) for inner in walk(loop.body))
    return is_flat and most <= STACK_STEPS and isinstance(everything, Const) and 2 * most * everything.value <= budget


def reverse_loop(step: Step, budget: int, enclosing: Changing) -> tuple[Block, Block, tuple[Tensor, ...]]:
    """The loop with its recording, the reversed loop, and the tensors that they share."""
    if step.loop.condition is None:
        step = save_sparse_reads(step, enclosing | {step.loop.var, *varying(step.loop)})
    loop, t = step.loop, step.loop.var
    taped, again = choose_tape(step)

    setup: list[Store] = []

    def named(name: str, value: Expr) -> Expr:
        """A shape can't mention what changes in a loop. And outside all loops, a name saves repeating a formula."""
        if not value.args or (enclosing and enclosing.isdisjoint(value.free | value.tensors)):
            return value
        setup.append(Store(Tensor(name, INT), (), value))
        return build.maximum(setup[-1].tensor[()], value.bounds[0])

    shared: list[Tensor] = []
    steps = named("steps", build.maximum(loop.stop, 0))
    most = loop.stop.bounds[1]
    segment = build.maximum(build.const(budget) // build.maximum(size_in_bytes(taped), 1), SHORTEST_SEGMENT)
    fits = most <= segment.bounds[0]
    segment = segment if fits else named("segment", segment)
    length = build.const(max(most, 0)) if fits and most <= STACK_STEPS else build.minimum(steps, segment)
    tapes = {tensor: stacked(tensor, "tape", length) for tensor in taped}
    entry = t if fits else t % segment

    record = [statement for tensor, tape in tapes.items() for statement in save(tensor, tape, entry)]
    forward = replace(loop, body=(*loop.body, *record))
    backward = relocate(again + step.backward, {tensor: at_row(tape, entry) for tensor, tape in tapes.items()})
    recomputed = [local for local in loop.locals if local not in tapes]
    refill: Block = ()
    if tapes and not fits:
        (replay,) = (kept for kept in sliced((forward,), tapes.values()) if isinstance(kept, Loop))
        group = named("group", group_length(replay, steps, segment, budget))
        forward, refill, checkpoints = with_checkpoints(forward, replay, steps, segment, group)
        shared += checkpoints
    shared += tapes.values()
    owned = (*recomputed, *step.locals, *ordered(writes(refill) - set(shared)))
    assert loop.condition is None or (fits and loop.count)
    ran = build.minimum(loop.count[()], loop.stop) if loop.count and loop.condition is not None else loop.stop
    reverse = Loop(t, loop.start, ran, refill + backward, owned, not loop.reverse, step.carries)
    return (*setup, forward), with_fresh_locals((reverse,)), (*(store.tensor for store in setup), *shared)


def varying(loop: Loop) -> set[Tensor]:
    """The tensors that hold a different value in each step."""
    return {*loop.locals, *(carry.state for carry in loop.carries)}


def save_sparse_reads(step: Step, around: Changing) -> Step:
    """Where the adjoint reads only a part of a tensor, such as a row of receivers, record just that part."""
    saves: list[Statement] = []
    parts: list[Tensor] = []
    per_step = varying(step.loop)

    def outline(statement: Statement) -> Block:
        box = Nest.of(statement)
        shape = tuple(loop.stop for loop in box.loops)
        fixed = all(around.isdisjoint(extent.free | extent.tensors) for extent in shape)
        if not (box.is_box and fixed and all(build.is_const(loop.start, 0) for loop in box.loops)):
            return (statement,)
        if any(loop.locals or is_guarded(loop) for loop in box.loops):
            return (statement,)
        roots = [part for inner in box.body if isinstance(inner, Store) for part in inner.expressions()]
        replacements: dict[Expr, Expr] = {}
        for node in ordered(certain(*roots)):
            if isinstance(node, Load) and node.tensor in per_step and len(node.args) > len(shape):
                parts.append(replace(node.tensor, name=f"{node.tensor.name}_part", shape=shape))
                saves.extend(nest(box.vars, shape, Store(parts[-1], box.vars, node)))
                replacements[node] = parts[-1][box.vars]
        return map_expressions([statement], replacing(replacements))

    backward = tuple(outlined for statement in step.backward for outlined in outline(statement))
    loop = replace(step.loop, body=(*step.loop.body, *saves), locals=(*step.loop.locals, *parts))
    return replace(step, loop=loop, backward=backward)


def choose_tape(step: Step) -> tuple[list[Tensor], Block]:
    """The tensors to record, and the statements that compute again whatever else the adjoint reads.

    Recorded are the states, the results of reductions, and parts of larger tensors.
    """
    loop = step.loop
    per_step = varying(loop)
    # The tensors of a search for an extreme are all overwritten together, so none can be computed again by itself.
    writers = Counter(store.tensor for store in stores(loop.body))

    def is_dear(store: Store) -> bool:
        larger = any(len(source.shape) > len(store.tensor.shape) for source in store.reads & per_step)
        return store.combine is not None or writers[store.tensor] > 1 or larger

    unconditional = [statement for statement in loop.body if not hasattr(statement, "condition")]
    conditional = writes(statement for statement in loop.body if statement not in unconditional)
    kept = {carry.state for carry in loop.carries} | {
        store.tensor
        for store in stores(unconditional)
        if store.tensor in loop.locals
        and store.tensor not in conditional
        and is_dear(store)
        and all(extent.tensors.isdisjoint(per_step) for extent in store.tensor.shape)
    }
    # A shape can't be sent to a tape, so what it loads is computed again.
    kept -= {size for local in loop.locals for extent in local.shape for size in extent.tensors if size in loop.locals}
    dropped = kept | (writes(loop.body) - set(loop.locals))
    rest = map_statements(loop.body, lambda s: () if isinstance(s, Store) and s.tensor in dropped else (s,))
    again = sliced(rest, reads(step.backward))
    return ordered(reads(again + step.backward) & kept), again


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
    twins = clones([*states, *locals_in([replay])])
    again = Var(t.name, t.bounds)
    body = substitute(checkpoint + replay.body, {t: again})
    restore: list[Statement] = []
    for state in states:
        index = index_over(state.shape)
        restore += nest(index, state.shape, Store(twins[state], index, checkpoints[state][slot(first), *index]))
    rerun = rename([replace(replay, var=again, start=first * segment, stop=t + 1, body=body)], twins)
    refill = guarded(build.equal((t + 1) % segment, 0) & (t + 1 < steps), *restore, *rerun)
    return replace(forward, body=checkpoint + forward.body), refill, list(checkpoints.values())


def size_in_bytes(tensors: Iterable[Tensor]) -> Expr:
    return build.affine((build.product(tensor.shape), BYTES[tensor.dtype]) for tensor in tensors)


def stacked(tensor: Tensor, role: str, length: Expr) -> Tensor:
    return replace(tensor, name=f"{tensor.name}_{role}", shape=(length, *tensor.shape))


def save(tensor: Tensor, stack: Tensor, position: Expr) -> Block:
    index = index_over(tensor.shape)
    return nest(index, tensor.shape, Store(stack, (position, *index), tensor[index]))
