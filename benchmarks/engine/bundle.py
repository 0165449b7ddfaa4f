"""A bundle adjustment: where cameras and points are, from where each camera saw some of the points."""

from functools import partial

import numpy as np
from benchmarks.measuring import compare, print_header, print_row, resident_megabytes, run_fresh, seconds

import gradpipe
from gradpipe.results import Arrays

OBSERVATIONS, UNKNOWNS = 200_000, 60_000
NOISE = 0.5  # pixels

# A camera is a rotation vector, a translation, a focal length and two coefficients of radial distortion.
PIPELINE = {
    "inputs": [
        {"name": "cameras", "dtype": "float64", "shape": ["C", 9]},
        {"name": "points", "dtype": "float64", "shape": ["P", 3]},
        {"name": "camera_of", "dtype": "int64", "shape": ["M"]},
        {"name": "point_of", "dtype": "int64", "shape": ["M"]},
        {"name": "seen", "dtype": "float64", "shape": ["M", 2], "differentiable": False},
    ],
    "stages": [
        {"name": "c", "expr": "cameras[camera_of]"},
        {"name": "x", "expr": "points[point_of]"},
        {"name": "angle", "expr": "norm(c[:, :3], axis=1, keepdims=True)"},
        {"name": "k", "expr": "c[:, :3] / angle"},
        {"name": "across", "expr": "roll(k, -1, 1) * roll(x, 1, 1) - roll(k, 1, 1) * roll(x, -1, 1)"},
        {"name": "along", "expr": "k * sum(k * x, axis=1, keepdims=True)"},
        {"name": "q", "expr": "along + (x - along) * cos(angle) + across * sin(angle) + c[:, 3:6]"},
        {"name": "u", "expr": "q[:, :2] / q[:, 2:]"},
        {"name": "r2", "expr": "sum(u**2, axis=1, keepdims=True)"},
        {"name": "misfit", "expr": "c[:, 6:7] * (1 + r2 * (c[:, 7:8] + r2 * c[:, 8:])) * u - seen"},
    ],
    "outputs": ["misfit"],
}


def bundle() -> None:
    """A bundle adjustment of 200,000 observations and 60,000 unknowns, by `least_squares`."""
    print_header("cameras", "gradient, ms", "sparse Jacobian / gradient", "fit, s", "steps", "peak MB", "z, rms")
    for cameras in 50, 500:
        gradient, jacobian = run_fresh(time_jacobian, cameras).values()
        print_row(str(cameras), 1e3 * gradient, jacobian / gradient, *run_fresh(fit, cameras))


def scene(compiled: gradpipe.CompiledPipeline, cameras: int) -> tuple[Arrays, Arrays]:
    """The truth, and a start near it. Any camera may see any point, which makes the most work for a factorisation."""
    rng, points = np.random.default_rng(0), UNKNOWNS // 3 - 3 * cameras
    spread = np.array([1, 1, 1, 0.3, 0.3, 0.3, 50, 0.01, 0.001])
    truth = {
        "cameras": [0, 0, 0, 0, 0, 6, 800, 0, 0] + spread * rng.normal(size=(cameras, 9)),
        "points": rng.uniform(-2, 2, (points, 3)),
        "camera_of": rng.integers(cameras, size=OBSERVATIONS),
        "point_of": np.arange(OBSERVATIONS) % points,
        "seen": np.zeros((OBSERVATIONS, 2)),
    }
    truth["seen"] = compiled.forward(truth).outputs["misfit"] + NOISE * rng.normal(size=(OBSERVATIONS, 2))
    start = {"cameras": truth["cameras"] + 0.05 * spread * rng.normal(size=(cameras, 9))}
    return truth, truth | start | {"points": truth["points"] + 0.05 * rng.normal(size=(points, 3))}


def time_jacobian(cameras: int) -> dict[str, float]:
    compiled = gradpipe.compile(PIPELINE, "cpu")
    _, start = scene(compiled, cameras)
    return compare(
        gradient=partial(compiled.gradient, start, {"misfit": start["seen"]}),
        jacobian=partial(compiled.jacobian, start, sparse=True),
    )


def fit(cameras: int) -> tuple[float, str, float, float]:
    """Two cameras are held, which fixes the frame. The last figure is 1 if the standard errors are right."""
    compiled, jobs = gradpipe.compile(PIPELINE, "cpu"), []
    truth, start = scene(compiled, cameras)
    is_held = np.arange(cameras)[:, None] < 2
    sides = {"lower": -np.inf, "upper": np.inf}
    bounds = {"cameras": {side: np.where(is_held, truth["cameras"], far) for side, far in sides.items()}}
    taken = seconds(lambda: jobs.append(compiled.minimize(start, None, "least_squares", bounds, progress=False)))
    (job,) = jobs
    if job.stop_reason != "converged":
        raise SystemExit(f"The fit ended as {job.stop_reason}: {job.warnings}")
    errors = (job.solution["points"] - truth["points"]) / job.standard_errors["points"]
    return taken, str(job.step), resident_megabytes("VmHWM"), float(np.sqrt(np.mean(errors**2)))
