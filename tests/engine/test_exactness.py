"""What IEEE 754 makes exact stays exact, however the compiler fuses it."""

import numpy as np
import pytest
from programs import compiled

import gradpipe
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Tensor
from gradpipe.ir.multiply_add import as_multiply_add

CANCELLING = [
    "sqrt(a * a - b * b)",
    "a * c - c * b",
    "-a * a + b * b",
    "a * a + -(b * b)",
    "3 * a * c + -3 * b * c",
    "a * c - p",
    "p - a * c",
    "-p + a * c",
    "a * a - 2 * a * b + b * b",
    "a * a + b * b - 2 * a * b",
    "(a + 1) * c - (b + 1) * c",
    "sum(a * c - p) + 0 * a",
]


def cancelling(dtype):
    """A pipeline whose outputs are all 0, and its inputs."""
    a, c = np.random.default_rng(0).uniform(0.5, 9, (2, 37)).astype(dtype)
    inputs = {"a": a, "b": a, "c": c, "p": a * c}
    stages = [{"name": f"y{k}", "expr": text} for k, text in enumerate(CANCELLING)]
    declared = [{"name": name, "dtype": dtype, "shape": ["N"], "differentiable": False} for name in inputs]
    return {"inputs": declared, "stages": stages, "outputs": [stage["name"] for stage in stages]}, inputs


def assert_all_cancel(program, inputs):
    outputs = program.forward(inputs).outputs.values()
    assert [text for text, output in zip(CANCELLING, outputs, strict=True) if output.any()] == []


@pytest.mark.parametrize("dtype", FLOATS)
def test_equal_products_cancel(dtype):
    document, inputs = cancelling(dtype)
    assert_all_cancel(gradpipe.compile(document, "cpu"), inputs)


def test_sums_of_products_and_horner_steps_are_fused():
    a, b, c = (Tensor(name, "float32")[()] for name in "abc")
    for total in a * b + c * c, a * b + c, (a * c + b) * c + a, (a * c + 0.5) * c + -0.25:
        assert as_multiply_add(total)


def test_a_subnormal_is_zero_to_a_comparison_as_it_is_to_log():
    program = compiled({"x": ["N"]}, {"p": "exp(float32(x))", "y": "-sum(p * log(p) if p > 0 else 0)"})
    assert program.forward({"x": [-95, -1, -2]}).outputs["y"] == pytest.approx(0.63855, abs=1e-5)
    assert np.exp(np.float32(-95)) > 0  # the caller's own arithmetic is as it was


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5, -1.5, 3.5])
def test_a_half_power_is_what_pow_gives(exponent):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -2, 1, 4, 0.37, 1e-9, 3e9])
    found = compiled({"x": ["N"]}, {"y": f"x ** {exponent}"}, dtype="float64").forward({"x": x}).outputs["y"]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.float_power(x, exponent), rtol=1e-15)


@pytest.mark.parametrize("terms", [300, 128, 5, 0])
def test_a_series_keeps_a_running_power(terms):
    series = {"index": ["i"], "expr": "sum(c[k] * x[i] ** k for k in range(K))"}
    program = compiled({"x": ["N"], "c": ["K"]}, {"y": series}, dtype="float64")
    assert any("power * x" in kernel.code for kernel in program.explain().kernels)

    x, c, k = np.array([0, 1, -1, 0.5, -1.01] * 7), np.random.default_rng(0).normal(size=terms), np.arange(terms)
    result = program.gradient({"x": x, "c": c}, {"y": np.ones(len(x))})
    np.testing.assert_allclose(result.outputs["y"], x[:, None] ** k @ c, 1e-12)
    np.testing.assert_allclose(result.gradients["c"], (x[:, None] ** k).sum(0), 1e-12)
    np.testing.assert_allclose(result.gradients["x"], x[:, None] ** k[:-1] @ (c * k)[1:], 1e-12)


@pytest.mark.parametrize("exponent", ["K - 1 - k", "2 * k + 1", "k - 1", "k - 3"])
def test_a_series_with_other_exponents(exponent):
    series = {"index": ["i"], "expr": f"sum(c[k] * x[i] ** ({exponent}) for k in range(K))"}
    program = compiled({"x": ["N"], "c": ["K"]}, {"y": series}, dtype="float64")
    x, c = np.linspace(-1.01, 1.01, 36), np.random.default_rng(0).normal(size=200)
    n = eval(exponent, {"K": 200, "k": np.arange(200.0)})
    result = program.gradient({"x": x, "c": c}, {"y": np.ones(len(x))})
    np.testing.assert_allclose(result.outputs["y"], x[:, None] ** n @ c, 1e-11)
    np.testing.assert_allclose(result.gradients["x"], x[:, None] ** (n - 1) @ (c * n), 1e-11)
