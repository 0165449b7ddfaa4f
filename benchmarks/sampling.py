"""Races `sample` against NumPyro's NUTS, in effective draws a second. It needs `pip install numpyro`.

Each runs 4 chains of 1,000 warm-up and 1,000 kept draws in float64, in a process of its own, from a cold cache. The
figure is the least bulk effective size of any unknown, over the time of the first call or of the second. Imports don't
count, and gradpipe's summary does. NumPyro runs inside one `jax.pmap`, so that its second call compiles nothing.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarks.measuring import print_header, print_row

from gradpipe.sampling.diagnostics import summarise

Draws = dict[str, np.ndarray]
CHAINS, TARGET_ACCEPT = 4, 0.9


def radon() -> dict[str, np.ndarray]:
    """Like the Minnesota survey: 919 homes in 85 counties of very unequal size."""
    random = np.random.default_rng(0)
    county, floor = random.choice(85, 919, p=random.dirichlet(np.full(85, 0.8))), random.random(919) < 0.17
    y = random.normal(1.5, 0.3, 85)[county] - 0.7 * floor + random.normal(0, 0.75, 919)
    return {"county": county, "floor": floor.astype(float), "y": y}


SCHOOLS = {"y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), "sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18])}
PRIOR = "normal_lpdf(mu, 0, 5) + cauchy_lpdf(tau, 0, 5) + sum(normal_lpdf(z, 0, 1))"
MODELS = {
    "eight schools": (SCHOOLS, {"z": np.zeros(8)}, "sum(normal_lpdf(y, mu + tau * z, sigma))"),
    "radon": (
        radon(),
        {"z": np.zeros(85), "beta": 0, "noise": 1},
        "normal_lpdf(beta, 0, 5) + exponential_lpdf(noise, 1)"
        " + sum(normal_lpdf(y[n], mu + tau * z[county[n]] + beta * floor[n], noise) for n in range(N))",
    ),
}


def with_gradpipe(name: str) -> Callable[[int], Draws]:
    import gradpipe.runtime.compiled
    import gradpipe.sampling.chain

    data, own, likelihood = MODELS[name]
    start = {"mu": 0, "tau": 1, **own}
    inputs = [{"name": key, "dtype": "float64", "shape": ["J"] * np.ndim(value)} for key, value in start.items()]
    inputs += [{"name": key, "dtype": value.dtype.name, "shape": ["N"]} for key, value in data.items()]
    document = {"inputs": inputs, "stages": [{"name": "lp", "expr": f"{PRIOR} + {likelihood}"}], "outputs": ["lp"]}
    bounds, compiled = {key: {"lower": 0} for key in ("tau", "noise") if key in start}, []

    def run(seed: int) -> Draws:
        compiled[:] = compiled or [gradpipe.compile(document, "cpu")]
        options: dict[str, Any] = {"seed": seed, "target_accept": TARGET_ACCEPT, "progress": False}
        return compiled[0].sample(start | data, list(start), bounds, **options).draws

    return run


def with_numpyro(name: str) -> Callable[[int], Draws]:
    import jax
    import numpyro
    from numpyro import distributions, infer, sample

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    data, own, _ = MODELS[name]

    def model() -> None:
        mu, tau = sample("mu", distributions.Normal(0, 5)), sample("tau", distributions.HalfCauchy(5))
        effect = mu + tau * sample("z", distributions.Normal(own["z"], 1))
        if name == "radon":
            beta, noise = sample("beta", distributions.Normal(0, 5)), sample("noise", distributions.Exponential(1))
            sample("y", distributions.Normal(effect[data["county"]] + beta * data["floor"], noise), obs=data["y"])
        else:
            sample("y", distributions.Normal(effect, data["sigma"]), obs=data["y"])

    @jax.pmap
    def chains(key: Any) -> Any:
        kernel = infer.NUTS(model, target_accept_prob=TARGET_ACCEPT)
        mcmc = infer.MCMC(kernel, num_warmup=1000, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    return lambda seed: jax.device_get(chains(jax.random.split(jax.random.PRNGKey(seed), CHAINS)))


def measure(contestant: str, name: str) -> None:
    run, report = {"gradpipe": with_gradpipe, "NumPyro": with_numpyro}[contestant](name), []
    for seed in 0, 1:
        started = time.perf_counter()
        draws = run(seed)
        seconds = time.perf_counter() - started
        summary = summarise(np.concatenate([draws[key].reshape(CHAINS, 1000, -1) for key in sorted(draws)], axis=2))
        report.append({"seconds": seconds} | {key: values.tolist() for key, values in summary.items()})
    print(json.dumps(report))


def main() -> None:
    titles = "first call, s", "second call, s", "effective draws a second, first", "second"
    print_header("model", "sampler", *titles, "largest gap between the means, in standard errors")
    for name in MODELS:
        means, variances = [], []
        for contestant in "NumPyro", "gradpipe":
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, "-m", "benchmarks.sampling", contestant, name]
                runs = json.loads(subprocess.check_output(command, env=os.environ | {"GRADPIPE_CACHE_DIR": cache}))
            means.append(np.array(runs[1]["mean"]))
            variances.append(np.square(runs[1]["sd"]) / runs[1]["ess_bulk"])
            gap = np.max(np.abs(means[0] - means[-1]) / np.sqrt(sum(variances))) if means[1:] else ""
            rates = (min(run["ess_bulk"]) / run["seconds"] for run in runs)
            print_row(name, contestant, *(run["seconds"] for run in runs), *rates, gap)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
