import numpy as np
import pytest
from language.harness import pipeline

import gradpipe


def compiled(text, values):
    return gradpipe.compile(pipeline(text, values), "cpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lerp_is_exact_at_its_ends_and_between_equals(dtype):
    ends = np.array([1, 1e-8, 3e8, -900.1, 0, np.finfo(dtype).max / 2, np.finfo(dtype).min / 2], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(ends, ends))
    lerp = compiled("lerp(a, b, t)", {"a": a, "b": b, "t": dtype(0)})
    for other, t, expected in [(b, 0, a), (b, 1, b), (a, 0.3, a), (a, 0.7, a), (a, 9, a)]:
        np.testing.assert_array_equal(lerp.forward({"a": a, "b": other, "t": t}).outputs["y"], expected)


@pytest.mark.parametrize("t", [0.0, 0.25, 0.5, 1.0])
def test_lerp_has_its_slopes_everywhere(t):
    values = {"a": 2.0, "b": 2.0 + 4 * t, "t": t}
    assert compiled("lerp(a, b, t)", values).gradient(values).gradients == {"a": 1 - t, "b": t, "t": 4 * t}


@pytest.mark.parametrize("text", ["logsumexp(x)", "logsumexp(x[k] for k in range(3))", "logaddexp(x[0], x[1], x[2])"])
def test_infinite_terms_share_the_gradient_of_logsumexp(text):
    total = compiled(text, {"x": np.ones(3)})
    for x, expected in [([4, np.inf, 1.5], [0, 1, 0]), ([np.inf, -np.inf, np.inf], [0.5, 0, 0.5])]:
        result = total.gradient({"x": x})
        assert result.outputs["y"] == np.inf
        np.testing.assert_array_equal(result.gradients["x"], expected)
