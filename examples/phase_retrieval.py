"""Recovers a complex image from the magnitudes of its Fourier transforms behind a few random masks."""

import numpy as np
from matplotlib.figure import Figure
from support import arguments

import gradpipe

PIXELS, MASKS = 64, 6

PIPELINE = {
    "name": "phase_retrieval",
    "inputs": [
        {"name": "image", "dtype": "complex128", "shape": ["H", "W"]},
        {"name": "masks", "dtype": "complex128", "shape": ["M", "H", "W"], "differentiable": False},
        {"name": "seen", "dtype": "float64", "shape": ["M", "H", "W"], "differentiable": False},
    ],
    "stages": [
        {"name": "magnitudes", "expr": "abs(fft2(masks * image, norm='ortho'))"},
        {"name": "loss", "expr": "sum((magnitudes - seen)**2)"},
    ],
    "outputs": ["loss", "magnitudes"],
}


def hidden_image():
    """A lens with a bar across it, which both delays the light and dims it."""
    y, x = np.mgrid[:PIXELS, :PIXELS] / PIXELS - 0.5
    lens, bar = np.maximum(0.16 - x**2 - y**2, 0), abs(x + y / 2) < 0.06
    return (1 - 0.4 * bar) * np.exp(1j * (14 * lens - bar))


def draw(truth, seen, found, path):
    figure = Figure(figsize=(9, 3), layout="constrained")
    pictures = {"true phase": np.angle(truth), "one measurement": seen[0], "recovered phase": np.angle(found)}
    for panel, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        panel.imshow(picture)
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main():
    path = arguments(__doc__).out / "phase_retrieval.png"
    pipeline = gradpipe.compile(PIPELINE)
    truth = hidden_image()
    masks = np.exp(2j * np.pi * np.random.default_rng(0).random((MASKS, PIXELS, PIXELS)))
    seen = pipeline.forward({"image": truth, "masks": masks, "seen": np.zeros(masks.shape)}).outputs["magnitudes"]

    job = pipeline.minimize({"image": np.ones_like(truth), "masks": masks, "seen": seen}, max_steps=200)

    # No magnitude tells a phase that all pixels share.
    found = job.solution["image"] * np.exp(1j * np.angle(np.vdot(job.solution["image"], truth)))
    print(f"relative error {np.linalg.norm(found - truth) / np.linalg.norm(truth):.1e} after {job.step} steps")
    draw(truth, seen, found, path)
    print("wrote", path)


if __name__ == "__main__":
    main()
