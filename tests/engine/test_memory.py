"""What fusion and checkpoints save is shown by runs that succeed under a limit which the plain way would break."""

import numpy as np
import pytest
from programs import compiled

from gradpipe.runtime.buffers import release_idle

MIB = 2**20


@pytest.fixture(autouse=True)
def no_idle_buffers():
    release_idle()


@pytest.mark.parametrize("width", [3, "D"])
def test_no_pairwise_intermediate_is_stored(width):
    stages = {
        "distance": {"index": ["i", "j"], "expr": f"sum((x[i,c] - x[j,c])**2 for c in range({width}))"},
        "energy": "sum(exp(-distance))",
    }
    x = np.random.default_rng(0).normal(size=(4000, 3))
    program = compiled({"x": ["N", width]}, stages, settings={"max_memory_bytes": 24 * MIB})  # the pairs take 64 MB

    gradient = program.gradient({"x": x}).gradients["x"]

    gaps = x[:5, None] - x
    expected = (-4 * gaps * np.exp(-(gaps**2).sum(-1, keepdims=True))).sum(1)
    np.testing.assert_allclose(gradient[:5], expected, atol=2e-3)


def test_nearest_neighbours_are_found_without_storing_the_pairs():
    stages = {
        "distance": {"index": ["i", "j"], "expr": "sum((x[i,c] - z[j,c])**2 for c in range(3))"},
        "loss": "sum(min(distance[i,j] for j in range(M)) for i in range(N))"
        " + sum(min(distance[i,j] for i in range(N)) for j in range(M))",
    }
    x, z = np.random.default_rng(0).normal(size=(2, 2000, 3))
    limit = {"max_memory_bytes": 8 * MIB}  # the pairs take 16 MB
    program = compiled({"x": ["N", 3], "z": ["M", 3]}, stages, settings=limit)

    gradient = program.gradient({"x": x, "z": z}).gradients["x"]

    distance = ((x[:, None] - z) ** 2).sum(-1)
    expected = 2 * (x - z[distance.argmin(1)])
    np.add.at(expected, distance.argmin(0), 2 * (x[distance.argmin(0)] - z))
    np.testing.assert_allclose(gradient, expected, atol=1e-4)


DRIFT = {
    "kind": "loop",
    "steps": "T",
    "state": [{"name": "u", "init": "x", "next": "moved", "boundary": "wrap"}],
    "stages": [{"name": "moved", "index": ["i"], "shape": ["N"], "expr": "u[i] + 1e-4 * sin(u[i - 1])"}],
}


@pytest.mark.parametrize("tape_bytes", [MIB, 64_000], ids=["checkpoints", "checkpoints of checkpoints"])
def test_a_long_loop_stays_within_its_budget_and_keeps_its_gradient(tape_bytes):
    x, steps = np.linspace(-1, 1, 1000), 10_001  # 80 MB of states
    settings = {"tape_bytes": tape_bytes, "max_memory_bytes": 4 * MIB}
    program = compiled({"x": ["N"], "T": {"dtype": "int64"}}, [DRIFT], ["u"], dtype="float64", settings=settings)

    gradient = program.gradient({"x": x, "T": steps}, {"u": np.ones(1000)}).gradients["x"]

    states, expected = [x], np.ones(1000)
    for _ in range(steps - 1):
        states.append(states[-1] + 1e-4 * np.sin(np.roll(states[-1], 1)))
    for state in reversed(states):
        expected = expected + 1e-4 * np.cos(state) * np.roll(expected, -1)
    np.testing.assert_allclose(gradient, expected, rtol=1e-10)


@pytest.mark.parametrize("condition", ["any(s > 1)", "max(s) > 1"])
def test_a_tape_grows_with_the_steps_run_and_not_with_the_cap(condition):
    state = {"name": "s", "init": "x", "next": "sqrt(s) - 0.1"}
    loop = {"kind": "loop", "steps": 10**12, "state": [state], "while": condition}
    program = compiled({"x": ["N"]}, [loop], ["s"], dtype="float64", settings={"max_memory_bytes": 4 * MIB})

    result = program.gradient({"x": np.full(10_000, 1.1)}, {"s": np.ones(10_000)})

    np.testing.assert_allclose(result.gradients["x"], 0.25 / np.sqrt(1.1 * (np.sqrt(1.1) - 0.1)))
