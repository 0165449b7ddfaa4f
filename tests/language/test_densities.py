"""The log densities, against SciPy's."""

from itertools import product

import numpy as np
import pytest
from language.harness import run
from programs import compiled
from scipy import special, stats

REALS, COUNTS = [-3, 0, 1e-3, 0.4, 1, 7.5], [-1, 0, 1, 2.5, 3, 40]
PLACES, SCALES, SHAPES = [-2, 0.3], [0.01, 3], [0.5, 1, 4, 300]
CASES = {
    "normal_lpdf": (stats.norm.logpdf, REALS, PLACES, SCALES),
    "student_t_lpdf": (stats.t.logpdf, REALS, SHAPES, PLACES, SCALES),
    "cauchy_lpdf": (stats.cauchy.logpdf, REALS, PLACES, SCALES),
    "lognormal_lpdf": (lambda y, mu, sigma: stats.lognorm.logpdf(y, sigma, 0, np.exp(mu)), REALS, PLACES, SCALES),
    "exponential_lpdf": (lambda y, beta: stats.expon.logpdf(y, 0, 1 / beta), REALS, SCALES),
    "gamma_lpdf": (lambda y, alpha, beta: stats.gamma.logpdf(y, alpha, 0, 1 / beta), REALS, SHAPES, SCALES),
    "beta_lpdf": (stats.beta.logpdf, REALS, SHAPES, SHAPES),
    "bernoulli_logit_lpmf": (lambda n, alpha: stats.bernoulli.logpmf(n, special.expit(alpha)), COUNTS, PLACES),
    "binomial_logit_lpmf": (lambda n, of, a: stats.binom.logpmf(n, of, special.expit(a)), COUNTS, [0, 3, 90], PLACES),
    "poisson_log_lpmf": (lambda n, alpha: stats.poisson.logpmf(n, np.exp(alpha)), COUNTS, [-np.inf, *PLACES]),
    "neg_binomial_2_log_lpmf": (
        lambda n, eta, phi: stats.nbinom.logpmf(n, phi, phi / (phi + np.exp(eta))),
        *(COUNTS, PLACES, SHAPES),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_inside_and_outside_the_support(name):
    reference, *grids = CASES[name]
    columns = np.array(list(product([*grids[0], np.nan], *grids[1:])), float).T
    values = {f"x{k}": column for k, column in enumerate(columns)}
    np.testing.assert_allclose(run(f"{name}({', '.join(values)})", values), reference(*columns), 1e-11, 1e-11)


def test_a_parameter_out_of_range_gives_nan():
    texts = "normal_lpdf(1, 0, x)", "gamma_lpdf(1, x, 1)", "beta_lpdf(0.5, 1, x)", "student_t_lpdf(1, x, 0, 1)"
    assert all(np.isnan(run(text, {"x": -0.5})) for text in texts)


def test_large_shapes_tend_to_their_limits_in_float32():
    values = {"big": np.float32(1e9), "n": np.int32(3)}
    assert run("student_t_lpdf(1, big, 0, 1)", values) == pytest.approx(stats.norm.logpdf(1), rel=1e-5)
    assert run("neg_binomial_2_log_lpmf(n, 0, big)", values) == pytest.approx(stats.poisson.logpmf(3, 1), rel=1e-5)


def test_every_density_has_the_right_gradient():
    terms = (
        "normal_lpdf(a, b, c) + student_t_lpdf(a, 40 * c, b, c) + cauchy_lpdf(a, b, c) + lognormal_lpdf(a, b, c)"
        " + exponential_lpdf(a, c) + gamma_lpdf(a, b, c) + beta_lpdf(a, b, c) + bernoulli_logit_lpmf(n > 0, a)"
        " + binomial_logit_lpmf(n, 4, b) + poisson_log_lpmf(n, c) + neg_binomial_2_log_lpmf(n, a, 15 * b)"
    )
    model = compiled({"a": ["N"], "b": ["N"], "c": [], "n": {"shape": ["N"], "dtype": "int32"}}, {"y": terms})
    assert model.check({"a": [0.2, 0.7], "b": [1, 2], "c": 1.5, "n": [0, 4]}).passed


def test_a_multivariate_normal_takes_a_vector_or_a_batch_of_them():
    random = np.random.default_rng(0)
    root, y, mu = random.normal(size=(3, 5)), random.normal(size=(4, 3)), random.normal(size=3)
    expected = stats.multivariate_normal.logpdf(y, mu, root @ root.T)
    for points, density in (y, expected), (y[0], expected[0]):
        assert run("multi_normal_lpdf(x, mu, cov)", {"x": points, "mu": mu, "cov": root @ root.T}) == pytest.approx(
            density
        )
