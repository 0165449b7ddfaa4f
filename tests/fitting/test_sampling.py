"""sample, against densities whose moments are known."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from programs import compiled
from scipy import signal

import gradpipe
from gradpipe.fitting import SampleOptions
from gradpipe.sampling import Posterior, Progress
from gradpipe.sampling.diagnostics import summarise

DATA = {"shape": ["J"], "differentiable": False}
SCHOOLS = {
    "y": [28, 8, -3, 7, -1, 1, 18, 12],
    "sigma": [15, 10, 16, 11, 9, 11, 10, 18],
    "mu": 0,
    "tau": 1,
    "z": [0] * 8,
}
POSITIVE = {"tau": {"lower": 0}}


def schools(theta, prior):
    priors = "-(mu / 5)**2 / 2 - log1p((tau / 5)**2)"
    stages = {"theta": theta, "lp": f"{priors} + sum({prior}) - sum(((y - theta) / sigma)**2) / 2"}
    return compiled({"mu": [], "tau": [], "z": ["J"], "y": DATA, "sigma": DATA}, stages, ["lp", "theta"], "float64")


@pytest.fixture(scope="module")
def non_centred():
    return schools("mu + tau * z", "-z * z / 2")


def assert_means(summary, expected):
    error = summary["sd"] / np.sqrt(summary["ess_bulk"])
    np.testing.assert_array_less(np.abs(summary["mean"] - expected), 4 * error + 1e-12)


def test_eight_schools_has_its_exact_posterior(non_centred):
    job = non_centred.sample(SCHOOLS, bounds=POSITIVE, target_accept=0.95, progress=False)

    # With the schools' effects integrated out, two dimensions are left for a grid.
    mu, tau = np.meshgrid(np.linspace(-20, 30, 400), np.linspace(0.02, 79.98, 2000))
    y, noise = np.array(SCHOOLS["y"]), np.array(SCHOOLS["sigma"]) ** 2
    variance = noise + tau[..., None] ** 2
    likelihood = np.prod(np.exp(-((y - mu[..., None]) ** 2) / variance / 2) / np.sqrt(variance), axis=-1)
    weights = likelihood * np.exp(-(mu**2) / 50) / (25 + tau**2)
    theta = (y * tau[..., None] ** 2 + mu[..., None] * noise) / variance
    for name, values in {"mu": mu, "tau": tau, "theta": theta}.items():
        assert_means(job.summary[name], np.tensordot(weights / weights.sum(), values, 2))
    assert (job.status, job.step, job.draws["theta"].shape) == ("succeeded", 8000, (4, 1000, 8))
    assert job.summary["theta"]["r_hat"].max() < 1.01


def test_the_centred_form_warns_of_divergences():
    job = schools("z", "-((z - mu) / tau)**2 / 2 - log(tau)").sample(SCHOOLS, bounds=POSITIVE, progress=False)
    assert job.divergences > 0
    assert f"{job.divergences} divergences" in job.warnings[0]


def test_each_kind_of_bound_brings_its_jacobian_in_float32_too():
    model = compiled({"x": [5]}, {"lp": "-x[0] + x[1] / 2 + log(x[2] - 2) - ((x[4] - x[3]) * 1e6)**2 / 2"})
    bounds = {"x": {"lower": [1, -np.inf, 2, 0, -np.inf], "upper": [np.inf, 3, 5, 0, np.inf]}}
    job = model.sample({"x": [1, 0, 3, 9, 0]}, bounds=bounds, progress=False)
    assert (job.draws["x"].dtype, job.draws["x"][..., 3].any()) == (np.float32, False)
    assert_means({name: np.delete(values, 3) for name, values in job.summary["x"].items()}, [2, 1, 4, 0])
    assert job.summary["x"]["sd"] == pytest.approx([1, 2, 0.5**0.5, 0, 1e-6], rel=0.15)


def test_the_seed_decides_the_draws_even_across_an_interruption(non_centred):
    options, posterior = SampleOptions(chains=5, seed=7), Posterior(non_centred, SCHOOLS, None, POSITIVE)
    seen = []
    cancelled = posterior.sample("", options, Progress(), lambda now: seen.append(now) or bool(now.chains))
    assert (cancelled.status, cancelled.draws) == ("cancelled", {})

    resumed = posterior.sample("", options, Progress.from_arrays(seen[-1].to_arrays()), lambda now: None)

    same, other = (non_centred.sample(SCHOOLS, None, POSITIVE, 5, seed=seed, progress=False) for seed in (7, 8))
    assert np.array_equal(resumed.draws["tau"], same.draws["tau"])
    assert not np.isin(other.draws["tau"], same.draws["tau"]).any()


def test_unknowns_of_any_size_start_and_one_that_nothing_confines_is_named():
    model = compiled(
        {"x": ["J"], "weight": DATA}, {"lp": "-sum(weight * (x - 1e9 * (weight < 2))**2)"}, dtype="float64"
    )
    job = model.sample({"x": [1e9, 0], "weight": [0.5, 0.5e20]}, chains=1, progress=False)
    assert job.summary["x"]["sd"] == pytest.approx([1, 1e-10], rel=0.2, abs=0)
    with pytest.raises(gradpipe.Error, match=r"doesn't depend on x\[1\]"):
        model.sample({"x": [1e9, 0], "weight": [1, 0]}, progress=False)


def test_a_start_without_density_fails_and_a_fault_on_the_way_is_raised():
    model = compiled({"x": [], "table": DATA}, {"lp": "log(x) - x + table[int64(floor(abs(x)))]"})
    assert model.sample({"x": -1, "table": [0, 0]}, progress=False).stop_reason == "not_finite_at_start"
    assert "input table[0]" in model.sample({"x": 0.5, "table": [np.nan, 0]}, progress=False).error.detail
    with pytest.raises(gradpipe.Error) as caught:
        model.sample({"x": 0.5, "table": [0, 0]}, bounds={"x": {"lower": 0}}, progress=False)
    assert caught.value.code == "out_of_bounds"


@pytest.mark.parametrize(
    ("request_", "code", "pointer"),
    [
        ({"chains": 0}, "invalid_request", "/chains"),
        ({"target_accept": 1}, "invalid_request", "/target_accept"),
        ({"bounds": {"y": {"lower": 0}}}, "invalid_request", "/bounds/y"),
        ({"draws": 10**11}, "too_large", None),
    ],
)
def test_a_bad_request_names_its_field(non_centred, request_, code, pointer):
    with pytest.raises(gradpipe.Error) as caught:
        non_centred.sample(SCHOOLS, **request_)
    assert (caught.value.code, caught.value.pointer) == (code, pointer)


def test_diagnostics_are_arvizs():
    noise = np.random.default_rng(0).standard_t(3, (3, 4, 501))
    draws = np.stack([signal.lfilter([1], [1, -keep], x) for keep, x in zip((0, 0.9, -0.4), noise, strict=True)], -1)
    summary = summarise(draws)
    assert summary["r_hat"] == pytest.approx(array_stats.rhat(draws, 0, 1))
    assert summary["ess_bulk"] == pytest.approx(array_stats.ess(draws, 0, 1, method="bulk"))
    assert summary["ess_tail"] == pytest.approx(array_stats.ess(draws, 0, 1, method="tail", prob=(0.05, 0.95)))
