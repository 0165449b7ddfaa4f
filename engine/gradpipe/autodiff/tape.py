"""A loop's reverse pass: what each step records on a tape, and what the adjoint computes again.

A tape here has a row for every step and is written once, so the result can be differentiated like any program.
`checkpoints` bounds its memory afterwards.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import certain
from gradpipe.ir.analysis.nests import Nest, is_guarded
from gradpipe.ir.dtypes import BYTES, INT
from gradpipe.ir.expr import Const, Expr, Load, Tensor, Var, ordered
from gradpipe.ir.rewrite import (
    at_row,
    map_expressions,
    relocate,
    replacing,
    sliced,
    with_body,
    with_fresh_locals,
    without_writes,
)
from gradpipe.ir.statements import (
    Block,
    Call,
    Carry,
    If,
    Loop,
    Statement,
    Store,
    index_over,
    nest,
    reads,
    stores,
    walk,
    writes,
)

Changing = frozenset[Var | Tensor]  # what differs from one iteration to the next of the loops around

SHORT_STEPS, SHORT_BYTES = 256, 2**18  # so small a tape is given its greatest length, which makes its shape a constant


@dataclass(frozen=True)
class Step:
    """A loop from 0, counted or short, and the adjoint of its body with that adjoint's own locals and carries.

    `recording` is the body again, with the tapes of the loops inside it. It takes their `counts` as known.
    """

    loop: Loop
    recording: Block
    backward: Block
    locals: tuple[Tensor, ...]
    carries: tuple[Carry, ...]
    counts: frozenset[Tensor]


def is_short(loop: Loop, tensors: Iterable[Tensor]) -> bool:
    """Whether a tape of these tensors for all the steps up to the loop's cap is small."""
    most, each = loop.stop.bounds[1], size_in_bytes(tensors)
    return most <= SHORT_STEPS and isinstance(each, Const) and most * each.value <= SHORT_BYTES


def named(name: str, value: Expr, enclosing: Changing, setup: list[Store]) -> Expr:
    """An extent. A shape can't mention what changes in a loop, and outside all loops a name saves repeating it."""
    if enclosing.isdisjoint(value.free | value.tensors) and (enclosing or not value.args):
        return value
    setup.append(Store(Tensor(name, INT, likely=value), (), value))
    return build.maximum(setup[-1].tensor[()], value.bounds[0])


def reverse_loop(step: Step, enclosing: Changing) -> tuple[Block, Block, tuple[Tensor, ...]]:
    """The loop with its recording, the reversed loop, and the tensors that they share."""
    if step.loop.condition is None:
        step = save_sparse_reads(step, enclosing | {step.loop.var, *varying(step.loop)})
    loop, t = step.loop, step.loop.var
    taped, again = choose_tape(step)
    setup: list[Store] = []
    length = build.const(max(loop.stop.bounds[1], 0))
    if loop.condition is None and not is_short(loop, taped):
        length = named("steps", build.maximum(loop.stop, 0), enclosing, setup)
    tapes = {tensor: replace(stacked(tensor, "tape", length), is_tape=True) for tensor in taped}

    record = [statement for tensor, tape in tapes.items() for statement in save(tensor, tape, t)]
    written = again + step.backward
    backward = relocate(written, {tensor: at_row(tape, t) for tensor, tape in tapes.items()})
    recomputed = [local for local in loop.locals if local not in tapes]
    owned = (*recomputed, *step.locals, *ordered(writes(backward) - writes(written)))
    ran = build.minimum(loop.count[()], loop.stop) if loop.count and loop.condition is not None else loop.stop
    reverse = Loop(t, loop.start, ran, backward, owned, not loop.reverse, step.carries)
    forward = with_body(loop, (*loop.body, *record)) or (loop,)
    return (*setup, *forward), with_fresh_locals((reverse,)), (*writes(setup), *tapes.values())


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

    Recorded are the states, the results of reductions and calls, parts of larger tensors, and inner loops' counts.
    """
    loop = step.loop
    per_step = varying(loop)
    # The tensors of a search for an extreme are all overwritten together, so none can be computed again by itself.
    writers = Counter(store.tensor for store in stores(loop.body))

    def is_costly(statement: Statement) -> bool:
        if not isinstance(statement, Store):
            return isinstance(statement, Call)
        larger = any(len(source.shape) > len(statement.tensor.shape) for source in statement.reads & per_step)
        return statement.combine is not None or writers[statement.tensor] > 1 or larger

    conditional = writes(statement for statement in loop.body if isinstance(statement, If | Loop))
    costly = writes(filter(is_costly, walk(loop.body))).intersection(loop.locals) - conditional
    kept = {tensor for tensor in costly if all(extent.tensors.isdisjoint(per_step) for extent in tensor.shape)}
    kept |= {carry.state for carry in loop.carries} | step.counts
    # A shape can't be sent to a tape, so what it loads is computed again.
    kept -= {size for local in loop.locals for extent in local.shape for size in extent.tensors if size in loop.locals}
    rest = without_writes(step.recording, kept | writes(step.recording).difference(loop.locals))
    again = sliced(rest, reads(step.backward))
    return ordered(reads(again + step.backward) & kept), again


def size_in_bytes(tensors: Iterable[Tensor]) -> Expr:
    return build.affine((build.product(tensor.shape), BYTES[tensor.dtype]) for tensor in tensors)


def stacked(tensor: Tensor, role: str, length: Expr) -> Tensor:
    return replace(tensor, name=f"{tensor.name}_{role}", shape=(length, *tensor.shape), is_tape=False)


def save(tensor: Tensor, stack: Tensor, position: Expr) -> Block:
    index = index_over(tensor.shape)
    return nest(index, tensor.shape, Store(stack, (position, *index), tensor[index]))
