import numpy as np
from programs import compiled


def test_a_nan_is_traced_to_its_stage_and_element():
    program = compiled({"x": ["N"]}, {"shifted": "x - 1", "root": "sqrt(shifted)", "y": "sum(root)"})
    assert program.forward({"x": [2, 5, 0, -1]}).warnings == [
        "outputs/y is NaN. The first NaN arises in stage root at i = 2."
    ]
    assert program.forward({"x": [2, 5]}).warnings == []


def test_an_infinite_gradient_is_traced_through_the_backward_pass():
    program = compiled({"x": ["N"]}, {"root": "sqrt(x)", "y": "sum(root)"})
    assert program.gradient({"x": [4, 0]}).warnings == [
        "gradients/x[1] is infinite. The first infinity arises in the derivative between root and x at i = 1."
    ]


def test_a_nan_among_the_inputs_is_named():
    (warning,) = compiled({"x": ["N"]}, {"y": "2 * x"}).forward({"x": [1, np.nan]}).warnings
    assert warning.endswith("The input x[1] is already NaN.")


def test_care_for_zero_times_infinity_changes_no_other_bit():
    program = compiled({"x": ["N"]}, {"y": "sum(sqrt(x * x) * sin(x))"})
    x = np.random.default_rng(0).normal(size=1000)
    before = program.gradient({"x": x}).gradients["x"]

    singular = program.gradient({"x": [0.0]})

    assert (singular.gradients["x"].tolist(), singular.warnings) == ([0], [])
    assert program.gradient({"x": x}).gradients["x"].tobytes() == before.tobytes()


def test_a_loop_that_reaches_its_cap_says_so():
    halving = {
        "kind": "loop",
        "steps": 5,
        "state": [{"name": "s", "init": "x", "next": "s / 2"}],
        "while": "any(s > 1)",
    }
    program = compiled({"x": ["N"]}, [halving], ["s"])
    for run in (program.forward, lambda inputs: program.gradient(inputs, {"s": [1, 1]})):
        assert run({"x": [1, 16]}).warnings == []
        (warning,) = run({"x": [1, 17]}).warnings
        assert "/stages/0" in warning


def test_a_second_derivative_that_zero_times_infinity_decided_says_so_each_time():
    program = compiled({"x": ["N"]}, {"y": "sqrt(sum(x * x)) ** 2"})
    for _ in range(2):
        (warning,) = program.hessian({"x": [0, 0]}).warnings
        assert "0 times inf" in warning
        assert program.hvp({"x": [0, 0]}, {"x": [1, 0]}).warnings == [warning]
        assert program.hessian({"x": [3, 4]}).warnings == []
