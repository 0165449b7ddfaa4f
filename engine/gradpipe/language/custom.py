"""Blocks with a `jvp` or a `vjp`: their stages and their rules each become a routine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from gradpipe.dtypes import INEXACT
from gradpipe.ir.expr import Tensor
from gradpipe.ir.rewrite import sliced
from gradpipe.language import tree
from gradpipe.language.arrays import Array
from gradpipe.language.closures import closed, routine_body
from gradpipe.language.context import Binding, Context
from gradpipe.language.elements import Elements
from gradpipe.language.evaluator import Evaluator
from gradpipe.language.loops import LowerStages
from gradpipe.language.shapes import stretched
from gradpipe.library.custom import Custom
from gradpipe.library.scripts import Script
from gradpipe.library.solvers.routines import Routine

Arrays = Mapping[tree.Symbol, Array]


def lower_custom(context: Context, block: tree.Block, lower_stages: LowerStages) -> None:
    """Binds the block's outputs, given its inputs."""
    bindings = context.unit.bindings
    inputs = floats({declared.symbol: bindings[declared.symbol].array for declared in block.inputs})
    if not inputs:
        lower_stages(context, block.stages)
        return
    arguments = [tensor for x, array in inputs.items() for tensor in Elements.of(array).stored(context, x.name)]
    body = routine_body(context)
    formals = declared(body, inputs)
    lower_stages(body, block.stages)
    outputs = {y: bindings[y].array for y in block.outputs}
    parts = {y: Elements.of(array).stored(body, y.name) for y, array in outputs.items()}
    value = routine(body, formals, [tensor for tensors in parts.values() for tensor in tensors])

    def lowered(rule: tree.Rule, given: Arrays, wanted: Arrays) -> Routine:
        inner = routine_body(context)
        inner.frame.homes.update(dict.fromkeys(formals, inner.frame))
        parameters = declared(inner, outputs) + declared(inner, {rule.given[x]: like for x, like in given.items()})
        lower_stages(inner, rule.stages)
        results = [tensor for x, like in wanted.items() for tensor in derivative(inner, rule.defined.get(x), like)]
        return routine(inner, parameters, results)

    jvp = lowered(block.jvp, inputs, floats(outputs)) if block.jvp else None
    vjp = lowered(block.vjp, floats(outputs), inputs) if block.vjp else None
    script, others = Script(context.stage), dict[Tensor, None]()

    def close(rule: Routine) -> Routine:
        whole, read = closed(context, script, rule)
        others.update(dict.fromkeys(tensor for tensor in read if tensor not in formals))
        return replace(rule, body=whole.body)

    value, jvp, vjp = close(value), jvp and close(jvp), vjp and close(vjp)
    point = (*formals, *others)
    jvp, vjp = (rule and replace(rule, parameters=(*point, *rule.parameters)) for rule in (jvp, vjp))
    results = {y: [replace(tensor, origin=object()) for tensor in tensors] for y, tensors in parts.items()}
    custom = Custom(replace(value, parameters=point), len(formals), jvp, vjp)
    context.adopt([*script.statements, custom.call([*arguments, *others], [*chain(*results.values())])])
    bindings.update({y: Binding(Array.of(y.name, *tensors)) for y, tensors in results.items()})


def floats(arrays: Arrays) -> Arrays:
    return {symbol: array for symbol, array in arrays.items() if array.dtype in INEXACT}


def declared(body: Context, arrays: Arrays) -> list[Tensor]:
    """Binds each symbol to new parameters of a routine, which are like its array."""
    bindings, parameters = body.unit.bindings, []
    for symbol, like in arrays.items():
        parameters += (parts := [Tensor(symbol.name, part.dtype, like.shape, body.stage) for part in like.value.parts])
        bindings[symbol] = Binding(
            Array.of(symbol.name, *parts), bindings[symbol].boundary if symbol in bindings else None
        )
    body.frame.homes.update(dict.fromkeys(parameters, body.frame))
    return parameters


def derivative(body: Context, symbol: tree.Symbol | None, like: Array) -> list[Tensor]:
    """What a rule's stage holds, in the type and shape of what it belongs to. Without a stage, that is zero."""
    array, name, place = Array.literal(0), "zeros", body.place
    if symbol:
        array, name, place = body.unit.bindings[symbol].array, symbol.name, symbol.place
    array = Evaluator.for_type(body, like.dtype).cast(array, like.dtype, place)
    array = stretched(body, array, name.removeprefix("d_"), like.shape, place, "reduce it to that shape")
    return Elements.of(array).stored(body, name)


def routine(body: Context, parameters: Sequence[Tensor], results: Sequence[Tensor]) -> Routine:
    return Routine(tuple(parameters), sliced(tuple(body.frame.statements), results), tuple(results))
