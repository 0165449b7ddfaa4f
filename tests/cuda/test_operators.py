"""The operators that a kernel computes by formulas of its own."""

from itertools import product

import numpy as np
import pytest
from engine.test_exactness import assert_all_cancel, cancelling
from language.harness import pipeline
from pipelines.test_edge_values import EITHER, ON_FLOATS, ON_INTEGERS, edges
from scipy import special

from gradpipe.ir import philox
from gradpipe.ir.dtypes import FLOATS, INTEGERS

from .devices import compiled


def run(target, texts, **values):
    stages = [{"name": f"y{k}", "expr": text} for k, text in enumerate(texts)]
    document = pipeline(stages, values, outputs=[stage["name"] for stage in stages])
    return list(compiled(document, target).forward(values).outputs.values())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", *FLOATS])
def test_every_pair_of_edge_values(target, dtype):
    a, b = np.array(list(product(edges(dtype), repeat=2)), dtype).T
    texts = EITHER + (ON_FLOATS if dtype in FLOATS else ON_INTEGERS if dtype in INTEGERS else ["a & ~b", "a ^ b"])
    for text, got, wanted in zip(texts, run(target, texts, a=a, b=b), run(None, texts, a=a, b=b), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-37, strict=True, err_msg=text)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=text)


POSITIVE = [1e-6, 0.1, 0.9, 1.0, 1.4, 1.5, 2.0, 3.7, 9.5, 40.0, 1e4, 1e9, np.inf]
ANY = [-np.inf, -1e4, -80.0, -12.5, -3.3, -0.7, -1e-6, 0.0, *POSITIVE, 5.0, 12.0, np.nan]
FUNCTIONS = {
    "sigmoid(x)": (special.expit, ANY),
    "softplus(x)": (lambda x: np.logaddexp(x, 0), ANY),
    "logaddexp(x, x)": (lambda x: np.logaddexp(x, x), ANY),
    "log_ndtr(x)": (special.log_ndtr, ANY),
    "digamma(x)": (special.digamma, [*POSITIVE, -0.25, -2.125, -30.875, -3.0, np.nan]),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("text", FUNCTIONS)
def test_special_functions(target, text, dtype):
    reference, points = FUNCTIONS[text]
    x = np.array(points, dtype)
    with np.errstate(invalid="ignore"):
        expected = reference(x.astype(np.float64))
    # SciPy's own log_ndtr loses digits in the right tail, as the square of its argument grows.
    ulps = 100 if (text, dtype) == ("log_ndtr(x)", "float64") else 8
    np.testing.assert_allclose(run(target, [text], x=x)[0], expected, rtol=ulps * np.finfo(dtype).eps, atol=1e-37)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_derivatives_of_digamma(target, dtype):
    x = np.array([*POSITIVE[:-1], -0.25, -2.125], dtype)
    program, ones = compiled(pipeline("digamma(x)", {"x": x}), target), np.ones_like(x)
    result = program.hvp({"x": x}, {"x": ones}, {"y": ones})
    for order, actual in enumerate((result.gradients["x"], result.products["x"]), 1):
        np.testing.assert_allclose(actual, special.polygamma(order, x.astype(float)), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", FLOATS)
def test_random_numbers_are_the_same_streams(target, dtype):
    n = np.array([*range(40), -1, 2**63 - 1, -(2**63)])
    texts = ["uniform(seed, n) * one", "normal(seed, n) * one"]
    uniform, normal = run(target, texts, seed=np.int64(-(2**40) - 3), n=n, one=np.ones((), dtype))
    np.testing.assert_array_equal(uniform, [philox.uniform(-(2**40) - 3, each, dtype) for each in n])
    expected = [philox.normal(-(2**40) - 3, each, dtype) for each in n]
    np.testing.assert_allclose(normal, expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("boundary", ["zero", "clamp", "wrap", "symmetric", "reflect"])
def test_boundaries(target, boundary):
    values = {"x": np.array([1.0, 2.0, 4.0]), "at": np.array([*range(-9, 10), 2**63 - 1, -(2**63)])}
    document = pipeline({"index": ["i"], "expr": "x[at[i]]"}, values)
    document["inputs"][0]["boundary"] = boundary
    actual, expected = (compiled(document, each).forward(values).outputs["y"] for each in (target, None))
    np.testing.assert_array_equal(actual, expected)


def test_zero_wins_over_infinity_in_the_chain_rule(target):
    x = np.array([-1.0, 0.0, 4.0, 0.0, -2.0], np.float32)
    result = compiled(pipeline("sqrt(sum(x * x * (x < -5))) + sum(sqrt(relu(x)))", {"x": x}), target).gradient({"x": x})
    np.testing.assert_array_equal(result.gradients["x"], [0, 0, 0.25, 0, 0])
    assert not result.warnings


@pytest.mark.parametrize("dtype", FLOATS)
def test_equal_products_cancel(target, dtype):
    document, inputs = cancelling(dtype)
    assert_all_cancel(compiled(document, target), inputs)


@pytest.mark.parametrize("text", ["sigmoid(x)", "tanh(x)", "log_ndtr(x)", "atan2(x, 3)"])
def test_derivatives_in_the_tails_are_the_cpus(target, text):
    x = np.array([-5000, -41, -3, 1e-20, 0.5, 9, 41], np.float32)
    document, ones = pipeline(text, {"x": x}), np.ones_like(x)
    actual, expected = (compiled(document, each).hvp({"x": x}, {"x": ones}, {"y": ones}) for each in (target, None))
    np.testing.assert_allclose(actual.gradients["x"], expected.gradients["x"], rtol=1e-5, atol=1e-37)
    np.testing.assert_allclose(actual.products["x"], expected.products["x"], rtol=1e-5, atol=1e-37)
