"""Least squares against NIST's certified values."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gradpipe

MODELS = {
    "Misra1a": "b[0] * (1 - exp(-b[1] * x))",
    # NIST grades these three as of higher difficulty.
    "MGH09": "b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3])",
    "Thurber": "(b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3) / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)",
    "Eckerle4": "b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2)",
}


@cache
def compiled(name):
    shapes = {"b": ["P"], "x": ["N"], "y": ["N"]}
    return gradpipe.compile(
        {
            "inputs": [{"name": key, "dtype": "float64", "shape": shape} for key, shape in shapes.items()],
            "stages": [{"name": "residuals", "expr": f"{MODELS[name]} - y"}],
            "outputs": ["residuals"],
        }
    )


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_certified_parameters_and_standard_deviations(name, start):
    problem = json.loads((Path(__file__).parent / "nist.json").read_text())[name]
    inputs = {"b": problem["starts"][start], "x": problem["x"], "y": problem["y"]}

    job = compiled(name).minimize(inputs, wrt=["b"], method="least_squares")

    assert (job.status, job.stop_reason) == ("succeeded", "converged")
    np.testing.assert_allclose(job.solution["b"], problem["parameters"], rtol=5e-7)
    np.testing.assert_allclose(np.sqrt(np.diag(job.covariance)), problem["deviations"], rtol=5e-5)
