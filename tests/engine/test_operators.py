"""Each record of the operator table drives a test of its value, its derivative and its compiled form."""

import numpy as np
import pytest

from gradpipe.autodiff.linearize import linearize
from gradpipe.autodiff.rules import RULES, WITHOUT_DERIVATIVE
from gradpipe.ir import build
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.interpreter import interpret
from gradpipe.ir.operators import TABLE
from gradpipe.ir.statements import Parameter, Program, Store, fill, index_over, nest
from gradpipe.passes.setting import Setting
from gradpipe.runtime.targets import cpu
from gradpipe.settings import EngineSettings

SAMPLES = 37
ON_FLOATS = [operator for operator in TABLE if "float64" in operator.operands and operator.name != "cast"]


def applying(operator, dtype):
    size = Var("N")
    inputs = [Tensor(f"x{k}", dtype, (size,)) for k in range(operator.arity)]
    parameters = tuple(Parameter(x, (Var("same") if k else size,)) for k, x in enumerate(inputs))
    index = index_over((size,))
    value = build.apply(operator.name, *(x[index] for x in inputs))
    output = Tensor("y", value.dtype, (size,))
    return Program(parameters, nest(index, (size,), Store(output, index, value)), (output,))


def samples(operator, dtype):
    random = np.random.default_rng(1)
    if dtype == "int64":
        return [random.integers(1 if k else -9, 9, SAMPLES) for k in range(operator.arity)]
    return [random.uniform(*operator.domain, SAMPLES).astype(dtype) for _ in range(operator.arity)]


@pytest.mark.parametrize(
    ("operator", "dtype"),
    [
        pytest.param(operator, dtype, id=f"{operator.name}-{dtype}")
        for operator in TABLE
        for dtype in ("float32", "float64", "int64")
        if dtype in operator.operands and operator.name != "cast"
    ],
)
def test_compiled_code_gives_the_reference_value(operator, dtype):
    program, arguments, target = applying(operator, dtype), samples(operator, dtype), cpu()
    artifact = target.build(target.schedule(program, Setting(target.machine, {})), careful=False)

    (actual,), _ = target.load(artifact, EngineSettings())(arguments)

    (expected,) = interpret(program, arguments)
    assert actual.dtype == expected.dtype
    margin = 32 * np.finfo(actual.dtype).eps if actual.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=margin, atol=margin)


def test_every_operator_on_floats_has_a_rule_or_is_declared_to_have_none():
    from_floats_to_floats = {o.name for o in TABLE if "float64" in o.operands and o.result is None}
    assert RULES.keys() ^ WITHOUT_DERIVATIVE == from_floats_to_floats


@pytest.mark.parametrize(
    "operator", [o for o in ON_FLOATS if o.name in RULES and o.name != "custom"], ids=lambda operator: operator.name
)
def test_each_partial_derivative_agrees_with_differences(operator):
    program, arguments, step = applying(operator, "float64"), samples(operator, "float64"), 1e-6
    for position, parameter in enumerate(program.parameters):
        seed = parameter.tensor.derivative()
        body, tangents = linearize(program.body, {parameter.tensor: seed})
        (slope,) = interpret(
            Program(program.parameters, fill(seed, 1) + body, (tangents[program.outputs[0]],)), arguments
        )

        above, below = (
            interpret(program, [x + way * step * (k == position) for k, x in enumerate(arguments)])[0]
            for way in (1, -1)
        )
        np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=1e-6, atol=1e-7)
