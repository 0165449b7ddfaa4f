"""Lists of stages, and the blocks that inline them."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.ir.expr import union
from gradpipe.language import tree
from gradpipe.language.arrays import Array, axes_of, shared_index
from gradpipe.language.context import Binding, Context
from gradpipe.language.evaluator import Evaluator
from gradpipe.language.loops import lower_loop
from gradpipe.language.scopes import counted
from gradpipe.language.signatures import bind_sizes, checked_shape
from gradpipe.language.tensors import Elements, lower_map, lower_scan, lower_scatter, lower_unpack, whole_array
from gradpipe.language.values import forms_of


def lower_stages(context: Context, stages: Sequence[tree.Stage]) -> None:
    for stage in stages:
        if isinstance(stage, tree.Loop):
            lower_loop(context, stage, lower_stages)
            continue
        first = stage.tensors[0] if isinstance(stage, tree.Unpack) else stage.tensor
        own = context.within("Stage", first.symbol.name, first.place)
        match stage:
            case tree.Map():
                bindings = [lower_map(own, stage)]
            case tree.Unpack():
                bindings = lower_unpack(own, stage)
            case tree.Scan():
                bindings = [lower_scan(own, stage)]
            case tree.Scatter():
                bindings = [lower_scatter(own, stage)]
        context.unit.bindings.update(zip(tree.defined_by(stage), bindings, strict=True))


def call_block(context: Context, call: tree.Call) -> tuple[Array, ...]:
    """Emits the block's stages before the stage that calls it."""
    block, bindings = call.callee, context.unit.bindings
    assert isinstance(block, tree.Block)
    nodes = [*call.arguments, *[None] * (len(block.inputs) - len(call.arguments))]
    arguments = [argument(context, declared, node) for declared, node in zip(block.inputs, nodes, strict=True)]
    bindings.update(zip((declared.symbol for declared in block.inputs), arguments, strict=True))
    sizes = bind_sizes(context, block.inputs, [given.array.shape for given in arguments])
    passing = replace(context, title=f"{context.title} calls {block.name!r}")
    for declared, node, given in zip(block.inputs, nodes, arguments, strict=True):
        if declared.shape and node:
            shape = checked_shape(passing, declared, given.array.shape, sizes, node.place)
            array = replace(given.array, axes=axes_of(declared.symbol.name, shape))
            bindings[declared.symbol] = replace(given, array=array)
    lower_stages(replace(context, caller=context.stage), block.stages)
    return tuple(bindings[output].array.named(f"{block.name}(...)") for output in block.outputs)


def argument(context: Context, declared: tree.Declaration, node: tree.Node | None) -> Binding:
    if node is None:
        evaluator, dtype = Evaluator.for_type(context, declared.dtype), declared.dtype or context.unit.float_type
        default = evaluator.cast(Array.literal(declared.default or 0), dtype, declared.place)
        return Elements.of(default).bound(context, declared)
    array = whole_array(context, node, replace(declared, shape=None))
    if declared.shape is not None and array.rank != len(declared.shape):
        raise node.place.error(
            f"This argument has {counted(array.rank, 'axis', 'axes')}, but the block's input "
            f"{declared.symbol.name!r} is declared with {len(declared.shape)}"
        )
    check_stands_alone(context, array, node.place)
    if array.rank and array.tensors:
        return Binding(array.named(declared.symbol.name), declared.boundary)
    return Elements.of(array).bound(context, declared)


def check_stands_alone(context: Context, array: Array, place: tree.Place) -> None:
    """A block runs before the stage that calls it, so its arguments can't use that stage's variables."""
    used = union(part.free for part in forms_of(array.value)).difference(shared_index(array.rank))
    if not used <= context.frame.homes.keys():
        raise place.error(
            "A block's argument can't depend on an index or a generator's variable; call the block in a loop stage"
        )
