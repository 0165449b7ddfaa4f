"""A sparse 3-tensor times two vectors. Its loops take their bounds from the data, and its gradient scatters."""

import numpy as np
from support import PIPELINES

import gradpipe

SIZE, ENTRIES = 2000, 200_000

random = np.random.default_rng(0)
i, j, k = random.integers(SIZE, size=(3, ENTRIES))
i.sort()
entry, (u, v, weight) = random.normal(size=ENTRIES), random.normal(size=(3, SIZE))

pipeline = gradpipe.compile(PIPELINES / "sparse_triple.json")
inputs = {"start": np.searchsorted(i, np.arange(SIZE + 1)), "j": j, "k": k, "entry": entry, "u": u, "v": v}
result = pipeline.gradient(inputs, cotangents={"y": weight})

by_hand = {
    "y": np.bincount(i, entry * u[j] * v[k], SIZE),
    "u": np.bincount(j, weight[i] * entry * v[k], SIZE),
    "v": np.bincount(k, weight[i] * entry * u[j], SIZE),
    "entry": weight[i] * u[j] * v[k],
}
print(f"{ENTRIES} entries of {SIZE}³: the product and three gradients in {result.seconds * 1000:.1f} ms")
for name, values in (result.outputs | result.gradients).items():
    print(f"{name:6} differs from NumPy by {abs(values - by_hand[name]).max():.1e}")
