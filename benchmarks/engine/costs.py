"""What a gradient costs in time and memory: for long loops, for more data, for tiny inputs, and after a restart."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.measuring import (
    call_megabytes,
    compare,
    print_header,
    print_row,
    resident_megabytes,
    run_fresh,
    seconds,
)
from benchmarks.race.contestants import with_gradpipe
from benchmarks.race.workloads import WORKLOADS

import gradpipe

BURGERS = {
    "description": "The energy left in a viscous flow on a ring. Each step's adjoint needs that step's state.",
    "inputs": [{"name": "u0", "dtype": "float64", "shape": ["N"]}, {"name": "steps", "dtype": "int64"}],
    "stages": [
        {
            "kind": "loop",
            "steps": "steps",
            "state": [{"name": "u", "init": "u0", "next": "u + change", "boundary": "wrap"}],
            "stages": [
                {
                    "name": "change",
                    "index": ["i"],
                    "expr": "0.2 * (u[i-1] - 2 * u[i] + u[i+1]) - 0.05 * u[i] * (u[i+1] - u[i-1])",
                }
            ],
        },
        {"name": "energy", "expr": "sum(u * u)"},
    ],
    "outputs": ["energy"],
}
CELLS = 10_000

ROSENBROCK = {
    "inputs": [{"name": "x", "dtype": "float64", "shape": ["N"]}],
    "stages": [{"name": "f", "expr": "sum(100 * (x[i+1] - x[i]**2)**2 + (1 - x[i])**2 for i in range(N - 1))"}],
    "outputs": ["f"],
}

# The time of each of these is in proportion to its data, and a call's memory is large enough to measure.
GROWING = "focal_loss", "layer_norm", "conv_pool", "ssim", "trilinear", "csr_residual", "biquad", "hmm", "kepler"


def tape() -> None:
    """The gradient of a long loop over 80 kB of state, in a fresh process with default settings."""
    print_header("steps", "forward, s", "gradient, s", "gradient / forward", "process's peak, MB", "all states, MB")
    for steps in 5_000, 50_000:
        forward, gradient, peak = run_fresh(simulate, steps)
        print_row(steps, forward, gradient, gradient / forward, peak, steps * CELLS * 8 / 1e6)


def simulate(steps: int) -> tuple[float, float, float]:
    compiled = gradpipe.compile(BURGERS, "cpu")
    u0 = np.sin(np.linspace(0, 2 * np.pi, CELLS, endpoint=False))
    compiled.gradient({"u0": u0, "steps": steps})  # starts the threads, and takes the page faults of the tape
    result = compiled.gradient({"u0": u0, "steps": steps})
    peak = resident_megabytes("VmHWM")
    below, above = (compiled.forward({"u0": u0 * (1 + change), "steps": steps}) for change in (-1e-5, 1e-5))
    slope = (above.outputs["energy"] - below.outputs["energy"]) / 2e-5
    if not np.isclose(result.gradients["u0"] @ u0, slope, rtol=1e-6):
        raise SystemExit(f"The gradient of {steps} steps disagrees with a finite difference.")
    return above.seconds, result.seconds, peak


def growth() -> None:
    """Value and gradient at the race's size, and with ten times the data."""
    print_header("workload", "ms", "ms at ten times", "ratio", "MB", "MB at ten times", "ratio")
    for name in GROWING:
        (short, long), (small, large) = run_fresh(grow, name)
        print_row(name, 1e3 * short, 1e3 * long, long / short, small, large, large / small)


def grow(name: str) -> tuple[list[float], list[float]]:
    workload = WORKLOADS[name]
    compiled = gradpipe.compile(workload.pipeline, "cpu")
    small, large = (partial(compiled.gradient, *workload.draw(scale)) for scale in (1, 10))
    return list(compare(small=small, large=large).values()), [call_megabytes(small), call_megabytes(large)]


def call() -> None:
    """A call in process, from and to NumPy arrays: Rosenbrock's function of four variables."""
    times = run_fresh(call_tiny)
    print_header("call", "microseconds", "over JAX's value and gradient")
    for name, time in times.items():
        print_row(name, 1e6 * time, time / times["jax"])


def call_tiny() -> dict[str, float]:
    import jax

    jax.config.update("jax_enable_x64", True)
    in_jax = jax.jit(jax.value_and_grad(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()))
    compiled, x = gradpipe.compile(ROSENBROCK, "cpu"), np.linspace(-1, 1, 4)
    return compare(
        forward=partial(compiled.forward, {"x": x}),
        gradient=partial(compiled.gradient, {"x": x}),
        jax=lambda: [np.asarray(result) for result in in_jax(x)],
    )


def restart() -> None:
    """Compile and first gradient in a new process, with an empty disk cache and then with the one that it left."""
    print_header("workload", "cold, s", "after a restart, s", "ratio", "cached code, kB")
    rows = []
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            cache = Path(folder)
            cold, warm = (run_fresh(first_gradient, name, cache=cache) for _ in range(2))
            size = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
        rows.append((cold, warm, warm / cold, size / 1e3))
        print_row(name, *rows[-1])
    print_row("median", *map(statistics.median, zip(*rows, strict=True)))


def first_gradient(name: str) -> float:
    workload = WORKLOADS[name]
    return seconds(with_gradpipe(workload, *workload.draw()))
