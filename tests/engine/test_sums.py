import math

import numpy as np
from programs import compiled


def test_a_long_float64_sum_is_blocked():
    program = compiled({"v": [], "n": {"dtype": "int64"}}, {"y": "sum(v for i in range(n))"}, dtype="float64")
    total = program.forward({"v": 0.1, "n": 10**7}).outputs["y"]
    assert abs(total - math.fsum(np.full(10**7, 0.1))) < 2e-7  # a running sum in each lane is 1e-5 off
