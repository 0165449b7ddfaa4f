"""check's verdict: kinks and rounding don't spoil it, and a wrong derivative doesn't escape it."""

from functools import cache

import numpy as np
import pytest

import gradpipe
from gradpipe.checking import widened

LARGE = np.random.default_rng(0).normal(size=20_000)


@cache
def compiled(expr, derivative="3 * v * v"):
    """A float32 pipeline of a vector x and a scalar a, where cube has a derivative of its own."""
    return gradpipe.compile(
        {
            "inputs": [{"name": "x", "shape": ["N"]}, {"name": "a", "default": 0.7}],
            "functions": [{"name": "cube", "args": ["v"], "expr": "v ** 3", "derivatives": [derivative]}],
            "stages": [{"name": "y", "expr": expr}],
            "outputs": ["y"],
        }
    )


@pytest.mark.parametrize("x", [[0.3, -1.2, 2], [1e-6, 1e-3, 30], LARGE], ids=["plain", "spread", "large"])
def test_a_right_gradient_passes(x):
    result = compiled("a * cube(float32(x)) + sin(x)").check({"x": x})
    assert (result.passed, list(result.inputs), result.warnings) == (True, ["x", "a"], [])
    assert all(report.error < result.tolerance and not report.kinks for report in result.inputs.values())
    assert result.inputs["x"].probes <= 12


@pytest.mark.parametrize("x", [[0, 1, 1, -1], np.round(LARGE), LARGE], ids=["on kinks", "on many", "near many"])
def test_kinks_do_not_spoil_the_verdict(x):
    result = compiled("sum(relu(x) - 3 * relu(-x)) + max(x) * a").check({"x": x})
    assert result.passed
    assert bool(result.inputs["x"].kinks) == (x is not LARGE)


def test_the_edge_of_a_domain_and_a_jump_do_not_spoil_it():
    result = compiled("sqrt(x) + floor(x) * a").check({"x": [0, 1, 2.5]})
    assert (result.passed, result.inputs["x"].kinks) == (True, 2)


def test_a_gradient_of_zero_passes():
    assert compiled("sum(exp(x + a) / sum(exp(x + a)))").check({"x": [0.1, 0.5, 2]}).passed


def test_a_wrong_derivative_fails_and_is_located():
    result = compiled("sum(cube(x)) + a", "3 * v * v * (1.001 if v > 5 else 1)").check({"x": [1, 6, 2]})
    report = result.inputs["x"]
    assert (result.passed, report.passed, result.inputs["a"].passed, report.index) == (False, False, True, [1])
    assert (report.derivative, report.finite_difference) == pytest.approx((108.108, 108))
    assert report.error == pytest.approx(1e-3, rel=0.01)


def test_one_wrong_element_among_many_fails():
    x = LARGE.copy()
    x[12_345] = 0.5
    assert not compiled("cube(x)", "0 if abs(v - 0.5) < 0.001 else 3 * v * v").check({"x": x}, wrt=["x"]).passed


def test_a_kink_does_not_hide_a_wrong_derivative():
    assert not compiled("cube(x) + abs(x - 1)", "2 * v * v").check({"x": [1]}).passed


def test_a_failure_points_at_stop_gradient():
    result = compiled("x * stop_gradient(x)").check({"x": [1]})
    assert not result.passed
    assert "stop_gradient" in result.warnings[0]


def test_a_derivative_that_is_nan_fails():
    assert not compiled("cube(x)", "sqrt(-1 - v * v)").check({"x": [1]}).passed


def test_outputs_that_are_not_finite_are_left_out_but_something_must_remain():
    partly = compiled("sqrt(x) + floor(x) * a").check({"x": [-1, 2.5]})
    assert partly.passed
    assert "output y has NaN" in partly.warnings[0]
    assert not compiled("sqrt(x) + floor(x) * a").check({"x": [-1]}).passed


def test_an_empty_input_passes():
    result = compiled("a * cube(float32(x)) + sin(x)").check({"x": []})
    assert (result.passed, result.inputs["x"].probes) == (True, 0)


def test_wrt_must_name_float_inputs():
    with pytest.raises(gradpipe.Error) as caught:
        compiled("a * cube(float32(x)) + sin(x)").check({"x": [1]}, wrt=["y"])
    assert (caught.value.code, caught.value.pointer) == ("invalid_request", "/wrt/0")


def test_widening_changes_types_but_not_names():
    def pipeline(float_type, **first_input):
        return {
            "inputs": [{"name": "float32", **first_input}, {"name": "n", "dtype": "int32"}],
            "blocks": [{"name": "b", "inputs": [{"name": "u"}], "stages": [], "output": "u"}],
            "stages": [{"name": "y", "dtype": float_type, "expr": f"{float_type} (n) * float32 + my_float32(n)"}],
            "outputs": ["float32"],
        }

    assert widened(pipeline("float32")) == pipeline("float64", dtype="float64")
