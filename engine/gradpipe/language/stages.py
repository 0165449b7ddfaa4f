"""Lists of stages, the branches that may skip them, and the blocks that inline them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gradpipe.ir import build
from gradpipe.language import tree
from gradpipe.language.arrays import Array, axes_of
from gradpipe.language.context import Binding, Context
from gradpipe.language.custom import lower_custom
from gradpipe.language.elements import Elements, check_stands_alone
from gradpipe.language.evaluator import Evaluator
from gradpipe.language.loops import lower_loop, lower_steps
from gradpipe.language.scopes import counted
from gradpipe.language.signatures import bind_sizes, checked_shape
from gradpipe.language.solvers import lower_solver
from gradpipe.language.tensors import lower_map, lower_scan, lower_scatter, lower_unpack, whole_array


def lower_stages(context: Context, stages: Sequence[tree.Stage]) -> None:
    for stage in stages:
        if isinstance(stage, tree.Loop):
            steps = lower_solver if isinstance(stage, tree.Solver) else lower_steps
            lower_loop(context, stage, partial(steps, loop=stage, lower_stages=lower_stages))
            continue
        if isinstance(stage, tree.Branch):
            lower_branch(context, stage)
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


def lower_branch(context: Context, branch: tree.Branch) -> None:
    """Afterwards each name stands for a copy of its tensor, which is zero if the stages were skipped."""
    context = replace(context, place=branch.place, title=f"The if at {branch.place.pointer}")
    bindings, test = context.unit.bindings, whole_array(context, branch.condition)
    if test.rank:
        raise branch.condition.place.error("`condition` must be a scalar; reduce it, or choose elements with where")
    use = Evaluator.for_type(context, None).use("if", branch.condition.place)
    (taken,) = Elements([use.truth(test.value)], (), ()).stored(context, "taken")
    with context.frame.enter(taken[()]) as frame:
        lower_stages(context.inside(frame), branch.stages)
    for symbol in tree.defined_by(branch):
        if any(frame.level_of(extent) == frame.depth for extent in bindings[symbol].array.shape):
            raise symbol.place.error("Inside an `if`, a shape can't depend on the number of steps that a loop takes")
    context.frame.homes.update({named: context.frame for named, home in frame.homes.items() if home is frame})
    for symbol in tree.defined_by(branch):
        own = bindings[symbol]
        elements = Elements.of(own.array)
        masked = replace(elements, parts=[build.select(taken[()], part, 0) for part in elements.parts])
        tensors = masked.stored(context.within("Stage", symbol.name, symbol.place), symbol.name)
        bindings[symbol] = Binding(Array.of(symbol.name, *tensors), own.boundary)


def call_block(context: Context, call: tree.Call) -> tuple[Array, ...]:
    """Emits the block's stages before the stage that calls it."""
    block, bindings = call.callee, context.unit.bindings
    assert isinstance(block, tree.Block)
    nodes = [*call.arguments, *[None] * (len(block.inputs) - len(call.arguments))]
    arguments = [argument(context, block, declared, node) for declared, node in zip(block.inputs, nodes, strict=True)]
    bindings.update(zip((declared.symbol for declared in block.inputs), arguments, strict=True))
    sizes = bind_sizes(context, block.inputs, [given.array.shape for given in arguments])
    passing = replace(context, title=f"{context.title} calls {block.name!r}")
    for declared, node, given in zip(block.inputs, nodes, arguments, strict=True):
        if declared.shape and node:
            shape = checked_shape(passing, declared, given.array.shape, sizes, node.place)
            array = replace(given.array, axes=axes_of(declared.symbol.name, shape))
            bindings[declared.symbol] = replace(given, array=array)
    if block.jvp or block.vjp:
        lower_custom(replace(context, caller=context.stage), block, lower_stages)
    else:
        lower_stages(replace(context, caller=context.stage), block.stages)
    return tuple(bindings[output].array.named(f"{block.name}(...)") for output in block.outputs)


def argument(context: Context, block: tree.Block, declared: tree.Declaration, node: tree.Node | None) -> Binding:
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
    check_stands_alone(context, array, node.place, "A block's argument")
    if array.rank and array.tensors and not block.usage.derivatives:  # a derivative must tell its arguments apart
        return Binding(array.named(declared.symbol.name), declared.boundary)
    return Elements.of(array).bound(context, declared)
