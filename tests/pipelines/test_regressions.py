"""Small pipelines that the differential tests once found wrong, with values worked out another way."""

import numpy as np
from language.harness import declare, pipeline
from pipelines.properties import compiled
from pipelines.strategies import Case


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
