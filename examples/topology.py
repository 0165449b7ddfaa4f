"""Lays out a little metal on a heated plate, so that it carries the heat to a sink as well as it can."""

import numpy as np
from matplotlib.figure import Figure
from support import arguments

import gradpipe

CELLS, METAL = 48, 0.3

PIPELINE = {
    "name": "heat_sink",
    "inputs": [
        {"name": "design", "dtype": "float64", "shape": ["H", "W"], "boundary": "clamp"},
        {"name": "sink", "dtype": "float64", "shape": ["H", "W"], "differentiable": False},
    ],
    "stages": [
        {
            "name": "blurred",
            "index": ["i", "j"],
            "shape": ["H", "W"],
            "expr": "mean(design[i + r, j + s] for r in range(-1, 2) for s in range(-1, 2))",
        },
        # The shift at which just the allowed share of the plate is metal.
        {
            "kind": "root",
            "state": [{"name": "shift", "init": "0", "residual": f"mean(sigmoid(blurred + shift)) - {METAL}"}],
        },
        {"name": "metal", "expr": "sigmoid(blurred + shift)"},
        {"name": "k", "expr": "0.01 + metal**3"},
        {
            "kind": "root",
            "method": "cg",
            "tolerance": 1e-7,
            "stages": [
                {"name": "down", "expr": "pad((k[1:] + k[:-1]) / 2 * diff(u, axis=0), ((1, 1), (0, 0)))"},
                {"name": "across", "expr": "pad((k[:, 1:] + k[:, :-1]) / 2 * diff(u, axis=1), ((0, 0), (1, 1)))"},
            ],
            "state": [
                {
                    "name": "u",
                    "init": "zeros((H, W))",
                    "residual": "sink * u - diff(down, axis=0) - diff(across, axis=1) - 1 / (H * W)",
                    "preconditioner": "1 / (4 * k + sink)",
                }
            ],
        },
        {"name": "warmth", "expr": "mean(u)"},
    ],
    "outputs": ["warmth", "metal", "u"],
}


def draw(outputs, path):
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    pictures = ("metal", outputs["metal"], "gray_r"), ("temperature", outputs["u"], "inferno")
    for panel, (title, picture, colours) in zip(figure.subplots(1, 2), pictures, strict=True):
        panel.imshow(picture, cmap=colours)
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main():
    path = arguments(__doc__).out / "topology.png"
    plate = gradpipe.compile(PIPELINE)
    inputs = {"design": np.zeros((CELLS, CELLS)), "sink": np.zeros((CELLS, CELLS))}
    inputs["sink"][-1, CELLS // 2 - 2 : CELLS // 2 + 2] = 10

    job = plate.minimize(inputs, bounds={"design": {"lower": -8, "upper": 8}}, max_steps=80)

    before, after = (plate.forward(inputs | chosen).outputs for chosen in ({}, job.solution))
    print(f"the mean temperature fell to {after['warmth'] / before['warmth']:.0%} of an even plate's")
    draw(after, path)
    print("wrote", path)


if __name__ == "__main__":
    main()
