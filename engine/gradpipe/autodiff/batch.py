"""A program run once for each item of a batch, as one more loop that the scheduler may vectorise and thread."""

from collections.abc import Mapping
from dataclasses import replace

from gradpipe.errors import Error
from gradpipe.ir import build
from gradpipe.ir.expr import Fault, Tensor, Var, ordered
from gradpipe.ir.rewrite import at_row, relocate, rename
from gradpipe.ir.statements import Block, Check, For, Parameter, Program, Statement, Store, index_over, nest, writes


def batched(program: Program, pointers: Mapping[Tensor, str]) -> Program:
    """These parameters, which the request holds at these pointers, and every output gain a leading axis.

    Statements that read none of them run once, before the items.
    """
    lengths = {tensor: Var("batch") for tensor in pointers}
    size = next(iter(lengths.values()))
    item = build.loop_var("item", 0, size)
    varying = varying_tensors(program.body, set(pointers))
    if ragged := [output for output in program.outputs if any(n.tensors & varying for n in output.shape)]:
        detail = f"The shape of {ragged[0].stage} may differ between the items of a batch. Run them one at a time."
        raise Error("invalid_request", detail, "/batch")

    # An input whose declared shape is checked against each item is laid out as it was given.
    given = {p.tensor: p.extents for p in program.parameters if any(n.tensors & varying for n in p.tensor.shape)}

    def widened(tensor: Tensor) -> Tensor:
        return replace(tensor, shape=(size, *given.get(tensor, tensor.shape)))

    checks = []
    for tensor, length in list(lengths.items())[1:]:
        message = f"The batch axis of {tensor.name} has length {{}}, but the first batched input's has {{}}."
        fault = Fault("shape_mismatch", message, pointers[tensor])
        checks.append(Check(build.equal(length, size), fault, (length, size)))
    inputs = {tensor: widened(tensor) for tensor in pointers}
    outputs = {tensor: widened(tensor) for tensor in program.outputs}
    each = tuple(s for s in program.body if not varying.isdisjoint(s.reads | s.writes))
    once = tuple(s for s in program.body if varying.isdisjoint(s.reads | s.writes))

    # A shape can't mention the item, so a scalar that may give one is copied, and so is every output.
    scalars = [tensor for tensor in pointers if not tensor.shape]
    each = tuple(Store(tensor, (), inputs[tensor][item]) for tensor in scalars) + relocate(
        each,
        {old: at_row(new, item) for old, new in inputs.items() if old.shape},
    )
    common = {tensor: replace(tensor, shape=shape) for tensor, shape in given.items() if tensor not in inputs}
    each = rename(each, common)
    for old, new in outputs.items():
        index = index_over(old.shape)
        each += nest(index, old.shape, Store(new, (item, *index), old[index]))
    flags = {notice.flag for notice in program.notices}
    zeroing = tuple(s for s in each if isinstance(s, Store) and s.tensor in flags and not s.combine)
    each = tuple(statement for statement in each if statement not in zeroing)
    owned = tuple(ordered(writes(each) - flags - set(outputs.values())))
    parameters = tuple(
        Parameter(inputs[p.tensor], (lengths[p.tensor], *p.extents))
        if p.tensor in inputs
        else replace(p, tensor=common.get(p.tensor, p.tensor))
        for p in program.parameters
    )
    body: tuple[Statement, ...] = (*checks, *once, *zeroing, For(item, build.const(0), size, each, owned))
    return replace(program, parameters=parameters, body=body, outputs=tuple(outputs.values()))


def varying_tensors(block: Block, varying: set[Tensor]) -> set[Tensor]:
    """Whatever is written by a statement that touches a varying tensor varies too."""
    size = -1
    while size != len(varying):
        size = len(varying)
        for statement in block:
            if not varying.isdisjoint(statement.reads | statement.writes):
                varying |= statement.writes
    return varying
