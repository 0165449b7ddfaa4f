"""The workloads: each is a pipeline in pipelines/, and a function here that draws its inputs and its cotangent."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace as Sizes
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gradpipe.results import Arrays

Values = dict[str, ArrayLike]
Sampler = Callable[[Generator, Sizes], Values]


@dataclass(frozen=True)
class Workload:
    pipeline: dict[str, Any]
    grows: tuple[str, ...]
    sample: Sampler
    form: Callable[..., Any] | None = None  # for both peers, given their array module; else each has its own

    @property
    def name(self) -> str:
        return str(self.pipeline["name"])

    @property
    def output(self) -> str:
        return str(self.pipeline["outputs"][0])

    @property
    def wrt(self) -> list[str]:
        inputs = self.pipeline["inputs"]
        return [x["name"] for x in inputs if x["dtype"].startswith("float") and x.get("differentiable", True)]

    def draw(self, scale: float = 1) -> tuple[Arrays, Arrays]:
        """Seeded inputs and cotangents at the pipeline's estimates, with the sizes in `grows` times `scale`."""
        estimates = self.pipeline.get("estimates", {})
        sizes = estimates | {name: max(1, round(estimates[name] * scale)) for name in self.grows}
        values = self.sample(np.random.default_rng(0), Sizes(**sizes))
        inputs = {x["name"]: np.asarray(values[x["name"]], x["dtype"]) for x in self.pipeline["inputs"]}
        return inputs, {self.output: np.asarray(values.get("cotangent", 1), inputs[self.wrt[0]].dtype)}


WORKLOADS: dict[str, Workload] = {}


def workload(*grows: str) -> Callable[[Sampler], Sampler]:
    """Registers a sampler for the pipeline of the same name. `grows` names the sizes that count its data."""

    def register(sample: Sampler) -> Sampler:
        path = Path(__file__).with_name("pipelines") / f"{sample.__name__}.json"
        WORKLOADS[sample.__name__] = Workload(json.loads(path.read_text()), grows, sample)
        return sample

    return register


def weights(rng: Generator, *shape: int) -> ArrayLike:
    """A layer's weights, scaled so that its outputs vary as much as its inputs."""
    return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)


@workload("N")
def focal_loss(rng: Generator, n: Sizes) -> Values:
    return {"logit": rng.normal(-1, 3, n.N), "label": rng.random(n.N) < 0.1}


@workload("N")
def layer_norm(rng: Generator, n: Sizes) -> Values:
    x, cotangent = rng.normal(0.5, 2, (2, n.N, n.D))
    return {"x": x, "gain": rng.normal(1, 0.1, n.D), "bias": rng.normal(0, 0.1, n.D), "cotangent": cotangent}


@workload("H")
def attention(rng: Generator, n: Sizes) -> Values:
    return {name: rng.normal(size=(n.H, n.T, n.D)) for name in ("q", "k", "v", "cotangent")}


@workload("N")
def autoencoder(rng: Generator, n: Sizes) -> Values:
    values: Values = {"x": rng.normal(size=(n.N, n.D))}
    for layer, (fan_in, fan_out) in enumerate([(n.D, n.H), (n.H, n.Z), (n.Z, n.D)], start=1):
        values |= {f"w{layer}": weights(rng, fan_in, fan_out), f"b{layer}": rng.normal(0, 0.1, fan_out)}
    return values


@workload("N")
def conv_pool(rng: Generator, n: Sizes) -> Values:
    return {
        "x": rng.normal(size=(n.N, n.H, n.W, n.C)),
        "kernel": weights(rng, 3, 3, n.C, n.K),
        "bias": rng.normal(0, 0.1, n.K),
        "cotangent": rng.normal(size=(n.N, n.H // 2, n.W // 2, n.K)),
    }


@workload("H")
def ssim(rng: Generator, n: Sizes) -> Values:
    y = rng.random((n.H, n.W))
    bell = np.exp(-0.5 * (np.arange(-3, 4) / 1.5) ** 2)
    return {"x": y + rng.normal(0, 0.2, y.shape), "y": y, "window": bell / bell.sum()}


@workload("N")
def trilinear(rng: Generator, n: Sizes) -> Values:
    return {
        "volume": rng.normal(size=(n.G, n.G, n.G)),
        "point": rng.uniform(-1, n.G, (n.N, 3)),
        "cotangent": rng.normal(size=n.N),
    }


@workload("N")
def joint_entropy(rng: Generator, n: Sizes) -> Values:
    u, noise = rng.uniform(0, 30.9, (2, n.N))
    return {"u": u, "v": 0.7 * u + 0.3 * noise}


@workload("N")
def nbody(rng: Generator, n: Sizes) -> Values:
    return {"position": rng.normal(size=(n.N, 3)), "mass": rng.uniform(0.5, 2, n.N)}


@workload("N")
def chamfer(rng: Generator, n: Sizes) -> Values:
    return {"a": rng.normal(size=(n.N, 3)), "b": rng.normal(0.2, 1, (n.M, 3))}


@workload("N")
def student_mixture(rng: Generator, n: Sizes) -> Values:
    centre = rng.normal(0, 2, (n.K, n.D))
    return {
        "x": rng.choice(centre, n.N) + rng.standard_t(5, (n.N, n.D)),
        "logit": rng.normal(size=n.K),
        "centre": centre,
        "log_scale": rng.normal(0, 0.3, (n.K, n.D)),
        "freedom": rng.uniform(3, 10, n.K),
    }


@workload("R", "E")
def csr_residual(rng: Generator, n: Sizes) -> Values:
    lengths = rng.multinomial(n.E, rng.dirichlet(np.full(n.R, 4)))
    return {
        "start": np.cumulative_sum(lengths, include_initial=True),
        "column": np.concatenate([np.sort(rng.choice(n.C, length, replace=False)) for length in lengths]),
        "value": rng.normal(size=n.E),
        "x": rng.normal(size=n.C),
        "b": rng.normal(size=n.R),
    }


@workload("T")
def biquad(rng: Generator, n: Sizes) -> Values:
    x, cotangent = rng.normal(size=(2, n.C, n.T))
    poles = rng.uniform(0.5, 0.95, n.C) * np.exp(1j * rng.uniform(0.2, 2.9, n.C))
    a = np.stack([-2 * poles.real, abs(poles) ** 2], axis=1)
    return {"x": x, "b": rng.normal(size=(n.C, 3)), "a": a, "cotangent": cotangent}


@workload("B")
def hmm(rng: Generator, n: Sizes) -> Values:
    return {
        "symbol": rng.integers(n.V, size=(n.B, n.T)),
        "log_start": np.log(rng.dirichlet(np.ones(n.S))),
        "log_move": np.log(rng.dirichlet(np.ones(n.S), n.S)),
        "log_emit": np.log(rng.dirichlet(np.ones(n.V), n.S)).T.copy(),
    }


@workload("H")
def gray_scott(rng: Generator, n: Sizes) -> Values:
    u0, v0, pattern = rng.uniform(0, 0.5, (3, n.H, n.W))
    return {"u0": 1 - u0, "v0": v0, "feed": 0.035, "kill": 0.06, "pattern": pattern, "steps": 200}


@workload("T")
def rnn(rng: Generator, n: Sizes) -> Values:
    return {
        "x": rng.normal(size=(n.T, n.B, n.D)),
        "w_in": weights(rng, n.D, n.H),
        "w_back": weights(rng, n.H, n.H),
        "bias": rng.normal(0, 0.1, n.H),
        "cotangent": rng.normal(size=(n.B, n.H)),
    }


@workload("N")
def kepler(rng: Generator, n: Sizes) -> Values:
    return {
        "mean_anomaly": rng.uniform(0, 2 * np.pi, n.N),
        "eccentricity": rng.uniform(0, 0.7, n.N),
        "cotangent": rng.normal(size=n.N),
    }
