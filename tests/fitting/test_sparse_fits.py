"""Least squares on sparse Jacobians, against the dense method and dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from programs import compiled
from scipy.sparse import csr_array, diags_array, eye_array, random_array, vstack

from gradpipe.fitting import Box, Options, Residuals, State, solve, solvers
from gradpipe.fitting.constraints import Constraints
from gradpipe.fitting.sparse.cholesky import Factor, Layout
from gradpipe.fitting.sparse.normal import Solver

RANDOM, SIZE = np.random.default_rng(0), 40
STEPS = diags_array([-1.0, 1], offsets=(0, 1), shape=(SIZE - 1, SIZE))
WEIGHTS = vstack([STEPS, eye_array(SIZE), random_array((50, SIZE), density=0.05, rng=0)], "csr")
SEEN = RANDOM.normal(size=WEIGHTS.shape[0])


@pytest.mark.parametrize(("size", "density"), [(1, 1), (30, 0), (200, 0.005), (201, 0.01), (50, 0.5)])
def test_the_factor_solves_and_inverts(size, density):
    jacobian = random_array((2 * size, size), density=density, format="csr", rng=0)
    units, added, right = RANDOM.uniform(0.5, 2, (3, size))
    scaled = jacobian.toarray() * units
    inverse = np.linalg.inv(scaled.T @ scaled + np.diag(added))
    factor = Factor.of(Layout(jacobian, 10**6), jacobian, units, added)
    assert factor.solve(right) == pytest.approx(inverse @ right)
    assert factor.into_inverse_diagonal() == pytest.approx(np.diag(inverse))


def fit(weights=WEIGHTS, memory=None, lower=-np.inf, upper=np.inf, constraints=None):
    """Dense, unless it is given memory for a sparse solver."""
    residuals = Residuals(
        lambda x: np.sinh(weights @ x) - SEEN[: weights.shape[0]],
        lambda x: np.cosh(weights @ x)[:, None] * weights.toarray(),
    )
    if memory is not None:
        dense = residuals.jacobian
        residuals = replace(residuals, jacobian=lambda x: csr_array(dense(x)), sparse=Solver(memory))
    box = Box(*(np.broadcast_to(np.array(side, float), SIZE) for side in (lower, upper)))
    return solve(residuals, State(np.ones(SIZE)), box, Options(method="least_squares"), constraints=constraints)


HELD = np.arange(SIZE) % 7 == 0
TOTAL = Constraints(Residuals(lambda x: x.sum(keepdims=True), lambda x: np.ones((1, SIZE))), Box(*np.ones((2, 1))))


@pytest.mark.parametrize(
    "problem",
    [
        {},
        {"lower": 0},
        {"lower": np.where(HELD, 0.5, -np.inf), "upper": np.where(HELD, 0.5, np.inf)},
        {"constraints": TOTAL},
        {"weights": vstack([STEPS, STEPS], "csr"), "constraints": TOTAL},  # only that fixes the level
    ],
    ids=["free", "bounded", "held", "constrained", "anchored"],
)
def test_it_agrees_with_the_dense_method(problem, monkeypatch):
    dense, whole = fit(**problem), fit(memory=2**30, **problem)
    monkeypatch.setattr(solvers, "MOST_COVARIED", SIZE - 1)
    diagonal = fit(memory=2**30, **problem)
    for sparse in whole, diagonal:
        assert (sparse.stop_reason, sparse.warnings) == ("converged", [])
        assert sparse.state.point == pytest.approx(dense.state.point, abs=1e-6)
        assert sparse.standard_errors == pytest.approx(dense.standard_errors, rel=1e-5)
    assert whole.covariance == pytest.approx(dense.covariance, abs=1e-6)
    assert diagonal.covariance is None


def test_errors_are_infinite_if_the_level_is_open():
    outcome = fit(vstack([STEPS, STEPS], "csr"), 2**30)
    assert outcome.stop_reason == "converged"
    assert np.isinf(outcome.standard_errors).all()
    assert "don't determine" in outcome.warnings[0]


def test_without_memory_for_a_factor_it_fits_but_has_no_errors():
    outcome = fit(memory=0)
    assert outcome.state.point == pytest.approx(fit().state.point, abs=1e-6)
    assert (outcome.stop_reason, outcome.standard_errors) == ("converged", None)
    assert "no standard errors" in outcome.warnings[0]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_pipeline_whose_dense_jacobian_would_not_fit(dtype):
    """Each unknown is seen four times, so its estimate is their mean."""
    count, inputs = 5000, {"x": ["N"], "y": {"shape": [4, "N"], "differentiable": False}}
    y = RANDOM.normal(size=(4, count * np.dtype(dtype).itemsize // 8)).view(dtype)
    program = compiled(inputs, {"r": "x - y"}, dtype=dtype, settings={"max_memory_bytes": 2**26})
    job = program.minimize({"x": np.zeros(count), "y": y}, method="least_squares", progress=False)
    assert (job.stop_reason, job.covariance) == ("converged", None)
    assert job.solution["x"] == pytest.approx(y.mean(axis=0), abs=1e-7)
    error = np.sqrt(y.view(float).var(axis=0, ddof=1).mean() / 4)
    assert job.standard_errors["x"].view(float) == pytest.approx(error)
