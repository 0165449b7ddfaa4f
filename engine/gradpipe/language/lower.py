"""From a pipeline to the IR.

`resolver` and `parser` check the text and resolve its names. `evaluator` types each expression, and `tensors`,
`loops` and `stages` build the statements around them, with `sites` placing the reductions and
whatever else is `deferred`.
"""

from gradpipe.dtypes import INEXACT, PART_TYPES, part_type
from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, INT
from gradpipe.ir.expr import Tensor
from gradpipe.ir.model import Input, Model, Output
from gradpipe.ir.statements import Loop, Program
from gradpipe.language import tree
from gradpipe.language.arrays import Array
from gradpipe.language.context import Binding, Context, Unit
from gradpipe.language.deferred import domain_of
from gradpipe.language.elements import Elements
from gradpipe.language.graph import sources, stage_graph
from gradpipe.language.models import Pipeline
from gradpipe.language.resolver import resolve
from gradpipe.language.shapes import spelt
from gradpipe.language.signatures import bind_inputs
from gradpipe.language.stages import call_block, lower_stages
from gradpipe.language.values import of_exprs
from gradpipe.results import TensorSpec
from gradpipe.settings import EngineSettings


def lower(pipeline: Pipeline, settings: EngineSettings) -> Model:
    """Long expressions recurse deeply, so call this with a high recursion limit."""
    outline = resolve(pipeline, settings)
    float_type = (
        FLOAT64 if any(part_type(declared.dtype or FLOAT32) == FLOAT64 for declared in outline.inputs) else FLOAT32
    )
    unit = Unit(settings, float_type, call_block)
    context = Context(unit, unit.root)
    for param in outline.params:
        dtype = param.dtype or INT
        parts = [build.const(part, part_type(dtype)) for part in (param.default or 0, 0)[: 1 + (dtype in PART_TYPES)]]
        unit.bindings[param.symbol] = Binding(Array((), of_exprs(parts)))
    try:
        parameters = bind_inputs(context, outline.inputs)
        lower_stages(context, outline.stages)
    except RecursionError:
        what = "Expressions are nested too deeply once functions and blocks are inlined"
        raise tree.Place().past_limit(what, "max_expression_depth", settings.max_expression_depth) from None

    states = {carry.state for loop in unit.root.statements if isinstance(loop, Loop) for carry in loop.carries}
    reserved = states | unit.root.sizes | {parameter.tensor for parameter in parameters}
    results = tuple(output_tensor(context, symbol, reserved) for symbol in outline.outputs)

    def spec(symbol: tree.Symbol) -> TensorSpec:
        array = unit.bindings[symbol].array
        return TensorSpec(symbol.name, array.dtype, [spelt(unit, extent) for extent in array.shape])

    def described(declared: tree.Declaration, is_wanted: bool) -> Input:
        own = spec(declared.symbol)
        return Input(own, declared.default, is_wanted and own.dtype in INEXACT)

    inputs = tuple(map(described, outline.inputs, (item.differentiable is not False for item in pipeline.inputs)))
    outputs = tuple(Output(spec(symbol), sources(symbol)) for symbol in outline.outputs)
    program = Program(parameters, tuple(unit.root.statements), results, tuple(unit.notices.values()))
    return Model(program, inputs, outputs, outline.estimates, stage_graph(outline))


def output_tensor(context: Context, symbol: tree.Symbol, reserved: set[Tensor]) -> Tensor:
    """The symbol's own tensor, or a copy where that can't be an output. Complex parts go along a last axis."""
    array = context.unit.bindings[symbol].array
    context, elements = context.within("Output", symbol.name, symbol.place), Elements.of(array)
    if not array.is_complex:
        is_free = array.tensors and reserved.isdisjoint(array.tensors) and array.tensors[0].name == symbol.name
        return (array.tensors if is_free else elements.stored(context, symbol.name))[0]
    tensor = context.frame.allocate(symbol.name, elements.parts[0].dtype, (*array.shape, build.const(2)), symbol.name)
    with context.site().sweep(domain_of(elements.index, elements.shape)) as site:
        for position, part in enumerate(elements.parts):
            site.store(tensor, (*elements.index, build.const(position)), part)
    return tensor
