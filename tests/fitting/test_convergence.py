"""`converged` means a minimum, whatever the units and offsets."""

import numpy as np
import pytest
from programs import compiled

from gradpipe.fitting.curvature import MOST_DENSE

DATA = {"shape": ["N"], "differentiable": False}
EITHER = pytest.mark.parametrize("method", ["lbfgs", "least_squares"])


def fit(residuals, start, method, data=None, dtype="float64", **request):
    inputs = {name: ["P"] * np.ndim(value) for name, value in start.items()} | dict.fromkeys(data or (), DATA)
    stages = {"r": residuals} | ({} if method == "least_squares" else {"loss": "sum(r * r) / 2"})
    return compiled(inputs, stages, dtype=dtype).minimize(
        start | (data or {}), method=method, progress=False, **request
    )


def lowered(loss, start, **request):
    model = compiled({"x": ["N"]}, {"loss": loss}, dtype="float64")
    return model.minimize({"x": start}, progress=False, **request)


@EITHER
@pytest.mark.parametrize("offset", [45_000, 1.7e9])
@pytest.mark.parametrize("scale", [1, 1e-19, 1e15])
@pytest.mark.parametrize("start", [0, 1])
def test_a_line_far_from_the_origin(method, offset, scale, start):
    data = {"t": offset + np.arange(4.0), "y": scale * np.array([1, 2.1, 2.9, 4])}
    job = fit("a * t + b - y", {"a": start, "b": start}, method, data)
    assert (job.stop_reason, job.solution["a"] / scale) == ("converged", pytest.approx(0.98, rel=1e-5))


def test_float32_finds_the_end_of_a_narrow_valley():
    job = fit("a * t + b - y", {"a": 0, "b": 0}, "lbfgs", {"t": [45000, 45001, 45002], "y": [1, 2, 3]}, "float32")
    assert (job.stop_reason, job.solution["a"]) == ("converged", pytest.approx(1, rel=0.02))


def test_a_valley_among_many_unknowns():
    size = 2 * MOST_DENSE
    loss = "sum((x[0] * (45000 + k) + x[1] - k)**2 for k in range(3)) + sum(k * (x[k] - 1)**2 for k in range(2, N))"
    job = lowered(loss, np.zeros(size))
    assert (job.stop_reason, job.solution["x"][0]) == ("converged", pytest.approx(1, rel=1e-6))


@EITHER
def test_a_start_that_is_nearly_zero(method):
    job = fit("a * t - 3 * t", {"a": 1e-17}, method, {"t": [1, 2, 3]})
    assert (job.stop_reason, job.solution["a"]) == ("converged", pytest.approx(3))


@EITHER
def test_a_saddle_is_left_and_a_redundant_unknown_does_no_harm(method):
    job = fit("a * b * t - y", {"a": 0, "b": 0}, method, {"t": [1, 2], "y": [2.2, 3.9]})
    assert (job.stop_reason, job.solution["a"] * job.solution["b"]) == ("converged", pytest.approx(2))


def test_least_squares_does_not_drift_along_a_flat_direction():
    job = fit(
        "(a + b) * t + c - y", {"a": 0, "b": 0, "c": 0}, "least_squares", {"t": [0, 1, 2], "y": [1e6, 1e6 + 4, 1e6 + 6]}
    )
    assert (job.stop_reason, job.solution["a"], job.solution["b"]) == ("converged", *[pytest.approx(1.5)] * 2)


def test_error_bars_tell_an_offset_from_a_flat_valley():
    data = {"t": 1.7e9 + np.arange(4.0), "y": [1, 2.1, 2.9, 4]}
    line = fit("a * t + b - y", {"a": 0, "b": 0}, "lbfgs", data, covariance=True)
    assert line.standard_errors["a"] == pytest.approx(5**-0.5, rel=1e-4)
    for start in 1, 2, 3:
        valley = fit("a * b * t - y", {"a": start, "b": 1}, "lbfgs", data | {"t": [1, 2, 3, 4]}, covariance=True)
        assert valley.standard_errors["a"] == np.inf


def test_a_time_in_too_small_a_unit_is_no_minimum():
    t = np.arange(0, 9000.0, 1000)
    job = fit("a * exp(-t / k) - y", {"a": 1, "k": 1}, "lbfgs", {"t": t, "y": 5 * np.exp(-t / 3600)})
    assert (job.stop_reason, job.solution["k"]) == ("converged", pytest.approx(3600))


@pytest.mark.parametrize("start", [0, 0.3])
def test_an_inflection_is_passed(start):
    job = lowered("sum(1 + x**3 + x**4)", [start])
    assert (job.stop_reason, job.solution["x"]) == ("converged", pytest.approx([-0.75]))


@pytest.mark.parametrize("size", [2, 2 * MOST_DENSE])
def test_a_start_on_a_maximum(size):
    job = lowered("(sum(x * x) - 1)**2 + 1", np.zeros(size))
    assert (job.stop_reason, job.loss) == ("converged", pytest.approx(1))


@EITHER
@pytest.mark.parametrize("rate", [60, 900])
def test_a_start_on_a_plateau(method, rate):
    t = np.arange(1.0, 7)
    job = fit("a * (1 - exp(-k * t)) - y", {"a": 1, "k": rate}, method, {"t": t, "y": 5 - 5 * np.exp(-t / 2)})
    assert (job.stop_reason, job.solution["k"]) == ("converged", pytest.approx(0.5))


@pytest.mark.parametrize(
    ("loss", "start", "expected"),
    [
        ("1e12 + sum(cosh(x - 2))", [0, 1], [2, 2]),
        ("sum(x * x - 6 * x + 9)", [0.1], [3]),
        ("sum(x**2) + x[0] * x[1]", [3, 1], [0, 0]),
        ("sum(cosh(x) - 1)", [3, 1], [0, 0]),
        ("sum((x[0] - 1)**4 + (x[0] - x[1])**2)", [3, 1], [1, 1]),
        ("sum(relu(1 - x)**2)", [1], [1]),
    ],
)
def test_minima_that_the_loss_resolves_badly(loss, start, expected):
    job = lowered(loss, start)
    assert (job.stop_reason, job.solution["x"]) == ("converged", pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize(
    ("loss", "start", "cause"),
    [
        ("1 + sum(exp(-x))", [0], "plateau"),
        ("sum(softplus(-x))", [600], "plateau"),
        ("1 + (x[0] - x[1])**2 + 1 / (1 + x[0]**2)", [1, 2], "plateau"),
        ("1 - sum(exp(-(x - 500)**2))", [0], "plateau"),
        ("10 * abs(x[0] - 2 * x[1]) + (x[0] - 4)**2 + (x[1] - 1)**2 + 100", [0, 3], "kink"),
    ],
)
def test_an_end_that_is_no_smooth_minimum_says_why(loss, start, cause):
    job = lowered(loss, start)
    assert job.stop_reason == "stalled"
    assert cause in job.warnings[0]


def stepper(step_size, output):
    """Logistic growth to each time in t, by Heun's method with steps that keep its error estimate near `rtol`."""
    stages = {
        "h": "min(dt, t[n] - now)",
        "slope": "rate * u * (1 - u / most)",
        "guess": "u + h * slope",
        "better": "u + h * (slope + rate * guess * (1 - guess / most)) / 2",
        "error": "abs(better - guess) / (rtol * abs(u)) + 1e-9",
        "later": "now + h if error <= 1 else now",
    }
    state = {"u": ("one", "better if error <= 1 else u"), "now": ("0 * one", "later"), "dt": ("one / 10", step_size)}
    loop = {
        "kind": "loop",
        "index": ["n"],
        "shape": ["N"],
        "steps": 100_000,
        "state": [{"name": name, "init": init, "next": following} for name, (init, following) in state.items()],
        "stages": [{"name": name, "expr": text} for name, text in stages.items()],
        "while": "later < t[n]",
    }
    fixed = {"differentiable": False}
    inputs = {"rate": [], "most": [], "t": DATA, "y": DATA, "rtol": fixed, "one": fixed | {"default": 1}}
    after = [{"name": "r", "expr": "u - y"}, {"name": "loss", "expr": "sum(r * r) / 2"}]
    return compiled(inputs, [loop, *after], [output], dtype="float64")


@EITHER
@pytest.mark.parametrize("wrap", ["", "stop_gradient"])
def test_a_fit_through_an_adaptive_stepper_converges_as_far_as_its_loss_can_tell(method, wrap):
    model = stepper(f"{wrap}(h * clamp(0.9 / sqrt(error), 0.2, 5))", "r" if method == "least_squares" else "loss")
    t = np.linspace(0.5, 8, 25)
    exact = 10 / (1 + 9 * np.exp(-0.8 * t))
    for rtol in 1e-2, 1e-4:
        for seed, noise in enumerate([0, 0.001, 0.05]):
            y = exact + np.random.default_rng(seed).normal(0, noise, t.size)
            job = model.minimize({"rate": 0.5, "most": 6, "t": t, "y": y, "rtol": rtol}, method=method, progress=False)
            assert (job.stop_reason, job.solution["rate"]) == ("converged", pytest.approx(0.8, rel=0.02)), (rtol, seed)
