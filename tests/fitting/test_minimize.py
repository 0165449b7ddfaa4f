"""minimize on compiled pipelines."""

import numpy as np
import pytest

import gradpipe
from gradpipe.settings import EngineSettings

INPUTS = [
    {"name": "w", "shape": ["K"]},
    {"name": "b", "default": 0},
    {"name": "x", "shape": ["N", "K"], "differentiable": False},
    {"name": "y", "shape": ["N"], "differentiable": False},
]
STAGES = [
    {"name": "r", "index": ["n"], "expr": "b + sum(x[n, k] * w[k] for k in range(K)) - y[n]"},
    {"name": "loss", "expr": "sum(r * r) / 2"},
]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 2)).astype(np.float32)
Y = (X @ [2, -1] + 0.5 + RANDOM.normal(0, 0.1, 50)).astype(np.float32)
START = {"w": np.zeros(2, np.float32), "x": X, "y": Y}
DESIGN = np.c_[X, np.ones(50)]
BEST, [SQUARES], _, _ = np.linalg.lstsq(DESIGN, Y)


def regression(output, **settings):
    pipeline = {"inputs": INPUTS, "stages": STAGES, "outputs": [output]}
    return gradpipe.compile(pipeline, settings=EngineSettings(**settings))


@pytest.fixture(scope="module")
def loss():
    return regression("loss")


@pytest.fixture(scope="module")
def residuals():
    return regression("r")


@pytest.mark.parametrize("method", ["lbfgs", "adam", "least_squares"])
def test_float32_regression_converges(method, loss, residuals):
    job = (residuals if method == "least_squares" else loss).minimize(START, method=method, learning_rate=0.05)
    assert (job.status, job.stop_reason, job.error, job.warnings) == ("succeeded", "converged", None, [])
    assert {name: (x.dtype, x.shape) for name, x in job.solution.items()} == {"w": ("f4", (2,)), "b": ("f4", ())}
    assert [*job.solution["w"], job.solution["b"]] == pytest.approx(BEST, abs=1e-3)
    assert job.loss == job.history[job.step] == pytest.approx(SQUARES / 2, rel=1e-4)
    assert not START["w"].any()


def test_covariance_follows_the_order_of_wrt(residuals):
    job = residuals.minimize(START, wrt=["b", "w"], method="least_squares")
    design = DESIGN[:, [2, 0, 1]]
    assert job.covariance == pytest.approx(np.linalg.inv(design.T @ design) * SQUARES / 47, rel=1e-3)


def test_bounds_are_numbers_or_tensors(loss):
    job = loss.minimize(START, bounds={"w": {"upper": [1.1, np.inf]}, "b": {"lower": 0.9, "upper": None}})
    assert (job.stop_reason, job.solution["w"][0], job.solution["b"]) == ("converged", np.float32(1.1), np.float32(0.9))


def test_a_nan_start_fails_with_its_reason(loss):
    job = loss.minimize(START | {"y": np.full(50, np.nan)})
    assert (job.status, job.stop_reason, job.loss, job.step) == ("failed", "not_finite_at_start", None, 0)
    assert job.error.code == "arithmetic_error"


def test_no_data_is_a_minimum_already(residuals):
    job = residuals.minimize({"w": [1, 2], "x": np.empty((0, 2)), "y": []}, method="least_squares")
    assert (job.stop_reason, job.loss, job.solution["w"].tolist()) == ("converged", 0, [1, 2])
    assert np.isinf(job.covariance).all()


def test_progress_goes_to_standard_error_unless_turned_off(loss, capsys):
    loss.minimize(START, progress=False)
    assert capsys.readouterr() == ("", "")
    loss.minimize(START, max_steps=2)
    shown = capsys.readouterr()
    assert not shown.out
    assert all(part in shown.err for part in ("2/2", "loss=", "max_steps"))


@pytest.mark.parametrize(
    ("request_", "pointer"),
    [
        ({"method": "newton"}, "/method"),
        ({"max_steps": 0}, "/max_steps"),
        ({"tolerance": -1}, "/tolerance"),
        ({"learning_rate": np.nan}, "/learning_rate"),
        ({"wrt": ["w", "v"]}, "/wrt/1"),
        ({"bounds": {"x": {"lower": 0}}}, "/bounds/x"),
        ({"bounds": {"w": (0, 1)}}, "/bounds/w"),
        ({"bounds": {"w": {"min": 0}}}, "/bounds/w"),
        ({"bounds": {"w": {"lower": 1, "upper": 0}}}, "/bounds/w"),
        ({"bounds": {"w": {"lower": np.nan}}}, "/bounds/w"),
        ({"bounds": {"w": {"upper": [1, 2, 3]}}}, "/bounds/w/upper"),
    ],
)
def test_a_bad_request_names_its_field(loss, request_, pointer):
    with pytest.raises(gradpipe.Error) as caught:
        loss.minimize(START, **request_)
    assert (caught.value.code, caught.value.pointer) == ("invalid_request", pointer)


def test_only_least_squares_takes_residuals(residuals):
    with pytest.raises(gradpipe.Error, match="use least_squares"):
        residuals.minimize(START)


def test_a_fit_past_the_memory_limit_is_refused():
    wide = {"w": np.zeros(2000), "x": np.zeros((1, 2000)), "y": [0]}
    with pytest.raises(gradpipe.Error, match="GRADPIPE_MAX_MEMORY_BYTES") as caught:
        regression("r", max_memory_bytes=10**7).minimize(wide, method="least_squares")
    assert caught.value.code == "too_large"
