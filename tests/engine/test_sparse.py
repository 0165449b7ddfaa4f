"""Sparse Jacobians and Hessians: their values against dense ones, their patterns, and how few sweeps they take."""

import numpy as np
import pytest
from programs import compiled
from scipy.sparse import diags_array, random_array

from gradpipe import Error
from gradpipe.runtime.matrices import sparse
from gradpipe.runtime.matrices.sweeps import Matrix, Side, Sweep

RANDOM = np.random.default_rng(0)
X, AT = RANDOM.normal(size=12), {"dtype": "int64", "shape": ["M"]}
EACH = {"index": ["i"], "shape": ["N"]}


def known(values):
    """A matrix whose products SciPy computes, and a list that gets the directions of each."""
    counts = []

    def sweep(of, source, target):
        def run(seeds):
            counts.append(seeds[0].shape[1])
            return {target: of @ seeds[0]}

        def run_bits(seeds):
            np.bitwise_or.at(reached := np.zeros(of.shape[0], np.int64), of.row, seeds[0][of.col])
            return [reached]

        return Sweep(Side({source: np.zeros(of.shape[1])}), Side({target: np.zeros(of.shape[0])}), run, run_bits)

    return Matrix("Jacobian", sweep(values.tocoo(), "x", "y"), sweep(values.T.tocoo(), "y", "x"), ()), counts


def banded(n):
    return diags_array([RANDOM.normal(size=n - abs(k)) for k in (-1, 0, 1)], offsets=(-1, 0, 1)).tolil()


def arrowhead(n):
    values = banded(n)
    values[7, :], values[:, 9] = RANDOM.normal(size=n), RANDOM.normal(size=(n, 1))
    return values


@pytest.mark.parametrize(
    ("values", "most"),
    [
        (banded(5000), 3),
        (arrowhead(9000), 6),
        (random_array((3000, 5000), density=0.0005, rng=1), 16),
        (random_array((3, 5000), density=0.5, rng=1), 3),
        (random_array((150, 140), density=1, rng=1), 144),
        (random_array((70, 70), density=0), 0),
        (random_array((0, 70), density=0), 0),
    ],
)
def test_a_matrix_is_recovered_exactly_from_few_directions(values, most):
    matrix, counts = known(values)
    block = sparse.planned(matrix, 2**30).blocks(matrix)["y/x"]
    assert (block.nnz, (block != values).nnz) == (values.nnz, 0)
    assert sum(counts) <= most


def test_too_many_entries_are_refused():
    with pytest.raises(Error, match="sparse Jacobian has at least") as caught:
        sparse.planned(known(banded(5000))[0], 10**5)
    assert caught.value.code == "too_large"


def assert_equals_dense(program, route, inputs):
    dense, blocks = (getattr(getattr(program, route)(inputs, sparse=way), f"{route}s") for way in (False, True))
    assert list(blocks) == list(dense)
    for key, block in blocks.items():
        assert block.dtype == dense[key].dtype
        np.testing.assert_allclose(block.toarray().reshape(dense[key].shape), dense[key], atol=1e-9)
    return sum(block.nnz for block in blocks.values())


LOOP = {"kind": "loop", "steps": 2, "state": [{"name": "y", "init": "x", "next": "sin(y) + roll(y, 1)"}]}
ROOT = {"kind": "root", "state": [{"name": "y", "init": "0", "residual": "y + y**3 - x[i]"}]} | EACH
ODE = {"kind": "ode", "times": "[0, 1]", "state": [{"name": "y", "init": "1", "rate": "x[i] * y"}]} | EACH


@pytest.mark.parametrize(
    ("stage", "entries"),
    [
        ({"expr": "where(x > 0, relu(x), roll(x, 1)**2)"}, 24),
        ({"expr": "sum(x[i] * x[k] for k in range(N) if abs(i - k) < 2)"} | EACH, 34),
        ({"expr": "x[i + 1] if x[i] < 990 - 91 * i else x[i]"} | EACH, 23),  # the last would be out of bounds
        ({"expr": "max(reshape(x, (4, 3)), axis=1)"}, 4),
        ({"expr": "inv(reshape(x, (3, 2, 2)))"}, 48),
        ({"expr": "rfft(reshape(x, (3, 4)))"}, 36),
        (LOOP, 36),
        (ROOT, 12),
        (ODE, 24),  # the first time is reached by a step of 0
    ],
)
def test_the_pattern_follows_the_program(stage, entries):
    program = compiled({"x": ["N"]}, [stage if "kind" in stage else {"name": "y"} | stage], ["y"], "float64")
    for x in (-np.abs(X), X[::-1]):
        assert assert_equals_dense(program, "jacobian", {"x": x}) == entries


def test_the_pattern_is_found_again_when_the_integers_change_in_place():
    program = compiled({"x": ["N"], "w": [], "at": AT}, {"y": "w * x[at]**2"}, dtype="float64")
    inputs = {"x": X, "w": 2, "at": np.array([3, 3, 0, 7])}
    assert assert_equals_dense(program, "jacobian", inputs) == 8
    inputs["at"][1] = 11
    program.jacobian(inputs, sparse=True).jacobians["y/x"].indices[:] = 0  # the caller's own copy
    assert assert_equals_dense(program, "jacobian", inputs) == 8
    with pytest.raises(Error, match="x"):
        program.jacobian(inputs | {"at": [12]}, sparse=True)


def test_a_hessian_with_a_full_row():
    program = compiled({"x": ["N"], "s": []}, {"e": "exp(s) * sum(diff(x)**4) + sum(x)"}, dtype="float64")
    assert assert_equals_dense(program, "hessian", {"x": RANDOM.normal(size=40), "s": 0.3}) == 118 + 2 * 40 + 1


def test_complex_ends():
    program = compiled({"z": ["N"]}, {"y": "z * conj(roll(z, 1))", "a": "abs(z)"}, ["y", "a"], "complex64")
    assert assert_equals_dense(program, "jacobian", {"z": [1 + 2j, 3 - 1j, 2j]}) == 12 + 3
