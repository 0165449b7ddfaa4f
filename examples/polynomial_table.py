"""A cubic and a table lookup, differentiated in the layout of Halide's gradient generators."""

import numpy as np
from support import PIPELINES

import gradpipe

pipeline = gradpipe.compile(PIPELINES / "polynomial_table.json")
x = np.arange(4)
inputs = {"a": x, "b": x, "c": x, "table": 255 - np.arange(256), "keys": 10 * x}
cotangents = {"_grad_loss_for_cubic": np.ones(4), "_grad_loss_for_found": np.ones(4)}
result = pipeline.gradient(inputs, cotangents, layout="per_output")

with np.printoptions(threshold=8, edgeitems=2):
    for name, values in (result.outputs | result.gradients).items():
        print(f"{name:34} {values.dtype!s:8} {values}")
