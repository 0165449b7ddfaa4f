"""Pipelines that each sit just outside what one of the scheduler's passes may do."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradpipe
from gradpipe.language.models import parse_pipeline
from gradpipe.runtime.buffers import release_idle
from gradpipe.runtime.compiled import CompiledPipeline
from gradpipe.runtime.compiler import Compiler
from gradpipe.settings import EngineSettings

FAR = 10**11  # a subscript that no process survives


def tensor(name, shape="", dtype="float64", **fields):
    return {"name": name, "shape": shape.split(), "dtype": dtype} | fields


def stage(name, expr, index="", **fields):
    return {"name": name, "expr": expr, "index": index.split()} | fields


def compiled(inputs, *stages, tape_bytes=2**27, max_memory_bytes=2**32, **fields):
    """Builds only the variants that are called."""
    parsed = parse_pipeline({"inputs": inputs, "stages": list(stages), "outputs": ["y"]} | fields)
    settings = EngineSettings(tape_bytes=tape_bytes, max_memory_bytes=max_memory_bytes)
    return CompiledPipeline(parsed, Compiler(parsed, "cpu", settings))


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize(
    "stages",
    [
        [stage("t", "2 * x[0]", "i", shape=["N"]), stage("y", "t[k[j]]", "j")],
        [stage("t", "x[i]", "i c", shape=["N", 3]), stage("y", "t[0, k[j]]", "j")],
        [stage("t", "x[c] if x[0] > 9 else 0", "c", shape=["N"]), stage("y", "t[k[j]]", "j")],
        [{"kind": "scatter", "name": "y", "shape": ["N"], "over": ["j in range(M)"], "at": ["k[j]"], "expr": "0.0"}],
    ],
)
def test_a_subscript_that_the_value_does_not_need_is_still_checked(stages):
    pipeline = compiled([tensor("x", "N"), tensor("k", "M", "int64")], *stages)
    with pytest.raises(gradpipe.Error, match="index 7") as caught:
        pipeline.forward({"x": random(3), "k": [0, 7]})
    assert caught.value.code == "out_of_bounds"


def test_a_stencils_adjoint_leaves_a_row_outside_the_tensor_alone():
    inputs = [tensor("x", "M N", boundary="zero"), tensor("k", dtype="int64")]
    pipeline = compiled(inputs, stage("y", "sum(x[k, i + 1] for i in range(N))"))
    assert_array_equal(pipeline.gradient({"x": random(2, 3), "k": FAR}).gradients["x"], np.zeros((2, 3)))
    assert_array_equal(pipeline.gradient({"x": random(2, 3), "k": 1}).gradients["x"], [[0, 0, 0], [0, 1, 1]])


def test_an_empty_stencils_adjoint_stores_nothing():
    inputs = [tensor("x", "M N"), tensor("w", "L"), tensor("k", dtype="int64")]
    pipeline = compiled(inputs, stage("y", "sum(x[k, i + 1] * w[i] for i in range(L))"))
    assert_array_equal(pipeline.gradient({"x": random(2, 3), "w": [], "k": FAR}).gradients["x"], np.zeros((2, 3)))


def test_axes_that_are_walked_as_one_are_not_transposed():
    x, w = random(50, 3, 8), random(40)
    inputs = [tensor("x", "N 3 K"), tensor("w", "B")]
    pipeline = compiled(inputs, stage("y", "x[i, c, k] * w[b]", "b k i c"), estimates={"N": 50, "K": 8, "B": 400})
    assert_allclose(pipeline.forward({"x": x, "w": w}).outputs["y"], np.einsum("ick,b->bkic", x, w))


def test_a_triangular_sum_reaches_every_element_of_a_short_axis():
    x, w = random(50, 3), random(40)
    over = ["k in range(B)", "m in range(k)", "i in range(N)", "c in range(3)"]
    scatter = {"kind": "scatter", "name": "y", "shape": ["N", 3], "over": over, "at": ["i", "c"]}
    pipeline = compiled([tensor("x", "N 3"), tensor("w", "B")], scatter | {"expr": "x[i, c] + w[m]"})
    assert_allclose(pipeline.forward({"x": x, "w": w}).outputs["y"], 780 * x + np.cumsum(w)[:-1].sum())


def test_a_range_inside_an_empty_loop_is_not_read():
    inputs = [tensor("x", "N"), tensor("n", "L", "int64"), tensor("m", dtype="int64")]
    total = stage("y", "sum(sin(x[i] + k) for i in range(N) for k in range(n[m]))")
    assert compiled(inputs, total, estimates={"N": 1}).gradient({"x": [], "n": [1], "m": FAR}).outputs["y"] == 0


def test_an_empty_range_whose_length_wraps_is_empty():
    inputs = [tensor("x", "N"), tensor("a", dtype="int64"), tensor("b", dtype="int64")]
    pipeline = compiled(inputs, stage("y", "sum(x[i] for i in range(a, b))"))
    assert pipeline.gradient({"x": random(3), "a": 2**63 - FAR, "b": 5 - 2**63}).outputs["y"] == 0


@pytest.mark.parametrize("step", ["s", str(2**61), str(-(2**61))])
def test_a_range_whose_span_wraps_has_pythons_values(step):
    inputs = [tensor(name, dtype="int64") for name in "abs"]
    pipeline = compiled(inputs, stage("y", f"sum(i // 2**58 + 100 for i in range(a, b, {step}))"))
    ends = [-(2**63), -(2**62) - 1, -1, 0, 2**61, 2**63 - 1]
    for a, b, s in itertools.product(ends, ends, [2**60 + 1, 2**63 - 1, -(2**62), -(2**63)]):
        expected = sum(i // 2**58 + 100 for i in range(a, b, s if step == "s" else int(step)))
        assert pipeline.forward({"a": a, "b": b, "s": s}).outputs["y"] == expected, (a, b, s)


@pytest.mark.parametrize("clauses", ["for i in range(k[9])", "for i in range(3) if k[9 + i] > 0"])
def test_a_sum_of_zeros_still_checks_its_clauses(clauses):
    pipeline = compiled([tensor("k", "N", dtype="int64")], stage("y", f"sum(0.0 {clauses})"))
    with pytest.raises(gradpipe.Error) as caught:
        pipeline.forward({"k": [1, 2]})
    assert caught.value.code == "out_of_bounds"


@pytest.mark.parametrize("batch", [["n"], ["n", "x"]])
def test_an_inputs_shape_may_name_a_batched_scalar(batch):
    x = random(2, 2, 3) if "x" in batch else random(2, 3)
    pipeline = compiled([tensor("n", dtype="int64"), tensor("x", "2 n+1")], stage("y", "sum(x * x)"))
    gradient = pipeline.gradient({"n": [2, 2], "x": x}, batch=batch).gradients["x"]
    assert_allclose(gradient, 2 * x if "x" in batch else 4 * x)
    with pytest.raises(gradpipe.Error) as caught:
        pipeline.gradient({"n": [2, 5], "x": x}, batch=batch)
    assert caught.value.code == "shape_mismatch"


def test_the_jacobian_of_a_stack_as_high_as_the_steps_run():
    loop = {
        "kind": "loop",
        "steps": 100,
        "state": [{"name": "s", "init": "x", "next": "s * 0.5"}],
        "while": "sum(s * s) > 0.01",
        "results": [{"name": "y", "of": "s", "mode": "stack"}],
    }
    jacobian = compiled([tensor("x", "N")], loop).jacobian({"x": [1, 2]}).jacobians["y/x"]
    assert_array_equal(jacobian, [np.eye(2) / 2**step for step in range(6)])


def test_an_empty_result_with_huge_extents_is_refused():
    pipeline = compiled([tensor("x", "N"), tensor("n", dtype="int64")], stage("y", "x[i]", "i j k", shape=list("Nnn")))
    with pytest.raises(gradpipe.Error) as caught:
        pipeline.forward({"x": [], "n": 2**40})
    assert caught.value.code == "too_large"


@pytest.mark.parametrize("tape_bytes", [128, 2**20])
def test_a_products_range_may_start_anywhere(tape_bytes):
    x = 1 + random(300) / 100
    product = stage("y", "prod(x[i - a] for i in range(a, a + N))")
    pipeline = compiled([tensor("x", "N"), tensor("a", dtype="int64")], product, tape_bytes=tape_bytes)
    for start in (0, 7, 1000, -5, -FAR):
        assert_allclose(pipeline.gradient({"x": x, "a": start}).gradients["x"], x.prod() / x)


def reading_a_part(terms, **fields):
    state = [{"name": "t", "init": "x", "next": "t + q"}]
    return {"kind": "loop", "stages": [stage("q", f"sum({terms})")], "state": state} | fields


def test_a_step_may_read_as_much_of_its_state_as_the_element_says():
    x, loop = random(37, 2), reading_a_part("sin(t[j, 0]) for j in range(e)", steps=1, index=["e"], shape=["N"])
    gradient = compiled([tensor("x", "N M")], loop, stage("y", "sum(t)")).gradient({"x": x}).gradients["x"]
    assert_allclose(gradient[:, 0], 37 + x.size * np.cos(x[:, 0]) * np.arange(37)[::-1])


def test_a_loop_of_no_steps_reads_no_range_to_size_its_tape():
    inputs = [tensor("x", "N M"), tensor("n", "L", "int64"), tensor("m", dtype="int64"), tensor("T", dtype="int64")]
    pipeline = compiled(inputs, reading_a_part("sin(t[0, j]) for j in range(n[m])", steps="T"), stage("y", "sum(t)"))
    assert_array_equal(pipeline.gradient({"x": random(2, 2), "n": [1], "m": FAR, "T": 0}).gradients["x"], 1)


def test_subscripts_that_cancel_are_still_masked():
    inputs = [tensor("x", "M 1", boundary="zero"), tensor("k", dtype="int64"), tensor("w", "N")]
    pipeline = compiled(inputs, stage("y", "x[k + i, -i] + w[i]", "i", shape=["N"]))
    assert_array_equal(pipeline.forward({"x": [[5]], "k": FAR, "w": np.ones(50)}).outputs["y"], 1)
    assert pipeline.forward({"x": [[5]], "k": 0, "w": np.ones(50)}).outputs["y"].sum() == 55


@pytest.mark.parametrize("taps", [5, 999_999])
def test_a_long_convolution_without_estimates_is_linear_and_accurate(taps):
    """Were its adjoint gathered over the longer loop, this would take 10**12 steps."""
    x, w = np.full(10**6, 0.1, np.float32), np.ones(taps, np.float32)
    inputs = [tensor("x", "N", "float32"), tensor("w", "K", "float32")]
    pipeline = compiled(inputs, stage("y", "sum(x[i + r] * w[r] for r in range(K))", "i", shape=["N - K + 1"]))
    length = len(x) - taps + 1
    result = pipeline.gradient({"x": x, "w": w}, {"y": np.ones(length)})
    assert_allclose(result.outputs["y"], 0.1 * taps, rtol=1e-5)
    assert_allclose(result.gradients["w"], 0.1 * length, rtol=1e-5)
    assert_array_equal(result.gradients["x"], np.convolve(w, np.ones(length)))


@pytest.mark.parametrize(
    "term",
    [
        "prod(1 + x[j, 0] * s for j in range(m))",
        "prod(1 + x[j, 0] * s for j in range(both[0]))",
        "prod(1 + x[j, 0] * s for j in range(counted))",
        "sum(sin(sum(x[j, d] * s for d in range(D))) for j in range(m))",
    ],
)
def test_a_range_may_shrink_from_step_to_step(term):
    state = [
        {"name": "s", "init": "0.3", "next": "s * 0.5 + sin(q)"},
        {"name": "m", "init": "N", "dtype": "int64", "next": "m // 4"},
        {"name": "both", "init": "N", "dtype": "int64", "shape": [2], "next": "both // 4"},
    ]
    stages = [stage("counted", "sum(1 for j in range(m) if x[j, 0] > 0)"), stage("q", term)]
    loop = {"kind": "loop", "steps": 4, "stages": stages, "state": state}
    pipeline, x = compiled([tensor("x", "N D")], loop, stage("y", "s")), random(4000, 3) / 1000
    along = pipeline.jvp({"x": x}, {"x": x[::-1]}).tangents["y"]
    assert_allclose(np.vdot(pipeline.gradient({"x": x}).gradients["x"], x[::-1]), along)


def test_the_adjoint_finds_the_same_extreme_when_a_loop_uses_its_position():
    x, largest = 1 + random(40, 20) / 10, "max(prod(x[i, j] for j in range(k + 1)) for k in range(M))"
    pipeline = compiled([tensor("x", "N M")], stage("z", largest, "i"), stage("y", "sum(z)"))
    products = x.cumprod(axis=1)
    expected = (np.arange(20) <= products.argmax(axis=1, keepdims=True)) * products.max(axis=1, keepdims=True) / x
    assert_allclose(pipeline.gradient({"x": x}).gradients["x"], expected)


@pytest.mark.parametrize("loss", ["log(sum(exp(-{}) {}))", "logsumexp(-{} {})"])
def test_pairs_are_not_stored_across_a_global_sum(loss):
    release_idle()
    loss = loss.format("sum((x[i, d] - x[j, d])**2 for d in range(D))", "for i in range(N) for j in range(N)")
    x, limit = random(3000, 3), 24 * 2**20  # the pairs take 72 MB
    pipeline = compiled([tensor("x", "N D")], stage("y", loss), estimates={"N": 3000, "D": 3}, max_memory_bytes=limit)
    result = pipeline.gradient({"x": x})
    gaps = x[:5, None] - x
    expected = (-4 * gaps * np.exp(-(gaps**2).sum(-1, keepdims=True) - result.outputs["y"])).sum(1)
    assert_allclose(result.gradients["x"][:5], expected)


def test_nested_kinks_compile_without_doubling():
    function = {"name": "f", "args": ["u"], "expr": "relu(u) - 0.5 * relu(-u)"}
    pipeline = compiled([tensor("x", "N")], stage("y", f"sum({'f(' * 40}x{')' * 40})"), functions=[function])
    assert_array_equal(pipeline.gradient({"x": [-1, 2]}).gradients["x"], [0.5**40, 1])


@pytest.mark.parametrize("size", [3, 50_000])
def test_a_parameter_of_a_loop_inside_a_loop_keeps_its_gradient(size):
    moved = stage("moved", "a * s[i - 1] + x[i]", "i", shape=["N"])
    state = {"name": "s", "init": "o", "next": "moved", "boundary": "wrap"}
    inner = {"kind": "loop", "steps": 2, "state": [state], "stages": [moved]}
    outer = {"kind": "loop", "steps": 2, "state": [{"name": "o", "init": "x", "next": "s"}], "stages": [inner]}
    pipeline = compiled([tensor("x", "N"), tensor("a")], outer, stage("y", "sum(o)"))
    result = pipeline.gradient({"x": np.ones(size), "a": 2})
    assert result.outputs["y"] == size * (1 + 2 + 4 + 8 + 16)
    assert result.gradients["a"] == size * (1 + 2 * 2 + 3 * 4 + 4 * 8)


def test_a_loop_with_a_cap_of_no_steps():
    loop = {"kind": "loop", "steps": 0, "state": [{"name": "s", "init": "x", "next": "s / 2"}], "while": "any(s > 1)"}
    loop["results"] = [{"name": "total", "of": "s", "mode": "sum"}]
    result = compiled([tensor("x", "N")], loop, stage("y", "sum(s + total)")).gradient({"x": [3, 4]})
    assert result.outputs["y"] == 7
    assert_array_equal(result.gradients["x"], [1, 1])


def test_sums_in_registers_reach_elements_whose_axes_were_walked_as_one():
    product = stage("y", "tanh(sum(w[a, b, k] * x[k, n] for k in range(2)))", "n a b", shape=["N", 3, 2])
    inputs = [tensor("w", "3 2 2"), tensor("x", "2 N"), tensor("unused")]
    pipeline = compiled(inputs, product, estimates={"N": 10**6})
    w, x, seed = random(3, 2, 2), random(2, 5), random(3, 5, 3, 2)
    result = pipeline.gradient({"w": w, "x": x, "unused": np.zeros(3)}, {"y": seed}, batch=["unused"])
    slope = seed.sum(0) * (1 - np.tanh(np.einsum("abk,kn->nab", w, x)) ** 2)
    assert_allclose(result.gradients["w"], np.einsum("nab,kn->abk", slope, x))


def test_a_recurrence_beside_a_matrix_that_only_gives_the_end_of_a_range():
    inputs = [tensor("x", "N T"), tensor("ends", "N 2", "int64")]
    running = stage("h", "x[n, t] + (h[n, t - 1] if t > 0 else 0)", "n t", shape=["N", "T"], kind="scan")
    counted = stage("y", "h[n, 0] + sum(1 for e in range(2) for k in range(ends[n, e]))", "n")
    x, ends = random(300, 40), np.full((300, 2), 3)
    assert_allclose(compiled(inputs, running, counted).forward({"x": x, "ends": ends}).outputs["y"], x[:, 0] + 6)
