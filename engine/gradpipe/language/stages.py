"""Lists of stages, and the blocks that inline them."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.language import tree
from gradpipe.language.context import Array, Binding, Context
from gradpipe.language.loops import lower_loop
from gradpipe.language.scopes import counted
from gradpipe.language.signatures import bind_sizes, checked_shape
from gradpipe.language.tensors import Elements, lower_map, lower_scan, lower_scatter, whole_array


def lower_stages(context: Context, stages: Sequence[tree.Stage]) -> None:
    for stage in stages:
        if isinstance(stage, tree.Loop):
            lower_loop(context, stage, lower_stages)
            continue
        own = context.within("Stage", stage.tensor.symbol.name, stage.tensor.place)
        match stage:
            case tree.Map():
                binding = lower_map(own, stage)
            case tree.Scan():
                binding = lower_scan(own, stage)
            case tree.Scatter():
                binding = lower_scatter(own, stage)
        context.unit.bindings[stage.tensor.symbol] = binding


def call_block(context: Context, call: tree.Call) -> Binding:
    """Emits the block's stages before the stage that calls it."""
    block, bindings = call.callee, context.unit.bindings
    assert isinstance(block, tree.Block)
    nodes = [*call.arguments, *[None] * (len(block.inputs) - len(call.arguments))]
    arguments = [argument(context, declared, node) for declared, node in zip(block.inputs, nodes, strict=True)]
    shapes = [given.shape if isinstance(given, Array) else () for given in arguments]
    bindings.update(zip((declared.symbol for declared in block.inputs), arguments, strict=True))
    sizes = bind_sizes(context, block.inputs, shapes)
    passing = replace(context, title=f"{context.title} calls {block.name!r}")
    for declared, node, given, shape in zip(block.inputs, nodes, arguments, shapes, strict=True):
        if declared.shape and isinstance(given, Array) and node:
            bindings[declared.symbol] = replace(given, shape=checked_shape(passing, declared, shape, sizes, node.place))
    lower_stages(replace(context, caller=context.stage), block.stages)
    output = bindings[block.output]
    return replace(output, name=f"{block.name}(...)") if isinstance(output, Array) else output


def argument(context: Context, declared: tree.Declaration, node: tree.Node | None) -> Binding:
    unit, name = context.unit, declared.symbol.name
    if node is None:
        default = build.const(declared.default or 0, declared.dtype or unit.float_type)
        return Elements(default, (), ()).bound(context, declared)
    named = unit.bindings[node.symbol] if isinstance(node, tree.Name) else None
    given: Binding
    if isinstance(named, Array) and named.shape and not named.order and declared.dtype in (None, named.dtype):
        given = replace(named, name=name, boundary=declared.boundary)
    else:
        elements = whole_array(context, node, replace(declared, shape=None))
        check_stands_alone(context, elements, node.place)
        given = elements.bound(context, declared)
    rank = len(given.shape) if isinstance(given, Array) else 0
    if declared.shape is not None and rank != len(declared.shape):
        raise node.place.error(
            f"This argument has {counted(rank, 'axis', 'axes')}, but the block's input {name!r} is declared "
            f"with {len(declared.shape)}"
        )
    return given


def check_stands_alone(context: Context, elements: Elements, place: tree.Place) -> None:
    """A block runs before the stage that calls it, so its arguments can't use that stage's variables."""
    if any(var not in context.frame.homes for var in elements.value.free.difference(elements.index)):
        raise place.error(
            "A block's argument can't depend on an index or a generator's variable; call the block in a loop stage"
        )
