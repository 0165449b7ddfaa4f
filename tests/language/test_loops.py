import numpy as np
import pytest
from language.harness import assert_same, failure, lowered, pipeline, results, run

X = np.array([3.0, 0.5, 40.0])


def loop(steps, fields=None, **states):
    """Each state is its `init` and its `next`."""
    state = [{"name": name, "init": init, "next": following} for name, (init, following) in states.items()]
    return {"kind": "loop", "steps": steps, "state": state} | (fields or {})


def gathering(of, *modes):
    return {"results": [{"name": mode, "of": of, "mode": mode} for mode in modes]}


def test_all_the_state_is_assigned_at_once():
    assert_same(run(loop(10, y=("int64(0)", "b"), b=("int64(1)", "y + b"))), 55)


def test_every_mode():
    modes = ["last", "sum", "prod", "stack"]
    outputs = run(loop(3, gathering("v", *modes), v=("x", "2 * v")), {"x": X}, outputs=["v", *modes])
    for actual, expected in zip(outputs, [8 * X, 4 * X, 7 * X, 8 * X**3, [X, 2 * X, 4 * X]], strict=True):
        assert_same(actual, expected)


def test_integer_results_are_summed_in_int64():
    modes = ["last", "sum", "prod"]
    outputs = run(loop(2, gathering("uint8(200)", *modes)), outputs=modes)
    for actual, expected in zip(outputs, [np.uint8(200), 400, 40000], strict=True):
        assert_same(actual, expected)


def test_no_steps():
    stage = loop("n", gathering("v", "sum", "prod", "stack") | {"while": "True", "count": "c"}, v=("x", "2 * v"))
    outputs = run(stage, {"x": X, "n": 0}, outputs=["v", "sum", "prod", "stack", "c"])
    for actual, expected in zip(outputs, [X, 0 * X, X / X, np.zeros((0, 3)), 0], strict=True):
        assert_same(actual, expected)
    error = failure(loop("n", gathering("1", "last")), {"n": 0}, outputs=["last"])
    assert (error.code, error.pointer) == ("out_of_bounds", "/stages/0/results/0")


def test_while_is_tested_after_a_step_and_its_count_is_a_size():
    stages = [
        loop(2**62, gathering("v", "stack") | {"while": "v < 10", "count": "K"}, v=("x", "2 * v")),
        {"name": "y", "index": ["i"], "shape": ["K - 1"], "expr": "stack[i + 1] - stack[i]"},
    ]
    assert_same(run(stages, {"x": 1.5}), [1.5, 3.0, 6.0])
    assert run(stages, {"x": 99.0}).shape == (0,)
    assert lowered(pipeline(stages, {"x": 1.5})).outputs[0].spec.shape == ["K - 1"]


@pytest.mark.parametrize(("steps", "warns"), [(0, False), (2, True), (3, False), (4, False)])
def test_a_loop_that_is_cut_short_warns(steps, warns):
    _, warnings = results(pipeline(loop(steps, {"while": "y < 2"}, y=("0", "y + 1"))), {})
    assert ["/stages/0" in text and "steps" in text for text in warnings] == [True] * warns


def test_a_state_keeps_its_type_and_shape():
    assert_same(run(loop(1, y=("-1 + 2", "y / 2"))), np.float32(0.5))
    assert_same(run(loop(1, y=("p", "y + 200")), {"p": np.uint8(100)}), np.uint8(44))
    assert_same(run(loop(1, y=("float32(x)", "x[0]")), {"x": X}), np.float32([3, 3, 3]))


def test_a_states_boundary_holds_inside_the_loop_and_after_it():
    state = {"name": "u", "init": "x", "next": "moved", "boundary": "wrap"}
    moved = {"name": "moved", "index": ["i"], "shape": ["X0"], "expr": "u[i - 1]"}
    stages = [{"kind": "loop", "steps": 2, "state": [state], "stages": [moved]}, {"name": "y", "expr": "u[-1]"}]
    assert run(stages, {"x": X}) == np.roll(X, 2)[-1]


def test_inner_steps_may_use_the_counter_and_an_inner_count():
    first = loop("k + 1", {"count": "n", "while": "a < 1"}, a=("0", "a + 1"))
    second = loop("n + k", b=("0", "b + 1"))
    outer = loop(4, {"counter": "k", "stages": [first, second]} | gathering("b", "stack"))
    assert_same(run(outer, outputs=["stack"]), np.float32([1, 3, 4, 5]))


def test_an_inner_counted_loop_can_stack():
    inner = loop("X0", {"counter": "j", "results": [{"name": "row", "of": "x[j] * k", "mode": "stack"}]})
    outer = loop(2, {"counter": "k", "stages": [inner]} | gathering("row", "stack"))
    assert_same(run(outer, {"x": X}, outputs=["stack"]), [0 * X, X])


def test_a_reduction_of_the_state_is_taken_in_each_step():
    assert_same(run(loop(2, y=("x", "y - max(y) + sum(x)")), {"x": X}), X + 3.5)


def test_each_element_stops_by_itself():
    each = {"index": ["i"], "shape": ["X0"], "count": "n", "while": "sum(v) > 1"} | gathering("v", "sum")
    v, total, n = run(loop(50, each, v=("x[i] * w", "v / 2")), {"x": X, "w": [0.25, 0.75]}, outputs=["v", "sum", "n"])
    assert_same(n, [3, 1, 7])
    assert_same(v, np.outer(X / 2**n, [0.25, 0.75]))
    assert_same(total, 2 * (np.outer(X, [0.25, 0.75]) - v))


def test_each_element_can_stack_a_fixed_number_of_steps():
    each = {"index": ["i", "j"], "shape": [2, "X0"], "counter": "k"} | gathering("x[j] * i + k", "stack")
    expected = np.outer([0, 1], X)[:, :, None] + np.arange(4)
    assert_same(run(loop(4, each), {"x": X}, outputs=["stack"]), expected)
