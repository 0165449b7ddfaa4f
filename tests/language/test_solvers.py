"""Root and ODE stages, against closed forms and SciPy."""

import numpy as np
import pytest
from cuda.devices import compiled, strict
from language.harness import failure, lowered, pipeline, results, run
from language.routes import assert_close
from scipy.integrate import solve_ivp

from gradpipe.autodiff.variants import gradient
from gradpipe.ir.rewrite import locals_in
from gradpipe.ir.statements import writes

normal = np.random.default_rng(0).normal
A, B = normal(size=(5, 5)), normal(size=5)
SYSTEM = {"a": A @ A.T + np.eye(5), "b": B}


def root(residual, init="0", state=None, **fields):
    return [{"kind": "root", "state": [{"name": "y", "init": init, "residual": residual} | (state or {})]} | fields]


def ode(rate, init, times="ts", **fields):
    return [{"kind": "ode", "times": times, "state": [{"name": "y", "init": init, "rate": rate}]} | fields]


@pytest.mark.parametrize(
    ("stage", "values", "expected"),
    [
        (root("y**2 - c", "1"), {"c": 2e-20}, np.sqrt(2e-20)),
        (root("atan(y - c)", "0"), {"c": 30.0}, 30),
        (root("y**2", "c"), {"c": 0.0}, 0),
        (root("sin(y) + y", "c"), {"c": 1.0}, 0),
        (root("[y[0] - 1e9, y[1]**2 - c]", "[1, 1]"), {"c": 1e-12}, [1e9, 1e-6]),
        (root("y * y - c", "1 + 1j"), {"c": -4.0}, 2j),
        (root("a @ y - b", "0 * b", method="cg"), SYSTEM, np.linalg.solve(*SYSTEM.values())),
        (
            root("b - a @ y", "solve(a, b)", {"preconditioner": "1 / diag(a)"}, method="cg"),
            SYSTEM,
            np.linalg.solve(*SYSTEM.values()),
        ),
        (root("a @ y", "b", method="cg"), SYSTEM, 0 * B),
        (root("roll(y, 1) - b", "0 * b", method="gmres"), {"b": np.eye(5)[0]}, np.eye(5)[4]),
        (root("exp(y) - 1 - b * b", "9 + b", method="gmres"), {"b": B}, np.log1p(B * B)),
        (root("y - b", "b", method="cg"), {"b": B[:0]}, B[:0]),
        (root("y**3 - b[i]", "1", index=["i"], shape=[5]), {"b": B}, np.cbrt(B)),
        (root("inner - c", "1", stages=[root("inner**3 - y", "1", {"name": "inner"})[0]]), {"c": 2.0}, 8),
        (root("grad(e, y)", "0 * b", stages=[{"name": "e", "expr": "sum(cosh(y - b))"}]), {"b": B}, B),
    ],
)
def test_roots(stage, values, expected):
    outputs, warnings = results(pipeline(stage, values), values)
    np.testing.assert_allclose(outputs["y"], expected, rtol=1e-8, atol=1e-14)
    assert not warnings


@pytest.mark.parametrize(
    "stage",
    [
        root("y * y + 1", "b"),
        root("exp(y)", "b[0]", steps=30),
        root("y**2 - 2", "9 + b", steps=2),
        root("a @ y - b", "0 * b", method="cg", steps=2),
        root("y * y + 1", "b", method="gmres", steps=50),
        ode("y * y", "1", "[0, 2]", tolerance=0.01),
        ode("-y", "b[0]", "[0, 9]", steps=3),
    ],
)
def test_what_is_not_solved_is_nan_with_a_warning(stage):
    outputs, warnings = results(pipeline(stage, SYSTEM), SYSTEM)
    assert np.isnan(outputs["y"]).all()
    assert len(warnings) == 1 and "'y' at /stages/0" in warnings[0]


@pytest.mark.parametrize(("method", "target"), [("newton", None), ("cg", None), ("gmres", None), ("cg", strict())])
def test_a_roots_derivatives_are_those_of_the_exact_solution(method, target):
    values = SYSTEM | ({} if method == "cg" else {"a": A + 4 * np.eye(5)})
    start = "solve(a, b)"  # so that no step is needed, and the start's own derivative must not count
    found = compiled(pipeline(root("a @ y - b", start, method=method), values), target)
    inverse = np.linalg.inv(values["a"])
    y, adjoint = inverse @ B, inverse.T @ A[0]
    gradients = found.gradient(values, {"y": A[0]}).gradients
    assert_close(gradients["a"], -np.outer(adjoint, y), 1e-9)
    assert_close(gradients["b"], adjoint, 1e-9)


def test_a_root_has_derivatives_of_every_order_and_takes_a_batch():
    slope = {"name": "g", "expr": "jvp(y, c, 1)"}
    program = compiled(pipeline([*root("exp(y) - c", "0"), slope], {"c": 2.0}, outputs=["g"]))
    assert_close(program.hvp({"c": 2.0}, {"c": 1.0}).products["c"], 2 / 2**3, 1e-12)
    assert_close(program.gradient({"c": [2.0, 4.0]}, batch=["c"]).gradients["c"], [-1 / 4, -1 / 16], 1e-12)


def test_a_derivative_whose_own_solve_fails_is_nan_with_a_warning():
    result = compiled(pipeline(root("y * y - c", "0"), {"c": 0.0})).gradient({"c": 0.0})
    assert result.outputs["y"] == 0 and np.isnan(result.gradients["c"])
    assert "own solve failed" in result.warnings[0]


def test_a_root_of_an_ode():
    """Shooting: the speed at which an oscillator must start to be at 1 at time 1."""
    state = [{"name": "q", "init": "0", "rate": "p"}, {"name": "p", "init": "y", "rate": "-k * k * q"}]
    shot = root("q[1] - 1", tolerance=1e-7, stages=[{"kind": "ode", "times": "[0, 1]", "state": state}])
    result = compiled(pipeline(shot, {"k": 1.0})).gradient({"k": 1.0})
    assert_close([result.outputs["y"], result.gradients["k"]], np.array([1, 1 - 1 / np.tan(1)]) / np.sin(1), 1e-7)


def test_a_roots_gradient_keeps_nothing_of_the_steps():
    program = lowered(pipeline(root("a @ y - b", "0 * b", method="cg", steps=10_000), SYSTEM)).program
    body = gradient(program, [parameter.tensor for parameter in program.parameters], []).body
    assert not any(tensor.is_tape for tensor in (*writes(body), *locals_in(body)))


@pytest.mark.parametrize("method", ["explicit", "stiff"])
def test_an_ode_and_its_derivatives(method):
    """At rest, where only the derivatives show how short the steps must be."""
    program = compiled(pipeline(ode("push * cos(9 * t) - y", "first", time="t", method=method), POINT))
    ts = np.array([0.5, 0.5, 1, 4, 4])
    forced = (np.cos(9 * ts) + 9 * np.sin(9 * ts)) / 82
    decay = np.exp(0.5 - ts)
    response = forced - forced[0] * decay
    result = program.gradient({"push": 0, "first": 0, "ts": ts}, {"y": B})
    assert_close([result.gradients["push"], result.gradients["first"]], [B @ response, B @ decay], 1e-6)
    result = program.gradient({"push": 1, "first": 2, "ts": ts}, {"y": np.eye(5)[3]})
    y = response + 2 * decay
    assert_close(result.outputs["y"], y, 1e-7)
    assert_close(result.gradients["ts"], [(2 - np.cos(4.5)) * decay[3], 0, 0, np.cos(36) - y[3], 0], 1e-5)
    assert program.gradient({"push": 1, "first": 2, "ts": []}, {"y": []}).outputs["y"].shape == (0,)


POINT = {"push": 0.0, "first": 0.0, "ts": np.zeros(1)}
HIRES = """[-1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007, 1.71 * y[0] - 8.75 * y[1],
    -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4], 8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
    -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
    -280 * y[5] * y[7] + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
    280 * y[5] * y[7] - 1.81 * y[6], -280 * y[5] * y[7] + 1.81 * y[6]]"""
ROBERTSON = "[1e4 * y[1] * y[2] - 0.04 * y[0], 0.04 * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1]**2, 3e7 * y[1]**2]"


@pytest.mark.parametrize(
    ("rate", "init", "end"),
    [
        (ROBERTSON, [1, 0, 0], 1e5),
        ("[y[1], 1000 * (1 - y[0]**2) * y[1] - y[0]]", [2, 0], 2000),
        (HIRES, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122),
    ],
    ids=["Robertson", "Van der Pol", "HIRES"],
)
def test_stiff_problems_agree_with_radau(rate, init, end):
    values, code = {"ts": np.linspace(0, end, 4)}, compile(rate, "rate", "eval")
    y = compiled(pipeline(ode(rate, str(init), method="stiff"), values)).forward(values).outputs["y"]
    radau = solve_ivp(lambda t, y: eval(code), (0, end), init, "Radau", values["ts"], rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(y, radau.y.T, rtol=1e-5, atol=1e-9)


def test_an_ode_for_each_element_with_doses_between():
    between = ode("-k[i] * y", "level + 1", "[0, 1]")
    doses = {"name": "level", "init": "0", "next": "y[1]"}
    stage = {"kind": "loop", "index": ["i"], "shape": ["K0"], "steps": 2, "state": [doses], "stages": between}
    values = {"k": np.linspace(0, 3, 19, dtype=np.float32)}
    result = compiled(pipeline([stage], values, outputs=["level"])).gradient(values, {"level": np.ones(19)})
    left = np.exp(-values["k"])
    assert_close(result.outputs["level"], left + left**2, 2e-4)
    assert_close(result.gradients["k"], -left - 2 * left**2, 1e-3)


def test_a_second_derivative_where_the_state_and_the_first_are_at_rest():
    program = compiled(pipeline(ode("[y[1] + c * c, -9 * y[0]]", "[0, 0]", "[0, 9]"), {"c": 0.0}))
    product = program.hvp({"c": 0.0}, {"c": 1.0}, {"y": [[0, 0], [1, 0]]}).products["c"]
    assert_close(product, 2 * np.sin(27) / 3, 1e-5)


def test_a_complex_ode():
    assert_close(run(ode("1j * y", "1 + 0j", "[0, t]", tolerance=1e-4), {"t": 1.0}), [1, np.exp(1j)], 1e-4)


@pytest.mark.parametrize(
    ("stage", "pointer", "words"),
    [
        (root("y", method="stiff"), "/method", "newton, cg, gmres"),
        (root("y", tolerance=0), "/tolerance", "above 0"),
        (root("y", state={"next": "y"}), "/state/0/next", "`residual`"),
        (root("y", state={"preconditioner": "1"}), "/state/0/preconditioner", "cg and gmres"),
        (root("y", state={"dtype": "int32"}), "/state/0/dtype", "float"),
        (root("y - b"), "/state/0/residual", "`shape`"),
        (root("y", times="b"), "/times", "ode"),
        ([{"kind": "root"}], "/state", "at least one"),
        (ode("y", "1", None), "/times", "needs the field"),
        (ode("y", "1", "3"), "/times", "a vector"),
        (ode("y", "1", "[0, 2, 1]"), "/times", "at index 2"),
    ],
)
def test_mistakes(stage, pointer, words):
    error = failure(stage, SYSTEM)
    assert error.pointer == "/stages/0" + pointer and words in error.detail
