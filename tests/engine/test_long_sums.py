import math

import numpy as np
from programs import compiled


def test_a_long_float64_sum_is_blocked():
    program = compiled({"v": [], "n": {"dtype": "int64"}}, {"y": "sum(v for i in range(n))"}, dtype="float64")
    total = program.forward({"v": 0.1, "n": 10**7}).outputs["y"]
    assert abs(total - math.fsum(np.full(10**7, 0.1))) < 2e-7  # a running sum in each lane is 1e-5 off


def test_a_long_sum_inside_a_range_from_the_data_is_widened():
    inputs = {"ends": {"shape": [2], "dtype": "int64"}, "x": ["N"], "w": ["P"]}
    program = compiled(inputs, {"y": "sum(abs(w[p] + x[n]) for p in range(ends[0], ends[1]) for n in range(N))"})
    arrays = {"ends": [0, 2], "x": np.ones(5_000_000), "w": [1, 1]}
    np.testing.assert_allclose(program.gradient(arrays, {"y": 0.1}).gradients["w"], 500_000, rtol=2e-6)


def test_a_long_sum_inside_a_vector_loop_is_as_accurate_as_any():
    program = compiled({"x": ["N", "K"]}, {"y": "sum(abs(x), axis=0)"})
    np.testing.assert_allclose(program.forward({"x": np.full((500_000, 40), 0.1)}).outputs["y"], 50_000, rtol=2e-6)
