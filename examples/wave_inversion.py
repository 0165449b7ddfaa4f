"""Recovers a map of wave speed from what a ring of receivers heard, by differentiating through the simulation."""

import matplotlib.pyplot as plt
import numpy as np
from support import PIPELINES, arguments

import gradpipe

CELLS, STEPS, SHOTS, RECEIVERS = 64, 200, 6, 40
BACKGROUND = 0.5


def ring(count, turn=0.0):
    angles = 2 * np.pi * (np.arange(count) + turn) / count
    return np.round(CELLS / 2 + 0.42 * CELLS * np.stack([np.sin(angles), np.cos(angles)], axis=1)).astype(int)


def hidden_speed():
    """A fast disc and a slow bar."""
    y, x = np.mgrid[:CELLS, :CELLS] / CELLS
    disc = np.hypot(y - 0.38, x - 0.42) < 0.12
    bar = (abs(y - 0.65) < 0.05) & (abs(x - 0.55) < 0.17)
    return BACKGROUND + 0.06 * disc - 0.06 * bar


def ricker_pulse(period=18):
    phase = (np.pi * (np.arange(STEPS) / period - 1.2)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def draw(truth, found, survey, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
    for panel, speed, title in (left, truth, "true speed"), (right, found, "recovered from the traces"):
        picture = panel.imshow(speed, cmap="RdBu_r", vmin=BACKGROUND - 0.08, vmax=BACKGROUND + 0.08)
        panel.plot(*survey["receivers"].T[::-1], "k.", *survey["sources"].T[::-1], "y*", markeredgecolor="k")
        panel.set(title=title, xticks=[], yticks=[])
    middle.imshow(survey["recorded"][:, 0], cmap="gray", aspect="auto", vmin=-0.3, vmax=0.3)
    middle.set(title="traces of one shot", xlabel="receiver", ylabel="step")
    figure.colorbar(picture, label="cells a step")
    figure.savefig(path)


def main():
    out = arguments(__doc__).out
    pipeline = gradpipe.compile(PIPELINES / "wave.json")
    truth, start = hidden_speed(), np.full((CELLS, CELLS), BACKGROUND)
    survey = {"pulse": ricker_pulse(), "sources": ring(SHOTS, 0.25), "receivers": ring(RECEIVERS)}
    silence = np.zeros((STEPS, SHOTS, RECEIVERS))
    survey["recorded"] = pipeline.forward({"speed": truth, "recorded": silence, **survey}).outputs["traces"]

    job = pipeline.minimize({"speed": start, **survey}, bounds={"speed": {"lower": 0.3, "upper": 0.68}}, max_steps=60)

    found = job.solution["speed"]
    print(f"misfit {job.loss:.2g} after {job.step} steps")
    print(f"the map's error fell to {np.linalg.norm(found - truth) / np.linalg.norm(start - truth):.0%} of the start's")
    draw(truth, found, survey, out / "wave_inversion.png")
    print("wrote", out / "wave_inversion.png")


if __name__ == "__main__":
    main()
