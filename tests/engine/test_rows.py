"""Short rows, which vector lanes load and store whole. Small integers make every order of summing exact."""

import numpy as np
import pytest
from programs import compiled_without, pipeline


def columns(name, width):
    return ", ".join(f"{name}[:, {k}] * x[:, {(k + 1) % width}]" for k in range(width))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 4, 7])
def test_rows_that_are_gathered_scattered_and_interleaved(width, dtype):
    inputs = {"table": ["K", width], "x": ["N", width], "at": {"shape": ["N"], "dtype": "int32"}}
    stages = {"y": f"stack([{columns('table[at]', width)}], axis=1)"}
    program = compiled_without(pipeline(inputs, stages, dtype=dtype, estimates={"N": 100_000}), specialise=False)
    random = np.random.default_rng(0)
    for n in 1001, 64, 5, 0:
        table, x, seed = (random.integers(-9, 9, (rows, width)).astype(dtype) for rows in (3, n, n))
        at, d_table = random.integers(3, size=n), np.zeros_like(table)
        np.add.at(d_table, at, seed * np.roll(x, -1, 1))
        result = program.gradient({"table": table, "x": x, "at": at}, {"y": seed})

        np.testing.assert_array_equal(result.outputs["y"], table[at] * np.roll(x, -1, 1))
        np.testing.assert_array_equal(result.gradients["table"], d_table)
        np.testing.assert_array_equal(result.gradients["x"], np.roll(seed * table[at], 1, 1))


@pytest.mark.parametrize("length", [9, 14, 20, 21, 31])
def test_a_short_loop_ends_with_part_of_a_vector(length):
    program = compiled_without(pipeline({"x": ["N", length]}, {"y": "sum(x * x, axis=1) + max(x, axis=1)"}))
    x = -1.0 - np.random.default_rng(0).permuted(np.tile(np.arange(length), (50, 1)), axis=1)
    result = program.gradient({"x": x}, {"y": np.ones(50)})

    np.testing.assert_array_equal(result.outputs["y"], (x * x).sum(1) - 1)
    np.testing.assert_array_equal(result.gradients["x"], 2 * x + (x == -1))
