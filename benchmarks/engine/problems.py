"""Scalar objectives, each as a pipeline, in JAX, and with a sampler of its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from gradpipe.results import Arrays


@dataclass(frozen=True)
class Problem:
    in_jax: Callable[..., Array]
    sample: Callable[[Generator], Arrays]

    @property
    def pipeline(self) -> Path:
        return Path(__file__).with_name("pipelines") / f"{self.in_jax.__name__}.json"


def sigmoid_loss(logit: Array, target: Array) -> Array:
    return jnp.mean(jax.nn.softplus(logit) - target * logit)


def sample_sigmoid_loss(rng: Generator) -> Arrays:
    return {"logit": 3 * rng.standard_normal(2_000_000, np.float32), "target": rng.random(2_000_000, np.float32)}


def gaussian_mixture(x: Array, logit: Array, centre: Array, log_scale: Array) -> Array:
    squared = jnp.sum(((x[:, None] - centre) * jnp.exp(-log_scale)) ** 2, axis=2)
    return jax.nn.logsumexp(jax.nn.log_softmax(logit) - log_scale.sum(1) - 0.5 * squared, axis=1).sum()


def sample_gaussian_mixture(rng: Generator) -> Arrays:
    centre, log_scale = rng.normal(0, 2, (12, 8)), rng.normal(0, 0.3, (12, 8))
    x = rng.normal(rng.choice(centre, 20_000))
    return {"x": x, "logit": rng.normal(size=12), "centre": centre, "log_scale": log_scale}


def deconvolution(image: Array, spread: Array, seen: Array) -> Array:
    height, width = seen.shape
    blurred = sum(spread[a, b] * image[a : a + height, b : b + width] for a in range(5) for b in range(5))
    roughness = jnp.diff(image, axis=0)[:, :-1] ** 2 + jnp.diff(image, axis=1)[:-1] ** 2
    return jnp.sum((blurred - seen) ** 2) + 0.05 * jnp.sum(jnp.log1p(roughness / 0.01))


def sample_deconvolution(rng: Generator) -> Arrays:
    image, spread, seen = (rng.random(shape, np.float32) for shape in [(604, 804), (5, 5), (600, 800)])
    return {"image": image, "spread": spread / spread.sum(), "seen": seen}


def ringing(p: Array, t: Array, y: Array) -> Array:
    return jnp.sum((p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t + p[3]) - y) ** 2)


def sample_ringing(rng: Generator) -> Arrays:
    p, t, y = (rng.random(length, np.float32) for length in (4, 50, 50))
    return {"p": p, "t": 10 * t, "y": y}


def pendulum(angle0: Array, drag: Array, seen: Array) -> Array:
    def step(state: tuple[Array, Array], target: Array) -> tuple[tuple[Array, Array], Array]:
        angle, speed = state
        pushed = speed - 0.05 * (jnp.sin(angle) + drag * speed)
        return (angle + 0.05 * pushed, pushed), (angle - target) ** 2

    return lax.scan(step, (angle0, jnp.zeros_like(angle0)), seen)[1].sum()


def sample_pendulum(rng: Generator) -> Arrays:
    return {"angle0": rng.uniform(-2, 2, ()), "drag": rng.uniform(0, 0.5, ()), "seen": rng.normal(size=100)}


CURVED = {
    "sigmoid_loss": Problem(sigmoid_loss, sample_sigmoid_loss),
    "gaussian_mixture": Problem(gaussian_mixture, sample_gaussian_mixture),
    "deconvolution": Problem(deconvolution, sample_deconvolution),
}
BATCHED = {"ringing": Problem(ringing, sample_ringing), "pendulum": Problem(pendulum, sample_pendulum)}
