"""Fits a Gaussian process's kernel to noisy values by their marginal likelihood, and predicts between them."""

import numpy as np
from matplotlib.figure import Figure
from support import PIPELINES, arguments

import gradpipe

NOISE = 0.2
START = {"length": 2.0, "height": 1.0, "noise": 0.5}


def hidden_curve(x):
    return np.sin(x) + 0.5 * np.cos(2.3 * x)


def draw(data, new, centre, band, path):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(data["x"], data["y"], ".", color="0.35", label="measurements")
    axes.plot(new, hidden_curve(new), "k:", label="truth")
    axes.plot(new, centre, label="prediction")
    axes.fill_between(new, centre - band, centre + band, alpha=0.3, label="95% band")
    axes.legend()
    figure.savefig(path)


def main():
    path = arguments(__doc__).out / "gaussian_process.png"
    process = gradpipe.compile(PIPELINES / "gaussian_process.json")
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(0, 4, 60), random.uniform(6, 10, 60)])
    data = {"x": x, "y": random.normal(hidden_curve(x), NOISE)}

    kernel = process.minimize(START | data | {"new": []}, bounds={name: {"lower": 1e-3} for name in START}).solution
    print(", ".join(f"{name} {value:.3f}" for name, value in kernel.items()))

    new = np.linspace(-1, 11, 300)
    predicted = process.forward(kernel | data | {"new": new}).outputs
    centre, band = predicted["centre"], 1.96 * predicted["spread"]
    print(f"the band holds {np.mean(abs(centre - hidden_curve(new)) < band):.0%} of the true curve")
    draw(data, new, centre, band, path)
    print("wrote", path)


if __name__ == "__main__":
    main()
