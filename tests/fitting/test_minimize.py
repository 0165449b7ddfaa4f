"""minimize on compiled pipelines."""

import numpy as np
import pytest

import gradpipe
from gradpipe.fitting import Minibatch
from gradpipe.fitting.minibatches import Minibatches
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
    assert "The input y[0] is already NaN" in job.error.detail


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
        ({"minibatch": {"inputs": ["x"], "size": 2}}, "/minibatch"),
        ({"method": "adam", "minibatch": {"inputs": ["x"], "size": 0}}, "/minibatch/size"),
        ({"method": "adam", "minibatch": {"inputs": ["x", "w"], "size": 2}}, "/minibatch/inputs/1"),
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


def test_standard_errors_and_outputs_come_in_their_own_shapes(residuals):
    job = residuals.minimize(START, method="least_squares")
    deviations = np.sqrt(np.diag(np.linalg.inv(DESIGN.T @ DESIGN)) * SQUARES / 47)
    assert job.standard_errors == {
        "w": pytest.approx(deviations[:2], rel=1e-3),
        "b": pytest.approx(deviations[2], 1e-3),
    }
    assert job.outputs["r"] == pytest.approx(DESIGN @ BEST - Y, abs=1e-4)


def test_the_covariance_of_a_log_likelihood_is_the_inverse_of_its_hessian(loss):
    assert loss.minimize(START).standard_errors == {}
    assert loss.minimize(START, covariance=True).covariance == pytest.approx(np.linalg.inv(DESIGN.T @ DESIGN), abs=1e-6)
    twins = loss.minimize(START | {"x": X[:, [0, 0]]}, covariance=True)
    assert np.isinf(twins.standard_errors["w"]).all()
    assert "covariance is infinite" in twins.warnings[0]


@pytest.mark.parametrize("method", ["lbfgs", "least_squares"])
def test_a_batch_fits_as_its_items_would_together(method, loss, residuals):
    model, request = residuals if method == "least_squares" else loss, {"method": method, "covariance": True}
    job = model.minimize(START | {"x": X.reshape(5, 10, 2), "y": Y.reshape(5, 10)}, batch=["x", "y"], **request)
    assert (job.stop_reason, job.solution["w"]) == ("converged", pytest.approx(BEST[:2], abs=1e-4))
    assert job.covariance == pytest.approx(model.minimize(START, **request).covariance, abs=1e-6)


def test_minibatches_train_and_their_seed_decides_how(loss):
    def train(seed):
        minibatch = {"inputs": ["x", "y"], "size": 16, "seed": seed}
        return loss.minimize(START, method="adam", learning_rate=0.02, max_steps=600, minibatch=minibatch)

    job = train(1)
    assert (job.status, job.stop_reason, job.warnings) == ("succeeded", "max_steps", [])
    assert job.loss == job.outputs["loss"] == pytest.approx(SQUARES / 2, rel=0.05)
    assert train(1).history == job.history != train(2).history


def test_an_epoch_takes_each_row_once_in_an_order_of_its_own():
    rows = Minibatches(Minibatch(inputs=["n"], size=4), {"n": np.arange(10)}, [])
    first, second = (np.concatenate([rows.for_step(step)["n"] for step in steps]) for steps in ([0, 1, 2], [3, 4, 5]))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first.tolist() != second.tolist()
