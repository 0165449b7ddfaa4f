"""A series that stops when it has converged. One compile serves every number of terms, and so does its gradient."""

import numpy as np
from support import PIPELINES

import gradpipe

pipeline = gradpipe.compile(PIPELINES / "taylor_series.json")

for reach in (0.1, 1, 10):
    x = np.linspace(-reach, reach, 1001)
    result = pipeline.gradient({"x": x}, cotangents={"cosine": np.ones_like(x)})
    value_error = abs(result.outputs["cosine"] - np.cos(x)).max()
    slope_error = abs(result.gradients["x"] + np.sin(x)).max()
    terms = result.outputs["terms"]
    print(f"|x| <= {reach:<4} {terms:3} terms, value error {value_error:.1e}, derivative error {slope_error:.1e}")
