"""An element-wise loop first guesses its number of steps from a sample. No result may show that."""

import numpy as np
import pytest
from programs import compiled

from gradpipe import Error

SIZE, CAP = 5000, 12
CONDITIONS = {
    "any(s > 1)": lambda s: (s > 1).any(),
    "not all(s <= 1)": lambda s: not (s <= 1).all(),
    "max(s) > 1": lambda s: s.max(initial=-np.inf) > 1,
    "not max(s) <= 1": lambda s: not s.max(initial=-np.inf) <= 1,
    "min(-s) < -1": lambda s: (-s).min(initial=np.inf) < -1,
    "any(s > 1 and s < 2 or s > 4 and s < 8 or s > 16)": lambda s: (
        ((s > 1) & (s < 2)) | ((s > 4) & (s < 8)) | (s > 16)
    ).any(),
}


def halving(condition):
    state = [{"name": "s", "init": "x", "next": "s / 2"}]
    return {"kind": "loop", "steps": CAP, "count": "took", "state": state, "while": condition}


def with_last(*values):
    """The sample is taken from the front."""
    return np.array([*[1.5] * SIZE, *values], np.float32)


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize(
    "x",
    [with_last(), with_last(100), with_last(3, 6, 12, 24, 48), with_last(1e9), with_last(np.nan), with_last()[:0]],
    ids=["even", "outlier", "relay", "cap", "nan", "empty"],
)
def test_the_steps_are_those_of_the_plain_loop(condition, x):
    program = compiled({"x": ["N"]}, [halving(condition)], ["s", "took"])
    took = next((k + 1 for k in range(CAP) if not CONDITIONS[condition](x / 2**k)), None)
    for _ in range(2):  # after a wrong guess, the second call counts exactly from the start
        for result in program.forward({"x": x}), program.gradient({"x": x}, {"s": np.ones_like(x)}):
            assert result.outputs["took"] == (took or CAP)
            np.testing.assert_array_equal(result.outputs["s"], x / 2 ** (took or CAP))
            assert sum("reached its cap" in warning for warning in result.warnings) == (took is None)
            assert not any("guess" in warning for warning in result.warnings)
        np.testing.assert_array_equal(result.gradients["x"], np.full_like(x, 0.5 ** (took or CAP)))
    assert program.variants <= 2 or np.isnan(x).any()  # a wrong guess needs no other code


@pytest.mark.parametrize("condition", CONDITIONS)
def test_such_a_loop_is_guessed(condition):
    kernels = compiled({"x": ["N"]}, [halving(condition)], ["s", "took"]).explain().kernels
    assert any("steps_found" in kernel.code for kernel in kernels)


@pytest.mark.parametrize("step", ["s + 1", "s + table[k]"])
def test_a_nan_ends_a_loop_on_a_maximum_before_other_elements_fail_or_reach_the_cap(step):
    state = [{"name": "s", "init": "x", "next": step}]
    loop = {"kind": "loop", "counter": "k", "steps": 10**15, "count": "took", "state": state, "while": "max(s) > 1"}
    program = compiled({"x": ["N"], "table": ["M"]}, [loop], ["took"])
    assert program.forward({"x": with_last(np.nan), "table": [1]}).outputs["took"] == 1


def test_a_maximum_may_take_more_steps_than_the_search_for_them_looks_ahead():
    state = [{"name": "s", "init": "x", "next": "s - 1"}]
    loop = {"kind": "loop", "steps": 10**6, "count": "took", "state": state, "while": "max(s) > 1"}
    program = compiled({"x": ["N"]}, [loop], ["took"])
    for start in 300, 3000, 200_000:
        assert program.forward({"x": [2, start]}).outputs["took"] == start


def test_a_fault_that_only_a_wrong_guess_causes_is_not_reported():
    lookup = {"name": "y", "index": ["i"], "shape": ["N"], "expr": "table[int32(s[i])]"}
    program = compiled({"x": ["N"], "table": [2]}, [halving("any(s > 1)"), lookup])
    assert (program.forward({"x": with_last(100), "table": [7, 8]}).outputs["y"] == 7).all()
    with pytest.raises(Error) as caught:
        program.forward({"x": with_last(1e9), "table": [7, 8]})
    assert caught.value.code == "out_of_bounds"


def test_a_loop_may_stop_on_the_count_of_an_inner_one():
    inner = halving("any(s > 1)") | {"count": "halvings", "state": [{"name": "s", "init": "u", "next": "s / 2"}]}
    state = [{"name": "u", "init": "x", "next": "u / 4"}]
    outer = {"kind": "loop", "steps": 9, "state": state, "stages": [inner], "while": "halvings > 1"}
    np.testing.assert_array_equal(compiled({"x": ["N"]}, [outer], ["u"]).forward({"x": [16]}).outputs["u"], [0.25])
