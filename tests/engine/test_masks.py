"""Products under a mask, however it is spelled. They skip what it hides, and still mean what they say."""

from dataclasses import replace

import numpy as np
import pytest
from programs import OPTIONAL, compiled_without, compiler, pipeline

import gradpipe
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.nests import Nest
from gradpipe.passes.order import streamline
from gradpipe.runtime.variants import Variant

INPUTS = {"q": ["T", "D"], "k": ["T", "D"], "v": ["T", "D"], "m": {"shape": ["T", "T"], "differentiable": False}}
DOT, SCORES = "sum(q[i,d] * k[j,d] for d in range(D)) / 8", "q @ k.T / 8"
ROWS, COLUMNS = "arange(T)[:, None]", "arange(T)"


def over(index, expr):
    return {"index": list(index), "shape": ["D" if var == "d" else "T" for var in index], "expr": expr}


def weighted(clause):
    return {
        "s": over("ij", DOT),
        "z": over("i", f"logsumexp(s[i,j] for j in {clause})"),
        "y": over("id", f"sum(exp(s[i,j] - z[i]) * v[j,d] for j in {clause})"),
    }


TRIANGLES = {
    "range": weighted("range(i + 1)"),
    "later": weighted("range(i, T)"),
    "generator": weighted("range(T) if j <= i + 5"),
    "stage": {"s": over("ij", f"{DOT} if j <= i else -inf"), "y": "softmax(s) @ v"},
    "band": {"s": over("ij", f"{DOT} if abs(i - j) <= 70 else -inf"), "y": "softmax(s) @ v"},
    "inverted": {"y": f"softmax(where({ROWS} < {COLUMNS}, -inf, {SCORES})) @ v"},
    "named": {"seen": f"{ROWS} >= {COLUMNS}", "y": f"softmax(where(seen, {SCORES}, -1e9)) @ v"},
    "numbers": {"y": f"softmax(where(tril(ones((T, T))) > 0, {SCORES}, -inf)) @ v"},
    "zeros": {"y": f"triu({SCORES}, 1) @ v"},
}
DATA = {
    "where": {"y": f"softmax(where(m > 0, {SCORES}, -1e9)) @ v"},
    "guard": weighted("range(T) if m[i,j] > 0"),
    "lengths": weighted("range(1 + int64(9 * abs(m[i,0])))"),
}


def products(stages):
    built = compiler(INPUTS, stages, ["y"], estimates={"T": 300, "D": 40})
    derived = built.derived(Variant(("q", "k", "v"), ("y",)), replace(built.setting, may_assume=True))
    return [box for box in map(Nest.of, streamline(*derived).body) if is_contraction(box)]


@pytest.mark.parametrize("name", TRIANGLES)
def test_all_six_products_leave_out_what_a_triangle_hides(name):
    assert [box.is_box for box in products(TRIANGLES[name])] == [False] * 6


@pytest.mark.parametrize("name", DATA)
def test_all_six_products_can_be_tiled_under_a_mask_in_the_data(name):
    assert len(products(DATA[name])) == 6


def assert_unchanged(stages, **changes):
    source, random = pipeline(INPUTS, stages, ["y"], dtype="float64"), np.random.default_rng(0)
    fast, bare = compiled_without(source), compiled_without(source, OPTIONAL, specialise=False)
    for t in 203, 144, 47:  # the code for the first serves the others
        arrays = {name: random.normal(size=(t, t if name == "m" else 37)) for name in INPUTS}
        for name, (index, value) in changes.items():
            arrays[name][index] = value
        seed = {"y": random.normal(size=(t, 37))}
        result, wanted = fast.gradient(arrays, seed), bare.gradient(arrays, seed)
        for key, array in (wanted.outputs | wanted.gradients).items():
            np.testing.assert_allclose((result.outputs | result.gradients)[key], array, 1e-9, 1e-9, err_msg=key)


@pytest.mark.parametrize("stages", [*TRIANGLES.values(), *DATA.values()], ids=[*TRIANGLES, *DATA])
def test_a_mask_changes_no_result(stages):
    assert_unchanged(stages)


@pytest.mark.parametrize("name", ["range", "stage", "zeros"])
def test_an_infinite_value_reaches_just_the_rows_that_it_would(name):
    assert_unchanged(TRIANGLES[name], v=((40, 3), np.inf))


def test_a_hidden_score_counts_where_the_others_are_lower_still():
    assert_unchanged({"s": over("ij", f"{DOT} - 1000 if j <= i else -1000"), "y": "softmax(s) @ v"})


def test_what_a_mask_in_the_data_hides_may_be_nan():
    assert_unchanged(DATA["guard"], k=(7, np.nan), v=(7, np.nan), m=((..., 7), 0))


def test_a_length_beyond_the_padding_is_still_an_error():
    arrays = {name: np.ones((200, 200 if name == "m" else 40)) for name in INPUTS}
    arrays["m"][150, 0] = 30
    stages = {"y": over("id", "sum(exp(m[i,j]) * v[j,d] for j in range(int64(9 * m[i,0])))")}
    with pytest.raises(gradpipe.Error, match="whose length is 200"):
        compiled_without(pipeline(INPUTS, stages, ["y"])).forward(arrays)


LOWER = {"s": over("ij", "m[i,j] * q[i,0] if j <= i else 0")}


@pytest.mark.parametrize("term", ["s[i,j] + k[i,0] - v[i,0]", "log(k[i,0] + s[i,j]**2)"])
def test_a_term_that_is_zero_only_by_chance_keeps_its_derivative(term):
    stages = LOWER | {"y": over("id", f"sum({term} for j in range(T))")}
    assert_unchanged(stages, k=(..., 1), v=(..., 1))


def test_a_scan_may_read_a_masked_stage():
    scan = over("ij", "m[i,j] + 0.1 * s[i,j] * h[i-1,0]") | {"kind": "scan", "boundary": "zero"}
    assert_unchanged(LOWER | {"h": scan, "y": "h @ v"})


def test_a_wrong_assumption_causes_no_false_error():
    stages = {
        "s": over("ij", "m[i,j] if j <= i else -1000"),
        "u": over("i", "sum(exp(s[i,j] - q[i,0]) for j in range(T))"),
        "y": over("i", "v[int64(u[i]) - T, 0]"),
    }
    arrays = {name: np.full((300, 300 if name == "m" else 1), -1000) for name in INPUTS}
    np.testing.assert_array_equal(compiled_without(pipeline(INPUTS, stages, ["y"])).forward(arrays).outputs["y"], -1000)
