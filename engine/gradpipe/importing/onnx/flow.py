"""Branches, loops, and sequences whose length is known, which are lists."""

from collections.abc import Callable, Sequence
from typing import Any

from gradpipe.importing import arrays
from gradpipe.importing.arrays import formula, moved, reshape
from gradpipe.importing.control import UNBOUNDED, Step, Values, choice, loop, stacking_while_loop, while_loop
from gradpipe.importing.extents import Size, least, most
from gradpipe.importing.indexing import take
from gradpipe.importing.onnx.table import OPERATORS, Node, axis_of, is_known, numbers, operator
from gradpipe.importing.values import UnsupportedError, Value

Body = Callable[..., list[Any]]


def tensors(values: Sequence[Any]) -> Values:
    if not all(isinstance(value, Value) for value in values):
        raise UnsupportedError("that carries a sequence or an optional")
    return values


@operator("If")
def branch(_: Node, condition: Value, *, then_branch: Body, else_branch: Body) -> Values:
    condition = reshape(condition, ())
    if (truth := arrays.decided(condition)) is not None:
        return then_branch() if truth else else_branch()
    return choice(condition, lambda: tensors(then_branch()), lambda: tensors(else_branch()))


@operator("Loop")
def repeated(node: Node, limit: Value | None = None, test: Value | None = None, *starts: Any, body: Body) -> Values:
    true = node.builder.constant(True)
    limit = reshape(limit, ()) if limit else node.builder.constant(UNBOUNDED)

    def step(counter: Value, states: Values) -> Step:
        goes_on, *results = tensors(body(counter, true, *states))
        return Step(results[: len(starts)], results[len(starts) :], both(goes_on if test else true, counter, 1))

    def both(condition: Value, counter: Value, ahead: int) -> Value:
        condition = reshape(condition, ())
        return (
            condition
            if is_known(limit)
            else formula("{} and {} + {} < {}", condition, counter, ahead, limit, dtype="bool")
        )

    steps = least(most(numbers(limit)[0], 0), UNBOUNDED) if is_known(limit) else UNBOUNDED
    holds = both(test or true, node.builder.constant(0), 0)
    stacks = len(node.shapes) > len(starts) and not arrays.decided(holds)
    return (stacking_while_loop if stacks else while_loop)(tensors(starts), holds, steps, step)


@operator("Scan")
def scan(
    node: Node,
    *operands: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Values:
    def setting(given: Sequence[int], k: int) -> int:
        return given[k] if given else 0

    def directed(x: Value, directions: Sequence[int], k: int) -> Value:
        return arrays.flip(x, [0]) if setting(directions, k) else x

    if node.version < 9:
        raise UnsupportedError("of operator set 8")
    carried = len(operands) - num_scan_inputs
    rows = [moved(x, setting(scan_input_axes, k), 0) for k, x in enumerate(operands[carried:])]
    rows = [directed(x, scan_input_directions, k) for k, x in enumerate(rows)]

    def step(counter: Value, states: Values) -> Step:
        results = tensors(body(*states, *(take(x, counter, 0) for x in rows)))
        return Step(results[:carried], results[carried:])

    results = loop(node.builder, rows[0].shape[0], operands[:carried], step)
    stacks = [directed(x, scan_output_directions, k) for k, x in enumerate(results[carried:])]
    return [*results[:carried], *(moved(x, 0, setting(scan_output_axes, k)) for k, x in enumerate(stacks))]


@operator("SplitToSequence")
def split_to_sequence(node: Node, x: Value, split: Value | None = None, *, axis: int, keepdims: int) -> list[Values]:
    axis = axis_of(axis, x.rank)
    lengths, extent = numbers(split) if split else [1], x.shape[axis]
    if not (split and split.rank):
        if isinstance(extent, Size):
            raise UnsupportedError("into a number of parts that depends on the sizes")
        node.builder.spend(extent // lengths[0])
        lengths = [min(lengths[0], extent - start) for start in range(0, extent, lengths[0])]
    return [[piece if keepdims or split else arrays.squeeze(piece, [axis]) for piece in arrays.split(x, axis, lengths)]]


@operator("SequenceInsert")
def insert(node: Node, items: list[Value], x: Value, position: Value | None = None) -> list[Values]:
    node.builder.spend(len(items))
    place = numbers(position)[0] if position else len(items)
    return [[*items[:place], x, *items[place:]]]


@operator("SequenceErase")
def erase(_: Node, items: list[Value], position: Value | None = None) -> list[Values]:
    items = [*items]
    del items[numbers(position)[0] if position else -1]
    return [items]


@operator("ConcatFromSequence")
def join(_: Node, items: list[Value], *, axis: int, new_axis: int) -> Value:
    return (arrays.stack if new_axis else arrays.concatenate)(items, axis_of(axis, items[0].rank + new_axis))


OPERATORS.update(
    SequenceAt=lambda _, items, position: items[numbers(position)[0]],
    SequenceConstruct=lambda _, *items: [list(items)],
    SequenceEmpty=lambda _, *, dtype=0: [[]],
    SequenceLength=lambda node, items: node.builder.constant(len(items)),
    Optional=lambda _, x=None: [x],
    OptionalGetElement=lambda _, x: [x],
    OptionalHasElement=lambda node, x=None: node.builder.constant(x is not None),
)
