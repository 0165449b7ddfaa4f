"""From a pipeline to the IR.

`resolver` and `parser` check the text and resolve its names. `evaluator` types each expression, and `tensors`,
`loops` and `stages` build the statements around them, with `sites` placing the reductions.
"""

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT
from gradpipe.ir.expr import Tensor
from gradpipe.ir.model import Input, Model, Output
from gradpipe.ir.statements import Loop, Program
from gradpipe.language import tree
from gradpipe.language.context import Array, Context, Unit
from gradpipe.language.graph import sources, stage_graph
from gradpipe.language.models import Pipeline
from gradpipe.language.resolver import resolve
from gradpipe.language.shapes import spelt
from gradpipe.language.signatures import bind_inputs
from gradpipe.language.stages import call_block, lower_stages
from gradpipe.language.tensors import Elements
from gradpipe.language.values import Value
from gradpipe.results import TensorSpec
from gradpipe.settings import EngineSettings


def lower(pipeline: Pipeline, settings: EngineSettings) -> Model:
    """Long expressions recurse deeply, so call this with a high recursion limit."""
    outline = resolve(pipeline, settings)
    float_type = FLOAT64 if any(declared.dtype == FLOAT64 for declared in outline.inputs) else FLOAT32
    unit = Unit(settings, float_type, call_block)
    context = Context(unit, unit.root)
    for param in outline.params:
        unit.bindings[param.symbol] = Value.of(build.const(param.default or 0, param.dtype or INT))
    try:
        parameters = bind_inputs(context, outline.inputs)
        lower_stages(context, outline.stages)
    except RecursionError:
        what = "Expressions are nested too deeply once functions and blocks are inlined"
        raise tree.Place().past_limit(what, "max_expression_depth", settings.max_expression_depth) from None

    states = {carry.state for loop in unit.root.statements if isinstance(loop, Loop) for carry in loop.carries}
    reserved = states | {parameter.tensor for parameter in parameters}
    results = tuple(output_tensor(context, symbol, reserved) for symbol in outline.outputs)

    def spec(tensor: Tensor) -> TensorSpec:
        return TensorSpec(tensor.name, tensor.dtype, [spelt(unit, extent) for extent in tensor.shape])

    inputs = tuple(
        Input(spec(tensor), declared.default, tensor.dtype in FLOATS and written.differentiable is not False)
        for tensor, declared, written in zip(
            (parameter.tensor for parameter in parameters), outline.inputs, pipeline.inputs, strict=True
        )
    )
    outputs = tuple(
        Output(spec(tensor), sources(symbol)) for tensor, symbol in zip(results, outline.outputs, strict=True)
    )
    program = Program(parameters, tuple(unit.root.statements), results, tuple(unit.notices.values()))
    return Model(program, inputs, outputs, outline.estimates, stage_graph(outline))


def output_tensor(context: Context, symbol: tree.Symbol, reserved: set[Tensor]) -> Tensor:
    """The symbol's own tensor, or a copy where that can't be an output."""
    binding = context.unit.bindings[symbol]
    if isinstance(binding, Array) and binding.tensor not in reserved:
        return binding.tensor
    return Elements.of(binding).stored(context.within("Output", symbol.name, symbol.place), symbol.name)
