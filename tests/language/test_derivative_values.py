"""grad, vjp, jvp and jacobian inside a pipeline."""

import numpy as np
import pytest
from cuda.devices import compiled
from language.harness import assert_same, failure, pipeline, run

X, V = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -1.0])
A = np.array([[1.0, 2.0, 0.5], [-1.0, 0.3, 2.0]])
VALUES = {"x": X, "v": V, "a": A, "n": 2}


def stages(**texts):
    return [{"name": name, "expr": text} if isinstance(text, str) else text for name, text in texts.items()]


def steps(init, following, **fields):
    return {"kind": "loop", "steps": 3, "state": [{"name": "s", "init": init, "next": following}]} | fields


JACOBIAN = np.cos(A @ X)[:, None] * A


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (stages(u="sin(a @ x)", y="jvp(u, x, v)"), JACOBIAN @ V),
        (stages(u="sin(a @ x)", y="vjp(u, x, [1, 2])"), [1, 2] @ JACOBIAN),
        (stages(u="sin(a @ x)", y="jacobian(u, x)"), JACOBIAN),
        (stages(u="a @ x", y="jacobian(u, a)"), np.eye(2)[:, :, None] * X),
        (stages(e="sum(x**3)", g="grad(e, x)", y="jacobian(g, x)"), np.diag(6 * X)),
        (stages(e="sum(exp(2 * x))", g="grad(e, x)", h="vjp(g, x, 1)", y="jvp(h, x, 1)"), 8 * np.exp(2 * X)),
        (stages(u="2 * x", e="sum(u * x)", y="grad(e, u)"), X),
        (stages(e="sum(v)", y="grad(e, x) + jvp(x, x, v)"), V),
        (stages(e="max(x) * prod(x)", y="grad(e, x)"), X.max() * X.prod() / X + [0, 0, X.prod()]),
        (stages(e="logdet(outer(x, x) + eye(3))", y="grad(e, x)"), 2 * X / (1 + X @ X)),
        (stages(z="x + 1j * v", e="sum(abs(z)**2)", y="grad(e, z)"), 2 * (X + 1j * V)),
        (stages(loop=steps("x", "s * x"), e="sum(s)", y="grad(e, x)"), 4 * X**3),
        (stages(loop=steps("x", "s * x"), e="s @ x", y="grad(e, s)"), X),
        (stages(loop=steps("x", "s - grad(e, s) / 4", stages=stages(e="s @ s")), y="s"), X / 8),
        (stages(loop=steps("x", "s + grad(e, x)", stages=stages(e="s @ x")), y="s"), 8 * X),
        (stages(e="sum(x * x)", y={"name": "y", "index": ["i"], "expr": "grad(e, x)[i] * v[i]"}), 2 * X * V),
    ],
)
def test_values(given, expected):
    assert_same(run(given, VALUES), expected)


def test_an_inner_derivative_keeps_out_of_an_outer_one():
    """d/dx (x * d/du (x + u) at u = x) is 1, and 2 if the two are confused."""
    inputs = [{"name": "p"}, {"name": "u"}]
    blocks = [{"name": "slope", "inputs": inputs, "stages": stages(e="sum(p + u)", g="grad(e, u)"), "output": "g"}]
    assert_same(run(stages(e="sum(x * slope(x, x))", y="grad(e, x)"), VALUES, blocks=blocks), np.ones(3))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (stages(y="grad(x, x)"), "reduce it"),
        (stages(y="grad(sum(x), x)"), "must be a name"),
        (stages(e="sum(x)", y="grad(e, n)"), "int64"),
        (stages(y="jvp(x, x, a)"), "2 axes"),
        (stages(y="sum(jvp(x, x, k) for k in range(2))"), "generator's variable"),
    ],
)
def test_mistakes(given, words):
    assert words in failure(given, VALUES).detail


def test_descent_on_a_simulation_whose_forces_are_gradients():
    """Finds the stiffness at which a spring's end is at 0.5 after 20 steps."""
    motion = [{"name": "q", "init": "1", "next": "q + 0.1 * p2"}, {"name": "p", "init": "0", "next": "p2"}]
    spring = {
        "kind": "loop",
        "steps": 20,
        "state": motion,
        "stages": stages(e="k * q**2 / 2", p2="p - grad(e, q) / 10"),
    }
    state = [{"name": "k", "init": "first", "next": "k - 0.2 * grad(miss, k)"}]
    descent = {"kind": "loop", "steps": 60, "state": state, "stages": stages(loop=spring, miss="(q - 0.5)**2")}
    k = float(compiled(pipeline([descent], {"first": 0.1}, outputs=["k"])).forward({"first": 0.1}).outputs["k"])
    step = np.array([[1 - 0.01 * k, 0.1], [-0.1 * k, 1]])
    assert np.linalg.matrix_power(step, 20)[0, 0] == pytest.approx(0.5, abs=1e-9)


def test_a_minimum_of_a_maximum():
    """The maximum over b of (a - c)**2 + a * b - b**2 is least at a = 0.8 * c."""
    value = "(a - c)**2 + a * b - b**2"
    ascent = {"name": "b", "init": "0", "next": "b + 0.4 * grad(inner, b)"}
    inner = {"kind": "loop", "steps": 20, "state": [ascent], "stages": stages(inner=value)}
    descent = {"name": "a", "init": "0", "next": "a - 0.3 * grad(outer, a)"}
    outer = {"kind": "loop", "steps": 25, "state": [descent], "stages": stages(loop=inner, outer=value)}
    result = compiled(pipeline([outer], {"c": 1.0}, outputs=["a"])).gradient({"c": 2.0})
    np.testing.assert_allclose([result.outputs["a"], result.gradients["c"]], [1.6, 0.8])


def test_a_cotangent_that_explodes_in_a_while_loop_gets_a_warning():
    growing = steps("x", "s + rate * sum(s)", steps=99, **{"while": "sum(s) < 1"})
    program = compiled(pipeline(stages(loop=growing, y="sum(s)"), {"x": X, "rate": 1.0}))
    assert not program.gradient({"x": [1e-3, 0, 0], "rate": 1}).warnings
    (warning,) = program.gradient({"x": [1e-13, 0, 0], "rate": 1}).warnings
    assert "`root`" in warning and "'s'" in warning
