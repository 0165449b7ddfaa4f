"""Spellings of a sum that the compiler rewrites. Each must be rewritten, and still mean what it says."""

from dataclasses import replace

import numpy as np
import pytest
from fuzz.checked import CheckedCompiler
from programs import OPTIONAL, compiled_without, compiler, pipeline

from gradpipe.cpu.host import host
from gradpipe.cpu.schedule.starts import Fill, started
from gradpipe.ir.build import cast, const
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.statements import For, Store, loops_in
from gradpipe.language.models import parse_pipeline
from gradpipe.runtime.compiled import CompiledPipeline
from gradpipe.runtime.variants import Variant
from gradpipe.settings import EngineSettings

INPUTS = {
    "x": ["N", "D"],
    "edged": {"shape": ["N", "D"], "boundary": "zero"},
    "w": [3, "D", "D"],
    "p": ["D", "D"],
    "g": {"shape": ["N"], "dtype": "int32"},
}
TAPS = "for r in range(3) for c in range(D)"
REINDEXED = [
    "sum(x[n, d] for n in range(N) if g[n] == i)",
    "sum(x[n, d] * x[i, d] if g[i] == n else 0 for n in range(1, N))",
    "sum(x[n, d] for n in range(N) if n == 2 * i - 3 and x[n, d] > 0)",
    "max(-9, max(x[n, d] for n in range(N) if g[n] == i))",
    "x[i, d] * sum(1 for n in range(N) if g[n] - 1 == i)",
    "sum(x[n, d] for n in range(N) if i - n == 2)",
    "sum(x[n, d] for n in range(i))",
    "sum(exp(x[n, d]) for n in range(i + 1, N))",
    "sum(x[n, d] for n in range(2, N) if n <= i + 3 and g[n] > 0)",
    "sum(edged[n, d] if n >= i - 2 else 0 for n in range(N + 1))",
    "sum(x[n, d] * x[i, d] for n in range(N) if abs(n - i) < 4)",
    f"sum(edged[(i - r) // 2, c] * w[r, c, d] {TAPS} if (i - r) % 2 == 0)",
    f"sum(x[(i + 2 * r - 4) // 3, c] * w[r, c, d] * i {TAPS} if (i + 2 * r - 4) % 3 == 0 and 4 <= i + 2 * r < 3 * N)",
]
NORMALISED = [
    "sum(sum(x[i + r - 1, c] * w[r, c, d] for r in range(3) if 0 <= i + r - 1 < N) for c in range(D))",
    f"sum(x[i + r - 1, c] * w[r, c, d] {TAPS} if 0 <= i + r - 1 < N)",
    "sum(x[i + r, c] * w[r + 1, c, d] if 0 <= i + r < N else 0 for c in range(D) for r in range(-1, 2))",
    "sum(x[i, a] * p[a, d] / 3 + edged[i, a] * w[1, d, a] for a in range(D))",
    "sum(x[i, a] * p[a, b] * p[b, d] for a in range(D) for b in range(1, D))",
    "sum(x[i, a] * p[a, b] * x[i, b] / (2 + d) for a in range(D) for b in range(D))",
]


def stages(expr):
    return {"y": {"index": ["i", "d"], "shape": ["N", "D"], "expr": expr}}


@pytest.mark.parametrize("expr", REINDEXED + NORMALISED)
def test_a_rewritten_sum(expr):
    estimates, acted = {"N": 300, "D": 40}, set()
    built = compiler(INPUTS, stages(expr), ["y"], estimates=estimates)
    built.derived(Variant(), replace(built.setting, may_assume=True, observer=lambda step, *_: acted.add(step)))
    assert ("reindex_sums" if expr in REINDEXED else "normalise_contractions") in acted

    source = pipeline(INPUTS, stages(expr), ["y"], dtype="float64", estimates=estimates)
    fast, bare = (compiled_without(source, names) for names in ([], OPTIONAL))
    random = np.random.default_rng(0)
    for n, d in (70, 21), (5, 3), (1, 1), (0, 2), (4, 0):
        shapes = {"x": (n, d), "edged": (n, d), "w": (3, d, d), "p": (d, d)}
        arrays = {name: random.normal(size=shape) for name, shape in shapes.items()}
        arrays["g"], seed = random.integers(-2, n + 2, n), {"y": random.normal(size=(n, d))}
        result, wanted = (program.gradient(arrays, seed) for program in (fast, bare))
        for name, array in (wanted.outputs | wanted.gradients).items():
            np.testing.assert_allclose((result.outputs | result.gradients)[name], array, atol=1e-9, err_msg=name)


def checked(inputs, body, machine, **more):
    """It interprets the program after each pass, and so sees a subscript out of bounds."""
    parsed = parse_pipeline(pipeline(inputs, body, dtype="float64", **more))
    built = CheckedCompiler(parsed, EngineSettings(), (), lambda _: True, machine, False, False, 1e-9)
    built.setting = replace(built.setting, may_assume=machine is not None)
    return CompiledPipeline(parsed, built)


def scatter(over, at, shape, expr):
    return {"y": {"kind": "scatter", "over": over, "at": at, "shape": shape, "expr": expr}}


INTEGER = {"shape": [], "dtype": "int64"}
MATRICES = {"x": INPUTS["x"], "edged": INPUTS["edged"], "a": ["N", "N"]}
TWO_PRODUCTS = "a[i, k] * x[k, d] + a[k, i] * edged[k, d]"


@pytest.mark.parametrize(
    ("body", "n", "d"),
    [
        (stages(f"sum({TWO_PRODUCTS} for k in range(i + 1) if a[i - k, i] > 0)"), 4, 2),
        (stages("sum(a[i, k] * x[k, D - 1] * x[k, d] for k in range(N) if k >= d - 200)"), 3, 0),
        (scatter(["i in range(N + 2)", "k in range(i, N)"], ["i"], ["N"], "a[k, k]"), 4, 2),
        (scatter(["i in range(N)", "k in range(min(i + most, N))"], ["i"], ["N"], "a[k, k]"), 4, 2),
        (
            scatter(["i in range(N) if i < D", "r in range(5) if (i - r) % 2 == 0"], ["i"], ["D"], "edged[i - r, r]"),
            5,
            2,
        ),
    ],
)
def test_a_sum_reaches_no_element_that_its_ranges_leave_out(body, n, d):
    x, a = (np.random.default_rng(0).normal(size=(n, columns)) for columns in (d, n))
    program = checked(MATRICES | {"most": INTEGER}, body, host().machine, estimates={"N": 256, "D": 256, "most": 9})
    program.forward({"x": x, "edged": x, "a": a, "most": 2**63 - 1})


def test_a_band_of_two_products_stays_a_band():
    body = stages(f"sum({TWO_PRODUCTS} for k in range(max(i - 1, 0), i + 1))")
    program, _ = compiler(MATRICES, body).derived(Variant())
    inner = [loop for loop in loops_in(program.body) if loop.var.name == "k"]
    assert inner and all(loop.start.free for loop in inner)


@pytest.mark.parametrize("machine", [host().machine, None], ids=["cpu", "cuda"])
def test_a_range_is_empty_even_if_the_difference_of_its_ends_wraps(machine):
    inputs = {"edged": INPUTS["edged"], "v": ["N"], "p": ["D", "D"], "low": INTEGER, "high": INTEGER}
    body = stages("sum(edged[k, d] * v[i] + edged[k, i] * p[d, d] for k in range(low, high))")
    values = {"edged": np.ones((3, 2)), "v": np.ones(3), "p": np.eye(2), "low": 2**63 - 1, "high": -2}
    result = checked(inputs, body, machine).gradient(values, {"y": np.ones((3, 2))}, wrt=["edged", "v"])
    assert not any(array.any() for array in (result.outputs | result.gradients).values())


def test_a_running_total_is_as_accurate_as_any_sum():
    stage = {"index": ["t"], "shape": ["N"], "expr": "sum(x[s] for s in range(t + 1))"}
    x = np.full(10**6, 0.1, np.float32)
    y = compiled_without(pipeline({"x": ["N"]}, {"y": stage})).forward({"x": x}).outputs["y"]
    np.testing.assert_allclose(y, np.cumsum(x, dtype=np.float64), rtol=2e-7)


def test_a_total_that_only_some_elements_have_is_widened_without_reading_the_others():
    body = scatter(["i in range(N) if i + 1 < N"], ["i + 1"], ["N"], "sum(w[k] for k in range(0, M, step[i]))")
    inputs = {"w": ["M"], "step": {"shape": ["N"], "dtype": "int64"}}
    parsed = parse_pipeline(pipeline(inputs, body))
    built = CheckedCompiler(parsed, EngineSettings(), (), lambda _: True, host().machine, True, False, 1e-6)
    result = CompiledPipeline(parsed, built).forward({"w": [1, 2, 3], "step": [1, 2, 3]})
    assert (result.outputs["y"].tolist(), "widen_sums" in built.acted) == ([0, 6, 4], True)


def test_a_sum_whose_loop_is_cut_into_pieces_starts_only_once():
    y, i, k = Tensor("y", "float32", (const(9),)), Var("i"), Var("k")
    adding = For(i, const(0), const(9), (Store(y, (i,), cast(k, "float32"), "add"),))
    first, second = (For(k, const(start), const(start + 1), (adding,)) for start in (0, 1))
    zeros = Fill(0, 1, y, const(0, "float32"))
    assert started((first,), zeros)
    assert not started((first, second), zeros)


def test_a_block_transposes_no_row_that_its_operand_lacks():
    machine = replace(host().machine, vector_bytes=32, registers=16, cheap_masks=False, cores=1)
    body = {
        "s": {"shape": ["M", 3], "expr": "x"},
        "y": {"shape": [3], "index": ["i"], "expr": "s[i - 1, i] if 0 <= i - 1 < M else 1"},
    }
    program = checked({"x": ["M", 1]}, body, machine, estimates={"M": 5})
    result = program.gradient({"x": np.ones((5, 1))}, {"y": [1, 2, 3]})
    np.testing.assert_array_equal(result.gradients["x"].ravel(), [2, 3, 0, 0, 0])
