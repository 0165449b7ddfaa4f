"""Small pipelines that the differential tests once found wrong, with values worked out another way."""

import math

import numpy as np
import pytest
from language.harness import declare, pipeline
from pipelines.properties import compiled
from pipelines.strategies import Case

from gradpipe import Error
from gradpipe.passes.fusion import merge


def program_of(stages, values, **fields):
    return compiled(Case(pipeline(stages, values, **fields), values, {}, 0))


def gradient(stages, values, **fields):
    """Of the sum of y."""
    program = program_of(stages, values, **fields)
    return program.gradient(values, {"y": np.ones_like(program.forward(values).outputs["y"])}).gradients


def loop(steps, stages=(), **states):
    state = [{"name": name, "init": init, "next": following} for name, (init, following) in states.items()]
    return {"kind": "loop", "steps": steps, "state": state, "stages": list(stages)}


def test_the_derivative_of_a_states_init_does_not_see_its_final_value():
    actual = gradient(loop(3, y=("tanh(x)", "y / 2")), {"x": 0.5})["x"]
    np.testing.assert_allclose(actual, 1 / np.cosh(0.5) ** 2 / 8)


def test_a_search_in_a_loop_finds_the_same_extreme_on_the_way_back():
    actual = gradient(loop(2, v=("x", "v / 2"), y=("0", "min(v)")), {"x": [3.0, 1.0, 2.0]})["x"]
    np.testing.assert_allclose(actual, [0, 0.5, 0])


def test_a_negative_scalar_is_finite():
    assert program_of("x", {"x": -1.0}).forward({"x": -1.0}).warnings == []


def test_a_scatter_whose_minimum_becomes_a_scalar():
    stage = {"kind": "scatter", "shape": ["X0"], "over": ["k in range(X0)"], "at": ["k"], "combine": "min"}
    stages = [stage | {"name": "z", "expr": "x[1]"}, {"name": "y", "expr": "z * z"}]
    np.testing.assert_allclose(gradient(stages, {"x": [5.0, 2.0, 7.0]})["x"], [0, 12, 0])


def test_a_stencil_over_a_stage_that_each_item_of_a_batch_has_for_itself():
    stages = [
        {"name": "z", "expr": "2 * x", "boundary": "wrap"},
        {"name": "y", "index": ["i"], "expr": "x[i] + z[i - 1] + z[i + 1] + z[i + 2]"},
    ]
    x = np.arange(10.0).reshape(2, 5)
    actual = program_of(stages, {"x": x[0]}).forward({"x": x}, batch=["x"]).outputs["y"]
    np.testing.assert_allclose(actual, x + 2 * sum(np.roll(x, shift, 1) for shift in (1, -1, -2)))


def test_the_threads_copies_of_a_single_element_are_merged():
    values = {"w": [2.0], "x": np.arange(12.0).reshape(3, 4)}
    stage = {"index": ["i", "j"], "expr": "sin(w[0] * x[i, j])"}
    actual = gradient(stage, values, inputs=[declare("w", [2.0], shape=[1]), declare("x", values["x"])])["w"]
    np.testing.assert_allclose(actual, [np.sum(values["x"] * np.cos(2 * values["x"]))])


def test_a_kernel_with_copies_under_a_condition():
    stages = [{"name": "z", "expr": "2 * x"}, {"name": "y", "expr": "sum(z[1] for k in range(n)) if n > 1 else 0"}]
    np.testing.assert_allclose(gradient(stages, {"x": [1.0, 2.0], "n": 5})["x"], [0, 10])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quotient_is_exact_where_division_makes_it_so(dtype):
    texts = [
        "x / d",
        "sqrt(1 - x / max(x))",
        "acos(x / d)",
        "sqrt(1 - x * x / (d * d))",
        "log(x / d)",
        "49 * x / 49 / d",
    ]
    stages = [{"name": f"y{k}", "expr": text} for k, text in enumerate(texts)]
    program = program_of(stages, {"x": np.ones(1, dtype), "d": np.ones((), dtype)}, outputs=[s["name"] for s in stages])
    for d in range(1, 200):
        assert [y[0] for y in program.forward({"x": [d], "d": d}).outputs.values()] == [1, 0, 0, 0, 0, 1], d


def test_a_recurrence_of_whole_numbers_stays_whole():
    binomial = loop(15, y=("x", "y * (30 - k) / (k + 1)")) | {"counter": "k"}
    assert program_of(binomial, {"x": [1.0]}).forward({"x": [1.0]}).outputs["y"] == math.comb(30, 15)


def test_vectors_that_a_choice_stacks():
    stages = [
        {"name": "a", "index": ["p"], "expr": "w[p] + d[0]"},
        {"name": "b", "index": ["p"], "expr": "w[p] + d[1]"},
        {"name": "y", "index": ["p", "e"], "shape": ["W0", 2], "expr": "(w[p] + d[2]) * (a[p] if e == 0 else b[p])"},
    ]
    values = {"w": [1.0, 2.0], "d": [3.0, 4.0, 5.0]}
    inputs = [declare("w", values["w"], differentiable=False), declare("d", values["d"], shape=[3])]
    np.testing.assert_array_equal(gradient(stages, values, inputs=inputs)["d"], [13, 13, 20])


def test_nested_functions_that_use_an_argument_in_some_branches():
    step = {"name": "f", "args": ["v", "u"], "expr": "2 * v if u > 0 else (-v if u > -1 else 0.5)"}
    actual = gradient("f(" * 20 + "log(x + 2)" + ", x)" * 20, {"x": [2.0, -0.5, -9.0]}, functions=[step])["x"]
    np.testing.assert_allclose(actual, [2**20 / 4, 1 / 1.5, 0])


@pytest.mark.parametrize("k", [-3, 0, 1, 77, 127, 128])
def test_a_power_whose_exponent_is_a_loops_variable(k):
    x = np.array([-1.1, 0.9])
    actual = gradient("sum(x ** j for j in range(k, k + 1))", {"x": x, "k": k})["x"]
    np.testing.assert_allclose(actual, k * x ** (k - 1.0), rtol=1e-13)


def test_a_failure_of_the_compiler_is_an_internal_error_that_names_the_pass(monkeypatch):
    monkeypatch.setattr(merge, "merged", lambda *_: [][0])
    with pytest.raises(Error, match=r"in the pass merge_nests \(IndexError.*please report") as caught:
        gradient("x * 1.2345", {"x": [1.0]})
    assert caught.value.code == "internal"
