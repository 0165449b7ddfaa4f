"""The derivatives that the language fixes at kinks and singularities, in both modes."""

import numpy as np
import pytest
from language.harness import pipeline
from pipelines.properties import compiled
from pipelines.strategies import Case

INF, NAN = np.inf, np.nan
TOP = {"kind": "scatter", "name": "z", "shape": [2], "over": ["i in range(X0)"], "at": ["i % 2"], "combine": "max"}
FUNCTIONS = [
    {"name": "snap", "args": ["v"], "expr": "round(v)", "derivatives": ["v"]},
    {"name": "spike", "args": ["v"], "expr": "1 if v > 0 else 0", "derivatives": ["0.25"]},
]


def derivatives(stages, x, **fields):
    """Of the sum of y with respect to x: by one reverse pass, and by a forward pass for each element."""
    x = np.array(x, float)
    program = compiled(Case(pipeline(stages, {"x": x}, **fields), {}, {}, 0))
    ones = {"y": np.ones_like(program.forward({"x": x}).outputs["y"])}
    forward = [program.jvp({"x": x}, {"x": way}).tangents["y"].sum() for way in np.eye(len(x))]
    return program.gradient({"x": x}, ones).gradients["x"], forward


@pytest.mark.parametrize(
    ("stages", "x", "expected"),
    [
        ("max(x) + 10 * min(x)", [1, 3, 3, 1], [10, 1, 0, 0]),
        ("max(x[k] for k in range(X0 - 1, -1, -1) if k != 3)", [1, 3, 3, 3], [0, 0, 1, 0]),
        ("max(min(x[i] * x[j] for j in range(i)) for i in range(1, X0))", [2, 3, 4], [4, 0, 2]),
        ([TOP | {"expr": "x[i]"}, {"name": "y", "expr": "z"}], [5, 1, 5, 2, 5], [1, 0, 0, 1, 0]),
        ("max(x[0], x[1], x[2])", [1, 1, 1], [0.25, 0.25, 0.5]),
        ("abs(x) + relu(x) + clamp(x, 0, 1) + x ** 0", [0, 1, -1], [1, 3, -1]),
        ("x[0] ** x[1]", [0, 2.5], [0, 0]),
        ("prod(x)", [2, 0, 3], [0, 6, 0]),
        ("prod(x[i] * x[j] for i in range(X0) if i != 1 for j in range(i))", [2, 0, 3], [0, 18, 0]),
        ("logsumexp(x)", [-INF, 0, 0], [0, 0.5, 0.5]),
        ("logsumexp(x) + logaddexp(x[0], x[1])", [-INF, -INF], [0, 0]),
        ("sqrt(sum(x * x)) + sum(sqrt(relu(x)))", [0, 0], [0, 0]),
        ("log(x) if x > 0 else 0", [2, 0, -1], [0.5, 0, 0]),
        ([{"name": "z", "expr": "x * x"}, {"name": "y", "expr": "0 if isnan(z) else z"}], [NAN, 3], [0, 6]),
        ("x * stop_gradient(x) + floor(x) + sign(x)", [1.5, -2], [1.5, -2]),
        ("snap(x) + spike(x)", [0.4, 2], [0.65, 2.25]),
    ],
)
def test_first_derivatives(stages, x, expected):
    for actual in derivatives(stages, x, functions=FUNCTIONS):
        np.testing.assert_allclose(actual, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("prod(x)", [2, 0, 3], [[0, 3, 0], [3, 0, 2], [0, 2, 0]]),
        ("max(x * x)", [2, -2], [[2, 0], [0, 0]]),
        ("sum(snap(x))", [0.4, 2], [[1, 0], [0, 1]]),
        ("x[0] * x[1]", [0, 0], [[0, 1], [1, 0]]),
    ],
)
def test_second_derivatives(text, x, expected):
    values = {"x": np.array(x, float)}
    program = compiled(Case(pipeline(text, values, functions=FUNCTIONS), {}, {}, 0))
    np.testing.assert_allclose(program.hessian(values).hessians["x/x"], expected, atol=1e-14)
