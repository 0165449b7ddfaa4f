"""Stages that may be skipped, and blocks with derivatives of their own."""

import numpy as np
import pytest
from language.harness import failure, pipeline, run
from language.routes import assert_routes_agree

import gradpipe

X = np.array([0.5, -1.0, 2.0])
SQUARING = {"kind": "loop", "steps": 2, "state": [{"name": "s", "init": "x", "next": "s * s"}]}
HALVING = {"kind": "loop", "steps": 9, "state": [{"name": "s", "init": "x", "next": "s / 2"}], "while": "max(s) > 1.9"}
CUBE = {"name": "f", "inputs": [{"name": "v"}], "stages": [{"name": "u", "expr": "round(v)"}], "output": "u"}
RULES = {"jvp": [{"name": "d_u", "expr": "flip(v * v * d_v)"}], "vjp": [{"name": "d_v", "expr": "v * v * flip(d_u)"}]}


@pytest.mark.parametrize(
    ("sign", "loop", "meant"), [(1, SQUARING, "sin(x**4)"), (-1, SQUARING, "x"), (1, HALVING, "sin(x / 4)")]
)
def test_an_if_runs_a_loop_or_skips_it(sign, loop, meant):
    stages = [
        {"kind": "if", "condition": "sum(x) > 0", "stages": [loop, {"name": "z", "expr": "sin(s)"}]},
        {"name": "y", "expr": "z + (0 if sum(x) > 0 else x)"},
    ]
    assert_routes_agree(meant, {"x": sign * X}, stages=stages)


def test_an_if_inside_a_loop():
    branch = {"kind": "if", "condition": "t != 1", "stages": [{"name": "z", "expr": "sin(y) * sum(y)"}]}
    state = [{"name": "y", "init": "x", "next": "z if t != 1 else y"}]
    loop = {"kind": "loop", "steps": 3, "counter": "t", "stages": [branch], "state": state}
    assert_routes_agree("sin(sin(x) * sum(x)) * sum(sin(x) * sum(x))", {"x": X}, stages=[loop])


def test_skipped_stages_cannot_fail():
    stages = [{"kind": "if", "condition": "k < 3", "stages": [{"name": "y", "expr": "x[k]"}]}]
    assert [run(stages, {"x": X, "k": k}) for k in (2, 7)] == [2, 0]
    assert "must be a scalar" in failure([stages[0] | {"condition": "x > 0"}], {"x": X, "k": 0}).detail


@pytest.mark.parametrize("given", [["jvp"], ["vjp"], ["jvp", "vjp"]])
def test_a_rule_serves_every_route(given):
    block = CUBE | {name: RULES[name] for name in given}
    compiled = gradpipe.compile(pipeline("f(2 * x)", {"x": X}, blocks=[block]))
    t, w = np.array([1.0, 2, 3]), np.array([-1.0, 5, 7])
    np.testing.assert_allclose(compiled.jvp({"x": X}, {"x": t}).tangents["y"], (8 * X * X * t)[::-1])
    result = compiled.hvp({"x": X}, {"x": t}, {"y": w})
    np.testing.assert_array_equal(result.outputs["y"], np.round(2 * X))
    np.testing.assert_allclose(result.gradients["x"], 8 * X * X * w[::-1])
    np.testing.assert_allclose(result.products["x"], 16 * X * t * w[::-1])
    batch = compiled.gradient({"x": np.stack([X, t])}, {"y": np.stack([w, w])}, batch=["x"])
    np.testing.assert_allclose(batch.gradients["x"][1], 8 * t * t * w[::-1])


def test_a_gradient_is_clipped_at_each_step_of_a_loop():
    block = CUBE | {"stages": [{"name": "u", "expr": "v"}], "vjp": [{"name": "d_v", "expr": "clamp(d_u, -1, 1)"}]}
    loop = {"kind": "loop", "steps": 3, "state": [{"name": "y", "init": "x", "next": "f(y) * 2"}]}
    compiled = gradpipe.compile(pipeline(loop, {"x": X}, blocks=[block]))
    assert compiled.gradient({"x": X}, {"y": [0.0625, 1, -3]}).gradients["x"].tolist() == [0.5, 1, -1]


def test_a_rule_must_define_a_derivative():
    error = failure("f(x)", {"x": X}, blocks=[CUBE | {"vjp": [{"name": "dv", "expr": "d_u"}]}])
    assert (error.pointer, "d_v" in error.detail) == ("/blocks/0/vjp", True)


def test_equal_extremes_share_the_derivative_of_amax():
    x = np.array([[1, 3, 3], [-np.inf, -np.inf, 0]])
    result = gradpipe.compile(pipeline("amax(x, axis=1)", {"x": x})).gradient({"x": x}, {"y": [1, 1]})
    assert result.outputs["y"].tolist() == [3, 0]
    assert result.gradients["x"].tolist() == [[0, 0.5, 0.5], [0, 0, 1]]


def test_require_and_broadcast_to():
    assert run('broadcast_to(require(x < 3, x, "too big"), (2, 3))', {"x": X}).tolist() == [X.tolist()] * 2
    error = failure('require(x > 0, x, "{x} must be positive")', {"x": X})
    assert (error.code, error.detail) == ("invalid_request", "Stage 'y': {x} must be positive")
