"""Each way of putting a nest on threads: that it is right, and that it is the one chosen."""

import numpy as np
import pytest
from language.harness import pipeline
from pipelines.strategies import Case

from gradpipe.cuda.geometry import HARDWARE

from .devices import assert_agree, compiled, gradient_agrees, strict

RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def case(stages, outputs=("y",), **values):
    return Case(pipeline(stages, values, outputs=list(outputs)), values, {}, 0)


def indexed(index, expr, **fields):
    return {"index": list(index), "expr": expr} | fields


def scatter(combine, expr="x[i]"):
    over = {"over": ["i in range(X0)"], "at": ["at[i]"], "expr": expr}
    return {"kind": "scatter", "shape": [7], "combine": combine} | over


def square_root(each=True):
    state = [{"name": "y", "init": "1 + x[i]" if each else "1 + x", "next": "better"}]
    stages = [{"name": "better", "expr": f"(y + x{'[i]' * each} / y) / 2"}]
    loop = {"kind": "loop", "steps": "cap", "state": state, "stages": stages, "while": "any(abs(better - y) > 1e-3)"}
    return loop | ({"index": ["i"], "shape": ["X0"]} if each else {})


AT = RANDOM.integers(0, 6, 40)
POSITIVE, CAP = np.geomspace(1, 1e4, 21).astype(np.float32), np.int64(50)
REGULAR = {
    "map": case("tanh(x) * x", x=real(9, 13)),
    "total": case("sum(x * x)", x=real(301)),
    "rows": case(indexed("i", "logsumexp(x[i, j] for j in range(X1))"), x=real(5, 37)),
    "columns": case(indexed("j", "sum(x[i, j] * b[j] for i in range(X0))"), x=real(70, 3), b=real(3)),
    "extremes": case(indexed("i", "max(x[i, j] for j in range(X1)) * prod(x[i, j] for j in range(3))"), x=real(5, 19)),
    "product": case(indexed("ij", "sum(a[i, k] * b[k, j] for k in range(A1))"), a=real(11, 70), b=real(70, 9)),
    "convolution": case(
        indexed(
            "ik",
            "sum(f[r, c, k] * x[i + r, c] for r in range(3) for c in range(X1))",
            shape=["X0 - 2", "F2"],
        ),
        x=real(12, 4),
        f=real(3, 4, 5),
    ),
    "pairs": case("sum(tanh(a[i] - b[j]) for i in range(A0) for j in range(B0))", a=real(13), b=real(21)),
    "pairs of points": case(
        "sum(exp(-sum((x[i, d] - x[j, d]) ** 2 for d in range(2))) for i in range(X0) for j in range(X0) if i != j)",
        x=real(11, 2),
    ),
    "scan": case(
        indexed("nt", "x[n, t] + (0.5 * y[n, t - 1] if t > 0 else 0)", kind="scan", shape=["X0", "X1"]), x=real(19, 6)
    ),
    "loop": case(square_root(each=False), x=POSITIVE, cap=CAP),
    "loop for each element": case(square_root(), x=POSITIVE, cap=CAP),
}
SCATTERS = {
    "sum": case(scatter("sum"), x=real(40), at=AT),
    "gather": case(indexed("i", "x[at[i]] ** 2"), x=real(6), at=AT),
    "ragged": case(
        indexed("i", "sum(x[at[p]] for p in range(ptr[i], ptr[i + 1]))", shape=["PTR0 - 1"]),
        x=real(6),
        at=AT,
        ptr=np.array([0, 0, 25, 26, 40]),
    ),
}


def atomics_in(device):
    return sum(kernel.source.count("atomic_") for kernel in device.gpu.launched)


@pytest.mark.parametrize("name", REGULAR | SCATTERS)
def test_the_gradient_is_the_cpus(target, name):
    gradient_agrees((REGULAR | SCATTERS)[name], target)


@pytest.mark.parametrize("name", REGULAR | SCATTERS)
def test_only_a_true_scatter_uses_atomics(name):
    gradient_agrees((REGULAR | SCATTERS)[name], device := strict())
    assert (atomics_in(device) > 0) == (name in SCATTERS)


@pytest.mark.parametrize("name", ["total", "rows", "columns", "pairs"])
def test_with_blocks_as_large_as_a_gpus(name):
    gradient_agrees(REGULAR[name], strict(HARDWARE, blocks=2))


def test_a_product_goes_through_full_sized_tiles():
    a, b, device = real(66, 18), real(18, 5), strict(HARDWARE, blocks=2)
    y = compiled(REGULAR["product"].pipeline, device).forward({"a": a, "b": b}).outputs["y"]
    np.testing.assert_allclose(y, a @ b, atol=1e-5)
    assert any(kernel.source.count("shared.array(1040, float32)") == 2 for kernel in device.gpu.launched)


@pytest.mark.parametrize("estimate", [12, 4000])
@pytest.mark.parametrize("depth", [0, 1, 70])
def test_a_product_with_its_sum_whole_or_in_parts(target, estimate, depth):
    a, b = real(11, depth), real(depth, 9)
    document = REGULAR["product"].pipeline | {"estimates": {"A0": estimate, "B1": estimate}}
    np.testing.assert_allclose(compiled(document, target).forward({"a": a, "b": b}).outputs["y"], a @ b, atol=1e-5)


@pytest.mark.parametrize("combine", ["min", "max"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "float32"])
def test_scatters_of_every_width(target, combine, dtype):
    x = np.where(np.arange(40) == 7, np.nan, real(40)) if dtype == "float32" else RANDOM.integers(0, 3, 40)
    values = {"x": x.astype(dtype), "at": AT}
    actual, expected = (
        compiled(pipeline(scatter(combine), values), each).forward(values).outputs["y"] for each in (target, None)
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_tape_grows_to_the_steps_that_an_element_takes(target):
    state = [{"name": "y", "init": "x[i]", "next": "y + 0.01 * cos(y)"}]
    loop = {"kind": "loop", "index": ["i"], "shape": ["X0"], "counter": "k", "steps": "cap", "state": state}
    each = case(loop | {"while": "k < 9 * i"}, x=real(11), cap=np.int64(10**9))
    gradient_agrees(each, target)


def test_the_items_of_a_batch_loop_for_as_long_as_each_needs(target):
    items = {"x": np.stack([POSITIVE**power for power in (0, 0.5, 1, 0.1, 2)]), "cap": CAP}
    seeds = {"y": np.ones_like(items["x"])}
    assert_agree(REGULAR["loop"], target, lambda program: program.gradient(items, seeds, batch=["x"]))


def test_a_long_float32_sum_keeps_its_digits():
    x, alone = np.full(20_000, 0.1, np.float32), strict(blocks=1)
    total = compiled(pipeline("sum(x)", {"x": x}), alone).forward({"x": x}).outputs["y"]
    assert total == pytest.approx(2000, rel=3e-7)


def test_the_steps_of_a_counted_loop_are_queued_without_waiting():
    state = [{"name": "y", "init": "x", "next": "y / sum(y) + x"}]
    waits, launches = [], []
    for steps in (2, 9):
        each, device = case({"kind": "loop", "steps": "n", "state": state}, x=POSITIVE, n=np.int64(steps)), strict()
        gradient_agrees(each, device)
        waits.append(device.gpu.downloads)
        launches.append(len(device.gpu.launched))
    assert waits[0] == waits[1] and launches[0] < launches[1]


def test_a_loop_of_scalars_is_one_kernel():
    state = [{"name": "y", "init": "x", "next": "cos(y)"}]
    document, device = pipeline({"kind": "loop", "steps": 500, "state": state}, {"x": 1.0}), strict()
    assert compiled(document, device).forward({"x": 1.0}).outputs["y"] == pytest.approx(0.7390851332151607)
    assert len(device.gpu.launched) == 1


def test_no_name_reaches_the_source():
    stage = {"name": "secret_stage", "index": ["secret_i"], "expr": "secret_x[secret_at[secret_i]] ** 2"}
    each, device = case([stage], ["secret_stage"], secret_x=real(6), secret_at=AT), strict()
    program = compiled(each.pipeline, device)
    program.gradient(each.inputs, {"secret_stage": real(40)})
    (plan,) = (runner.plan for runner in program._compiler.runners.values())
    assert "secret" not in "".join([plan.source, *(kernel.source for kernel in plan.kernels)]).lower()


def test_explain_shows_each_launch():
    kernels = compiled(REGULAR["product"].pipeline, strict()).explain().kernels
    assert kernels and all(kernel.code.startswith("for team in") for kernel in kernels)
    assert any("y" in kernel.stages and "for tile in" in kernel.code for kernel in kernels)
