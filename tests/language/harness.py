"""Pipelines in few words, run by the interpreter."""

import numpy as np
import pytest

from gradpipe import Error
from gradpipe.ir.interpreter import interpret
from gradpipe.ir.verifier import verify
from gradpipe.language.lower import lower
from gradpipe.language.models import parse_pipeline
from gradpipe.settings import EngineSettings

DEFAULTS = EngineSettings()


def declare(name, value, **fields):
    """An input like the value. Its sizes are its own: X0, X1 and so on for x."""
    value = np.asarray(value)
    shape = [f"{name.upper()}{axis}" for axis in range(value.ndim)]
    return {"name": name, "dtype": str(value.dtype), "shape": shape} | fields


def pipeline(stages, values=None, **fields):
    """`stages` may be one stage, or just the expression of a stage y. The output is y."""
    stages = {"expr": stages} if isinstance(stages, str) else stages
    if isinstance(stages, dict):
        stages = [stages if stages.get("kind") == "loop" else {"name": "y"} | stages]
    inputs = [declare(name, value) for name, value in (values or {}).items()]
    return {"inputs": inputs, "stages": stages, "outputs": ["y"]} | fields


def lowered(document, settings=DEFAULTS):
    model = lower(parse_pipeline(document), settings)
    verify(model.program)
    return model


def results(document, values, settings=DEFAULTS):
    """The outputs by name, and the texts of the warnings."""
    model = lowered(document, settings)
    arguments = [np.asarray(values.get(item.spec.name, item.default), item.spec.dtype) for item in model.inputs]
    arrays = interpret(model.program, [np.stack([a.real, a.imag], -1) if np.iscomplexobj(a) else a for a in arguments])
    outputs = {
        output.spec.name: array.view(output.spec.dtype)[..., 0] if "complex" in output.spec.dtype else array
        for output, array in zip(model.outputs, arrays, strict=False)
    }
    flags = arrays[len(outputs) :]
    return outputs, [notice.text for notice, flag in zip(model.program.notices, flags, strict=True) if flag]


def run(stages, values=None, **fields):
    """The one output, or a tuple of them."""
    outputs, _ = results(pipeline(stages, values, **fields), values or {})
    return tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()))


def failure(stages, values=None, **fields):
    with pytest.raises(Error) as caught:
        run(stages, values, **fields)
    return caught.value


def assert_same(actual, expected):
    """The same type and shape, and values that agree to that type's precision."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        tolerance = 50 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)
