"""Compiled code against the interpreter at the ends of each type, where processors trap or disagree."""

from itertools import product

import numpy as np
import pytest
from language.harness import pipeline, results
from pipelines.properties import compiled
from pipelines.strategies import Case

from gradpipe.ir.dtypes import DTYPES, FLOATS, INTEGERS

EITHER = [
    "a + b", "a - b", "a * b", "-a", "a / b", "abs(a)", "sign(a)", "relu(a)", "min(a, b)", "max(a, b)", "a ** 3",
    "clamp(a, b, 2)", "a < b", "a >= b", "a == b", "a != b", "not a", "a if b else b", "isnan(a)", "isinf(a)",
    "min(a)", "max(a)", "argmin(a)", "argmax(a)", "any(a)", "all(a)", "max(a[k] for k in range(3))",
    *(f"{dtype}(a)" for dtype in DTYPES),
]  # fmt: skip
ON_INTEGERS = [
    "a // b if b else 0", "a % b if b else 0", "a // -1", "a // 7", "a % -7", "a % 8", "a // 8", "a & b", "a | b",
    "a ^ b", "~a", "a << b if b >= 0 else 0", "a >> b if b >= 0 else 0", "a ** b if b >= 0 else 0", "sum(a)",
    "prod(a | 1)", "a + 1 > a", "2 * a // 2", "b[a] if 0 <= a < B0 else 0", "b[a % B0]", "uniform(a, b)",
]  # fmt: skip
ON_FLOATS = ["a // b", "a % b", "a ** b", "floor(a)", "ceil(a)", "round(a)", "0 * a", "a - a", "a / a", "sum(a)"]


def edges(dtype):
    if dtype == "bool":
        return [False, True] * 3
    if dtype in FLOATS:
        return [0.0, 0.5, -1.5, 2.5, -1.0, 255.9, -129.0, 2.0**31, -(2.0**63), np.inf, -np.inf, np.nan]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [value for value in (0, 1, -1, 7, -8, 63, 64, low, low + 1, high - 1, high) if value >= low]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", *FLOATS])
def test_every_pair_of_edge_values(dtype):
    a, b = np.array(list(product(edges(dtype), repeat=2)), dtype).T
    texts = EITHER + (ON_FLOATS if dtype in FLOATS else ON_INTEGERS if dtype in INTEGERS else ["a & ~b", "a ^ b"])
    stages = [{"name": f"y{k}", "expr": text} for k, text in enumerate(texts)]
    values = {"a": a, "b": b}
    document = pipeline(stages, values, outputs=[stage["name"] for stage in stages])
    expected, _ = results(document, values)
    actual = compiled(Case(document, values, {}, 0)).forward(values).outputs
    for text, got, wanted in zip(texts, actual.values(), expected.values(), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-37, strict=True, err_msg=text)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=text)
