"""Constraints, on problems from Hock and Schittkowski, "Test Examples for Nonlinear Programming Codes" (1981)."""

import re

import numpy as np
import pytest
from programs import compiled

import gradpipe

ROOT = np.sqrt(2)
# The loss, the equalities (= 0), the inequalities (>= 0), the bounds, the start, and the published optimum.
PROBLEMS = {
    6: ("(1 - x1)**2", ["10 * (x2 - x1**2)"], [], {}, [-1.2, 1], 0),
    7: ("log(1 + x1**2) - x2", ["(1 + x1**2)**2 + x2**2 - 4"], [], {}, [2, 2], -np.sqrt(3)),
    14: ("(x1 - 2)**2 + (x2 - 1)**2", ["x1 - 2 * x2 + 1"], ["1 - x1**2 / 4 - x2**2"], {}, [2, 2], 9 - 2.875 * 7**0.5),
    21: ("0.01 * x1**2 + x2**2 - 100", [], ["10 * x1 - x2 - 10"], {"lower": [2, -50], "upper": 50}, [-1, -1], -99.96),
    29: ("-x1 * x2 * x3", [], ["48 - x1**2 - 2 * x2**2 - 4 * x3**2"], {}, [1, 1, 1], -16 * ROOT),
    39: ("-x1", ["x2 - x1**3 - x3**2", "x1**2 - x2 - x4**2"], [], {}, [2, 2, 2, 2], -1),
    40: ("-x1 * x2 * x3 * x4", ["x1**3 + x2**2 - 1", "x1**2 * x4 - x3", "x4**2 - x2"], [], {}, [0.8] * 4, -0.25),
    71: (
        "x1 * x4 * (x1 + x2 + x3) + x3",
        ["sum(x * x) - 40"],
        ["prod(x) - 25"],
        {"lower": 1, "upper": 5},
        [1, 5, 5, 1],
        17.0140173,
    ),
    100: (
        "(x1 - 10)**2 + 5 * (x2 - 12)**2 + x3**4 + 3 * (x4 - 11)**2 + 10 * x5**6 + 7 * x6**2 + x7**4"
        " - 4 * x6 * x7 - 10 * x6 - 8 * x7",
        [],
        [
            "127 - 2 * x1**2 - 3 * x2**4 - x3 - 4 * x4**2 - 5 * x5",
            "282 - 7 * x1 - 3 * x2 - 10 * x3**2 - x4 + x5",
            "196 - 23 * x1 - x2**2 - 6 * x6**2 + 8 * x7",
            "-4 * x1**2 - x2**2 + 3 * x1 * x2 - 2 * x3**2 - 5 * x6 + 11 * x7",
        ],
        {},
        [1, 2, 0, 4, 0, 1, 1],
        680.6300573,
    ),
    106: (
        "x1 + x2 + x3",
        [],
        [
            "1 - 0.0025 * (x4 + x6)",
            "1 - 0.0025 * (x5 + x7 - x4)",
            "1 - 0.01 * (x8 - x5)",
            "x1 * x6 - 833.33252 * x4 - 100 * x1 + 83333.333",
            "x2 * x7 - 1250 * x5 - x2 * x4 + 1250 * x4",
            "x3 * x8 - 1250000 - x3 * x5 + 2500 * x5",
        ],
        {"lower": [100, 1000, 1000] + [10] * 5, "upper": [10000] * 3 + [1000] * 5},
        [5000, 5000, 5000, 200, 350, 150, 225, 425],
        7049.248,  # the book's 7049.33 has since been bettered
    ),
}


def solved(loss, equalities, inequalities, bounds, start, dtype="float64", **request):
    texts = {"loss": loss} | {f"c{k}": text for k, text in enumerate(equalities + inequalities)}
    stages = {name: re.sub(r"x(\d)", r"x[\1 - 1]", text) for name, text in texts.items()}
    constraints = [
        {"output": name, "lower": 0, "upper": 0 if k < len(equalities) else None}
        for k, name in enumerate(list(stages)[1:])
    ]
    model = compiled({"x": [len(start)]}, stages, list(stages), dtype)
    return model.minimize({"x": start}, bounds={"x": bounds}, constraints=constraints, progress=False, **request)


@pytest.mark.parametrize("number", PROBLEMS)
def test_published_optima(number):
    *problem, optimum = PROBLEMS[number]
    job = solved(*problem)
    assert (job.stop_reason, job.warnings) == ("converged", [])
    assert job.loss == job.outputs["loss"] == pytest.approx(optimum, rel=1e-7, abs=1e-12)
    assert job.violation < 1e-7 * max(np.abs(problem[-1]))


def test_float32():
    *problem, optimum = PROBLEMS[71]
    job = solved(*problem, dtype="float32")
    assert (job.stop_reason, job.loss) == ("converged", pytest.approx(optimum, rel=1e-4))


def test_an_infeasible_problem_says_so():
    job = solved("x1 + x2", [], ["1 - x1**2 - x2**2", "x1 - 2"], {}, [0, 0])
    assert (job.status, job.stop_reason) == ("failed", "infeasible")
    assert job.violation > 0.5


@pytest.fixture(scope="module")
def apart():
    stages = {"loss": "sum((x - centre)**2)", "gap": "x[0] - x[1]"}
    return compiled({"x": [2], "centre": {"differentiable": False}}, stages, list(stages), "float64")


@pytest.mark.parametrize("start", [0, 1e9])
def test_a_constraint_far_from_the_origin(apart, start):
    job = apart.minimize({"x": [start] * 2, "centre": 1e9}, constraints=[{"output": "gap", "lower": 1}], progress=False)
    assert (job.stop_reason, job.loss) == ("converged", pytest.approx(0.5, rel=1e-4))


def test_sides_far_smaller_than_the_start_are_not_taken_as_met(apart):
    sides = [{"output": "gap", "lower": 2e-12}, {"output": "gap", "upper": 1e-12}]
    assert apart.minimize({"x": [1, 0], "centre": 0}, constraints=sides, progress=False).stop_reason == "infeasible"


def test_a_weak_penalty_does_not_let_a_small_can_collapse():
    job = solved("x1 * (x1 + x2)", ["x1**2 * x2 - 2e-6"], [], {"lower": 0}, [1, 1])
    assert (job.stop_reason, job.solution["x"]) == ("converged", pytest.approx([0.01, 0.02]))


@pytest.fixture(scope="module")
def shares():
    stages = {"r": "p - y", "total": "sum(p)", "rises": {"index": ["i"], "shape": ["N - 1"], "expr": "p[i + 1] - p[i]"}}
    return compiled({"p": ["N"], "y": {"shape": ["N"], "differentiable": False}}, stages, list(stages), "float64")


def test_least_squares_with_tensor_constraints_and_their_covariance(shares):
    constraints = [{"output": "total", "lower": 6, "upper": 6}, {"output": "rises", "lower": [0, 0]}]
    job = shares.minimize({"p": [0, 0, 0], "y": [2, 1, 6]}, method="least_squares", constraints=constraints)
    assert (job.stop_reason, job.solution["p"]) == ("converged", pytest.approx([0.5, 0.5, 5]))
    free = np.array([1, 1, -2]) / np.sqrt(6)
    assert job.covariance == pytest.approx(np.outer(free, free) * 2 * job.loss / 2)


@pytest.mark.parametrize(
    ("constraint", "pointer"),
    [
        ("total", "/constraints/0"),
        ({"output": "total"}, "/constraints/0"),
        ({"output": "totl", "lower": 0}, "/constraints/0/output"),
        ({"output": "total", "lower": 1, "upper": 0}, "/constraints/0"),
        ({"output": "rises", "upper": [1, 2, 3]}, "/constraints/0/upper"),
    ],
)
def test_a_bad_constraint_is_named(shares, constraint, pointer):
    with pytest.raises(gradpipe.Error) as caught:
        shares.minimize({"p": [0, 0, 0], "y": [2, 1, 6]}, method="least_squares", constraints=[constraint])
    assert (caught.value.code, caught.value.pointer) == ("invalid_request", pointer)
