"""Log densities of one element, with Stan's names and parameters, and every constant kept.

Outside its support a density is -inf. A parameter outside its range gives NaN.
"""

from collections.abc import Callable
from functools import partial
from math import inf, nan, pi
from math import log as ln

from gradpipe.ir.build import all_of, apply, const, equal, select
from gradpipe.ir.expr import Expr

exp, lgamma, log, log1p, softplus = (partial(apply, op) for op in ("exp", "lgamma", "log", "log1p", "softplus"))
LOG_ROOT_TWO_PI = ln(2 * pi) / 2
STIRLING, STIRLING_FROM = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188), 20


def unless(is_outside: Expr, density: Expr, *positive: Expr) -> Expr:
    """A NaN is not outside, so that it stays one."""
    return select(all_of(parameter > 0 for parameter in positive), select(is_outside, -inf, density), nan)


def is_no_count(n: Expr) -> Expr:
    return (n < 0) | (apply("floor", n) < n) | equal(n, inf)


def times(count: Expr, logarithm: Expr) -> Expr:
    """0 to the power 0 is 1."""
    return select(equal(count, 0) & equal(apply("abs", logarithm), inf), 0, count * logarithm)


def log_rising(a: Expr, n: Expr) -> Expr:
    """lgamma(a + n) - lgamma(a), which would cancel where `a` is large."""

    def remainder(x: Expr) -> Expr:
        inverse = 1 / x
        total = STIRLING[-1] * inverse
        for coefficient in reversed(STIRLING[:-1]):
            total = (total * inverse + coefficient) * inverse
        return total

    large = (a - 0.5) * log1p(n / a) + n * (log(a + n) - 1) + (remainder(a + n) - remainder(a))
    return select(a > STIRLING_FROM, large, lgamma(a + n) - lgamma(a))


def normal_lpdf(y: Expr, mu: Expr, sigma: Expr) -> Expr:
    z = (y - mu) / sigma
    return -0.5 * z * z - (log(sigma) + LOG_ROOT_TWO_PI)


def student_t_lpdf(y: Expr, nu: Expr, mu: Expr, sigma: Expr) -> Expr:
    z = (y - mu) / sigma
    constant = log_rising(0.5 * nu, const(0.5, nu.dtype)) - 0.5 * log(pi * nu) - log(sigma)
    return constant - 0.5 * (nu + 1) * log1p(z * z / nu)


def cauchy_lpdf(y: Expr, mu: Expr, sigma: Expr) -> Expr:
    z = (y - mu) / sigma
    return -log1p(z * z) - log(pi * sigma)


def lognormal_lpdf(y: Expr, mu: Expr, sigma: Expr) -> Expr:
    return unless(y <= 0, normal_lpdf(log(y), mu, sigma) - log(y), sigma)


def exponential_lpdf(y: Expr, beta: Expr) -> Expr:
    return unless(y < 0, log(beta) - beta * y, beta)


def gamma_lpdf(y: Expr, alpha: Expr, beta: Expr) -> Expr:
    density = alpha * log(beta) - lgamma(alpha) + times(alpha - 1, log(y)) - beta * y
    return unless((y < 0) | equal(y, inf), density, alpha, beta)


def beta_lpdf(y: Expr, alpha: Expr, beta: Expr) -> Expr:
    constant = log_rising(beta, alpha) - lgamma(alpha)
    return unless((y < 0) | (y > 1), constant + times(alpha - 1, log(y)) + times(beta - 1, log1p(-y)), alpha, beta)


def bernoulli_logit_lpmf(n: Expr, alpha: Expr) -> Expr:
    return unless(is_no_count(n) | (n > 1), -softplus((1 - 2 * n) * alpha))


def binomial_logit_lpmf(n: Expr, trials: Expr, alpha: Expr) -> Expr:
    ways = log_rising(trials - n + 1, n) - lgamma(n + 1)
    density = ways - times(n, softplus(-alpha)) - times(trials - n, softplus(alpha))
    return unless(is_no_count(n) | (n > trials), density, trials + 1)


def poisson_log_lpmf(n: Expr, alpha: Expr) -> Expr:
    return unless(is_no_count(n) | equal(alpha, inf), times(n, alpha) - exp(alpha) - lgamma(n + 1))


def neg_binomial_2_log_lpmf(n: Expr, eta: Expr, phi: Expr) -> Expr:
    odds = eta - log(phi)
    density = log_rising(phi, n) - lgamma(n + 1) - times(n, softplus(-odds)) - phi * softplus(odds)
    return unless(is_no_count(n), density, phi)


DENSITIES: tuple[Callable[..., Expr], ...] = (
    *(normal_lpdf, student_t_lpdf, cauchy_lpdf, lognormal_lpdf, exponential_lpdf, gamma_lpdf, beta_lpdf),
    *(bernoulli_logit_lpmf, binomial_logit_lpmf, poisson_log_lpmf, neg_binomial_2_log_lpmf),
)
