"""Fits a damped oscillation to noisy measurements, and gives each parameter an error bar."""

import numpy as np
from matplotlib.figure import Figure
from support import arguments

import gradpipe

TRUTH = {"amplitude": 2.0, "decay": 0.35, "frequency": 0.6, "phase": 0.4}
START = {"amplitude": 1.0, "decay": 0.1, "frequency": 0.55, "phase": 0.0}

PIPELINE = {
    "name": "damped_oscillation",
    "inputs": [
        *({"name": name, "dtype": "float64"} for name in TRUTH),
        *({"name": name, "dtype": "float64", "shape": ["N"], "differentiable": False} for name in ("t", "y", "sigma")),
    ],
    "stages": [
        {"name": "curve", "expr": "amplitude * exp(-decay * t) * cos(2 * pi * frequency * t + phase)"},
        {"name": "residuals", "expr": "(curve - y) / sigma"},
    ],
    "outputs": ["residuals", "curve"],
}


def at_times(t):
    """Inputs for drawing the curve, which needs no measurements."""
    return {"t": t, "y": np.zeros_like(t), "sigma": np.ones_like(t)}


def measure(model):
    random = np.random.default_rng(1)
    t, sigma = np.linspace(0, 8, 60), random.uniform(0.08, 0.2, 60)
    exact = model.forward(TRUTH | at_times(t)).outputs["curve"]
    return {"t": t, "y": random.normal(exact, sigma), "sigma": sigma}


def plot(model, data, job, path):
    t = np.linspace(0, 8, 400)
    result = model.jacobian(job.solution | at_times(t))
    curve = result.outputs["curve"]
    # The curve's own uncertainty is the parameters', carried through its Jacobian.
    slopes = np.column_stack([result.jacobians[f"curve/{name}"] for name in job.solution])
    band = 1.96 * np.sqrt(np.einsum("ti,ij,tj->t", slopes, job.covariance, slopes))

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(data["t"], data["y"], data["sigma"], fmt=".", color="0.35", label="measurements")
    axes.plot(t, curve, label="fit")
    axes.fill_between(t, curve - band, curve + band, alpha=0.3, label="95% confidence band")
    axes.set(xlabel="time (s)", ylabel="displacement")
    axes.legend()
    figure.savefig(path, dpi=120)


def main():
    path = arguments(__doc__).out / "curve_fit.png"
    model = gradpipe.compile(PIPELINE)
    data = measure(model)
    job = model.minimize(START | data, method="least_squares", bounds={"decay": {"lower": 0}})

    print(f"{job.stop_reason} after {job.step} steps")
    for (name, value), deviation in zip(job.solution.items(), np.sqrt(np.diag(job.covariance)), strict=True):
        print(f"{name:10} {value:7.4f} +- {deviation:.4f}   true {TRUTH[name]}")
    plot(model, data, job, path)
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
