"""The solvers on objectives written in NumPy, as a caller with its own jobs drives them."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize

from gradpipe import wire
from gradpipe.fitting import Box, Loss, Options, Residuals, State, solve
from gradpipe.fitting.state import LONGEST_HISTORY

METHODS = "lbfgs", "least_squares", "adam"


def rosenbrock(unit=1.0):
    return Residuals(
        lambda x: unit * np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]),
        lambda x: unit * np.array([[-20 * x[0], 10], [-1, 0]]),
    )


def run(objective, start, lower=-np.inf, upper=np.inf, on_step=lambda state: None, **options):
    state = start if isinstance(start, State) else State(np.array(start, float))
    box = Box(*(np.broadcast_to(np.array(side, float), state.point.shape) for side in (lower, upper)))
    return solve(objective, state, box, Options(**options), on_step)


@pytest.mark.parametrize("method", METHODS)
def test_reaches_the_minimum_and_reports_each_step(method):
    seen = []
    outcome = run(rosenbrock(), [-1.2, 1], on_step=seen.append, method=method, learning_rate=0.01)
    assert outcome.stop_reason == "converged"
    assert outcome.state.point == pytest.approx([1, 1], rel=1e-8)
    assert [state.step for state in seen] == list(range(1, outcome.state.step + 1))
    assert outcome.state.history.tolist() == [pytest.approx(12.1), *(state.loss for state in seen)]


@pytest.mark.parametrize("method", ["lbfgs", "least_squares"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_units_of_the_loss_do_not_matter(method, unit):
    outcome = run(rosenbrock(unit), [-1.2, 1], method=method)
    assert (outcome.stop_reason, outcome.state.point) == ("converged", pytest.approx([1, 1], rel=1e-8))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("lower", [-2, 0.5], ids=["active", "equal"])
def test_stays_within_bounds(method, lower):
    seen = []
    outcome = run(rosenbrock(), [3, 1], [lower, -np.inf], [0.5, np.inf], seen.append, method=method, learning_rate=0.05)
    assert (outcome.stop_reason, outcome.state.point) == ("converged", pytest.approx([0.5, 0.25], rel=1e-6))
    assert all(lower <= state.point[0] <= 0.5 for state in seen)


@pytest.mark.parametrize("method", METHODS)
def test_max_steps_is_not_convergence(method):
    outcome = run(rosenbrock(), [-1.2, 1], method=method, max_steps=3)
    assert (outcome.stop_reason, outcome.state.step) == ("max_steps", 3)
    assert "not converged" in outcome.warnings[0]


def test_a_loose_tolerance_stops_sooner():
    valley = Loss(lambda x: (1 + np.sum(x**4), 4 * x**3))
    loose, tight = run(valley, [3, -2], tolerance=1e-3), run(valley, [3, -2])
    assert loose.stop_reason == tight.stop_reason == "converged"
    assert loose.state.step < tight.state.step / 2
    assert 1 + 1e-9 < loose.state.loss < 1.01


@pytest.mark.parametrize("method", METHODS)
def test_a_cancelled_fit_resumes_from_its_stored_state(method):
    options = {"method": method, "learning_rate": 0.05, "max_steps": 200}
    cancelled = run(rosenbrock(), [-1.2, 1], on_step=lambda state: state.step == 5, **options)
    assert (cancelled.stop_reason, cancelled.state.step) == ("cancelled", 5)

    stored = b"".join(wire.encode(cancelled.state.to_arrays()))
    resumed = run(rosenbrock(), State.from_arrays(wire.decode(stored).tensors), **options)
    unbroken = run(rosenbrock(), [-1.2, 1], **options)
    assert resumed.stop_reason == unbroken.stop_reason
    assert len(resumed.state.history) == resumed.state.step + 1
    assert resumed.state.history[:6].tolist() == unbroken.state.history[:6].tolist()
    assert resumed.state.point == pytest.approx(unbroken.state.point, rel=0 if method == "adam" else 1e-8, abs=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [-1, 0], ids=["loss", "derivative"])
def test_a_start_that_is_not_finite(method, start):
    root = Residuals(lambda x: np.sqrt(x) - 2, lambda x: np.diag(0.5 / np.sqrt(x)))
    outcome = run(root, [start], method=method)
    assert (outcome.stop_reason, outcome.state.step) == ("not_finite_at_start", 0)


@pytest.mark.parametrize("method", ["lbfgs", "least_squares"])
def test_backs_off_from_a_step_into_nan(method):
    logarithm = Residuals(lambda x: np.log(x / 1e-4), lambda x: np.diag(1 / x))
    outcome = run(logarithm, [0.3], method=method)
    assert (outcome.stop_reason, outcome.state.point) == ("converged", pytest.approx([1e-4]))


def test_adam_keeps_its_last_finite_point_when_it_diverges():
    outcome = run(Loss(lambda x: (np.log(x[0]), 1 / x)), [1], method="adam", learning_rate=0.3)
    assert outcome.stop_reason == "diverged"
    assert outcome.state.loss == np.log(outcome.state.point[0]) < 0


@pytest.mark.parametrize("method", ["lbfgs", "least_squares"])
def test_a_wrong_derivative_stalls(method):
    uphill = Residuals(lambda x: x - 3, lambda x: -np.eye(2))
    assert run(uphill, [1, 2], method=method).stop_reason == "stalled"


def test_a_loss_without_a_minimum_does_not_converge():
    assert run(Loss(lambda x: (x[0], np.ones(1))), [1], max_steps=50).stop_reason in ("stalled", "max_steps")


def test_a_tiny_learning_rate_is_not_convergence():
    assert run(rosenbrock(), [-1.2, 1], method="adam", learning_rate=1e-20, max_steps=5).stop_reason == "max_steps"


@pytest.mark.parametrize("method", METHODS)
def test_a_start_at_the_minimum(method):
    outcome = run(rosenbrock(), [1, 1], method=method)
    assert (outcome.stop_reason, outcome.state.step, outcome.state.history.tolist()) == ("converged", 0, [0])


def test_covariance_is_scipys():
    t = np.linspace(0, 4, 30)
    y = 2 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.05, t.size)
    decay = Residuals(
        lambda p: p[0] * np.exp(-p[1] * t) - y, lambda p: np.exp(-p[1] * t)[:, None] * np.c_[t**0, -p[0] * t]
    )
    _, expected = scipy.optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y)
    assert run(decay, [1, 1], method="least_squares").covariance == pytest.approx(expected, rel=1e-4)

    _, [[variance]] = scipy.optimize.curve_fit(lambda t, a: a * np.exp(-t), t, y)
    held = run(decay, [1, 1], [-np.inf, 1], [np.inf, 1], method="least_squares")
    assert held.covariance == pytest.approx(np.diag([variance, 0]), rel=1e-4)


@pytest.mark.parametrize("matrix", [[[1, 2], [2, 4], [3, 6]], [[1, 0], [2, 0], [3, 0]], [[1, 0], [0, 1]]])
def test_undetermined_unknowns_have_infinite_covariance(matrix):
    matrix = np.array(matrix, float)
    outcome = run(Residuals(lambda x: matrix @ x - 1, lambda x: matrix), [3, 3], method="least_squares")
    assert outcome.stop_reason == "converged"
    assert np.isinf(outcome.covariance).all()
    assert "covariance is infinite" in outcome.warnings[0]


def test_a_long_history_is_thinned():
    state = State(np.zeros(1), loss=0, history=np.zeros(1))
    for step in range(1, 2 * LONGEST_HISTORY + 10):
        state = state.advanced(state.point, step)
    assert state.history_stride == 4
    assert state.history.tolist() == list(range(0, state.step + 1, 4))


def test_the_result_types_import_without_numba():
    program = "import sys, gradpipe.checking, gradpipe.fitting; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
