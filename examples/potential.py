"""Learns the energy between pairs of atoms from the forces on them alone."""

import numpy as np
from support import PIPELINES

import gradpipe

CLUSTERS, BUMPS = 40, 24


def morse_forces(positions):
    apart = positions[:, :, None] - positions[:, None]
    r = np.linalg.norm(apart, axis=-1, keepdims=True) + np.eye(positions.shape[1])[..., None]
    decay = np.exp(-2 * (r - 1.1))
    return (-4 * (1 - decay) * decay * apart / r).sum(axis=2)


def clusters(random):
    """The corners of a cube, shaken."""
    positions = 1.1 * np.indices((2, 2, 2)).reshape(3, 8).T + random.uniform(-0.2, 0.2, (CLUSTERS, 8, 3))
    return {"positions": positions, "seen": morse_forces(positions)}


def main():
    model = gradpipe.compile(PIPELINES / "potential.json")
    random = np.random.default_rng(0)

    job = model.minimize({"weights": np.zeros(BUMPS)} | clusters(random), method="least_squares")

    fresh = clusters(random)
    misses = model.forward(job.solution | fresh).outputs["misses"]
    print(f"on new clusters the forces are off by {np.linalg.norm(misses) / np.linalg.norm(fresh['seen']):.4%}")


if __name__ == "__main__":
    main()
