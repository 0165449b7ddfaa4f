"""Code for a class of sizes: when it is built, whom it serves, and what it does when the data is not as it assumed."""

import threading

import numpy as np
import pytest
from programs import compiled

from gradpipe.cpu import load
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.statements import writes
from gradpipe.passes.order import streamline
from gradpipe.runtime import dispatch


def rows(**settings):
    return compiled({"x": ["N", "D"]}, {"y": "sum(sin(x))"}, settings=settings)


def loaded(program):
    return [variant.sizes for variant in program._compiler.runners]


def assert_right(program, *shape):
    x = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(program.gradient({"x": x}).gradients["x"], np.cos(x), atol=1e-6)


def wait_for_compiles():
    for thread in threading.enumerate():
        if thread.name == "gradpipe-compile":
            thread.join()


def test_a_first_call_gets_code_for_its_sizes_and_others_are_still_served(tmp_path):
    program = rows(cache_dir=tmp_path)
    assert_right(program, 50_000, 3)
    assert_right(program, 70_000, 3)
    assert_right(program, 40, 3)
    assert loaded(program) == [(49_152, 3)]
    for shape in (50_000, 4), (2, 3), (0, 0):
        assert_right(program, *shape)
    assert loaded(program) == [(49_152, 3), None]


def test_a_new_class_is_built_while_other_code_serves_and_their_number_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "PATIENCE", 0)
    monkeypatch.setattr(dispatch, "MOST_CLASSES", 2)
    program = rows(cache_dir=tmp_path)
    assert_right(program, 2, 2)
    for width in 3, 4, 5:
        for _ in range(2):
            assert_right(program, 32_768, width)
            wait_for_compiles()
    assert loaded(program) == [None, (32_768, 3), (32_768, 4)]

    restarted = rows(cache_dir=tmp_path)
    assert_right(restarted, 32_768, 4)
    assert (loaded(restarted), restarted._compiler.built) == ([(32_768, 4)], 0)


def test_pinned_code_is_the_same_for_all_sizes():
    program = rows(specialise=False)
    assert_right(program, 50_000, 3)
    assert loaded(program) == [None]


@pytest.mark.parametrize("bins", [2, 10**6])
@pytest.mark.parametrize("specialise", [True, False])
def test_a_crowded_element_sums_as_well_as_a_reduction(bins, specialise):
    inputs = {"table": ["B"], "at": {"shape": ["N"], "dtype": "int32"}, "w": ["N"]}
    scatter = {"kind": "scatter", "shape": ["B"], "over": ["p in range(N)"], "at": ["at[p]"], "expr": "w[p]"}
    stages = {"h": scatter, "y": "sum(table[at] * w)"}
    program = compiled(inputs, stages, ["y", "h"], settings={"specialise": specialise})
    result = program.gradient({"table": np.ones(bins), "at": np.ones(10**6), "w": np.full(10**6, 0.1)}, wrt=["table"])
    np.testing.assert_allclose([result.outputs["h"][1], result.gradients["table"][1]], 100_000, rtol=1e-6)


@pytest.mark.parametrize(("rows", "picks"), [(10**6, 1), (2, 10**6)])
def test_only_the_terms_of_one_row_can_crowd_its_elements(rows, picks):
    inputs = {"x": [rows, 2], "at": {"shape": [rows, picks], "dtype": "int32"}}
    program = compiled(inputs, {"y": f"sum(0.1 * x[n, at[n, k]] for n in range({rows}) for k in range({picks}))"})
    result = program.gradient({"x": np.ones((rows, 2)), "at": np.ones((rows, picks))})
    np.testing.assert_allclose(result.gradients["x"][1], [0, 0.1 * picks], rtol=1e-6)
    (variant,) = program._compiler.runners
    written = writes(streamline(*program._compiler.derived(variant)).body)
    assert any(t.name == "crowded" or (t.name, t.dtype) == ("d_x", "float64") for t in written) == (picks > 1)


@pytest.mark.parametrize(
    "stage",
    [
        {"kind": "scatter", "name": "y", "shape": [2], "over": ["p in range(n)"], "at": ["p % 1"], "expr": "w"},
        {"kind": "loop", "steps": "n", "state": [{"name": "s", "init": "w", "next": "s"}]}
        | {"results": [{"name": "y", "of": "s", "mode": "sum"}]},
    ],
)
def test_so_do_computed_subscripts_and_the_steps_of_a_loop(stage):
    program = compiled({"w": [], "n": {"dtype": "int64"}}, [stage], ["y"])
    assert program.forward({"w": 0.1, "n": 10**6}).outputs["y"].flat[0] == pytest.approx(100_000, rel=1e-6)


def test_a_value_that_a_ragged_range_leaves_out_may_be_infinite():
    lower = {"index": ["i", "d"], "expr": "sum(p[i, j] * v[j, d] for j in range(i + 1))"}
    program = compiled({"p": ["T", "T"], "v": ["T", "D"]}, {"y": lower})
    p, v = np.ones((200, 200)), np.ones((200, 40))
    np.testing.assert_array_equal(program.forward({"p": p, "v": v}).outputs["y"], np.tril(p) @ v)
    assert not any(variant.is_cautious for variant in program._compiler.runners)
    v[-1] = np.inf
    np.testing.assert_array_equal(program.forward({"p": p, "v": v}).outputs["y"][:, 0], [*range(1, 200), np.inf])


def test_a_crowded_machine_runs_the_same_parts_on_one_thread(monkeypatch):
    program, x = rows(), np.random.default_rng(0).normal(size=(50_000, 3))
    results = []
    for is_crowded in False, True:
        monkeypatch.setattr(load, "is_crowded", is_crowded.__bool__)
        results.append(program.gradient({"x": x}))
    assert results[0].outputs["y"] == results[1].outputs["y"] == pytest.approx(np.sin(x).sum(), rel=1e-4)
    np.testing.assert_array_equal(results[0].gradients["x"], results[1].gradients["x"])


SPELLINGS = [
    "sum(p[i, j] * w[j] * v[j, d] / 3 for j in range(i + 1))",
    "sum(v[j, d] * p[i, j] * w[j] for j in range(T) if j <= i) / 3",
    "sum((p[i, j] * (w[j] * v[j, d]) if i >= j else 0) for j in range(T)) / 3",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_spellings_of_a_product_all_become_contractions(text):
    program = compiled({"p": ["T", "T"], "w": ["T"], "v": ["T", "D"]}, {"y": {"index": ["i", "d"], "expr": text}})
    p, w, v = (np.random.default_rng(0).normal(size=shape) for shape in ((200, 200), 200, (200, 40)))
    result = program.gradient({"p": p, "w": w, "v": v}, {"y": v})
    np.testing.assert_allclose(result.outputs["y"], np.tril(p) * w @ v / 3, atol=1e-4)
    np.testing.assert_allclose(result.gradients["p"], np.tril(v @ v.T) * w / 3, atol=1e-4)
    (variant,) = program._compiler.runners
    body = streamline(*program._compiler.derived(variant)).body
    assert sum(is_contraction(Nest.of(statement)) for statement in body) == 3
