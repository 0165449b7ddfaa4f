"""Faults, memory, arrays on the device, and the cache."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from language.harness import pipeline

from gradpipe import Error
from gradpipe.cuda.arrays import DeviceArray
from gradpipe.runtime.buffers import release_idle

from .devices import compiled, strict, target_for

X = np.arange(1, 41, dtype=np.float32)
SQUARES = pipeline("x * x", {"x": X})


def failure(document, target, values, **settings):
    with pytest.raises(Error) as caught:
        compiled(document, target, **settings).forward(values)
    return caught.value.code, caught.value.detail, caught.value.pointer, caught.value.column


@pytest.mark.parametrize(
    ("expr", "culprit"),
    [
        ("x[at[i]]", 40),
        ("x[at[i]]", -1),
        ("sum(x[at[i] + j] for j in range(20))", 21),
        ("logsumexp(x[at[j]] * x[i] for j in range(AT0))", 2**40),
        ("x[i] * (7 // at[i])", 0),
        ("x[i + 11] + at[i]", 1),
    ],
)
def test_a_fault_is_the_cpus_error(target, expr, culprit):
    values = {"x": X, "at": np.where(np.arange(30) == 17, culprit, 1)}
    document = pipeline({"index": ["i"], "shape": ["AT0"], "expr": expr}, values)
    assert failure(document, target, values) == failure(document, None, values)


def test_a_fault_ends_a_long_loop_and_the_next_run_is_sound():
    stages = [{"name": "z", "index": ["i"], "expr": "y[at[i]]"}]
    loop = {"kind": "loop", "steps": "n", "stages": stages, "state": [{"name": "y", "init": "x", "next": "z"}]}
    values = {"x": X[:3], "at": np.array([2, 3, 0]), "n": 10**12}
    program = compiled(pipeline(loop, values), strict(blocks=1))
    with pytest.raises(Error, match="3") as caught:
        program.forward(values)
    assert caught.value.code == "out_of_bounds"
    np.testing.assert_array_equal(program.forward(values | {"at": [2, 1, 0], "n": 3}).outputs["y"], [3, 2, 1])


def test_a_nan_is_traced_to_its_first_stage(target):
    document = pipeline([{"name": "a", "expr": "sqrt(30 - x)"}, {"name": "y", "expr": "a + 1"}], {"x": X})
    (warning,) = compiled(document, target).forward({"x": X}).warnings
    assert [warning] == compiled(document).forward({"x": X}).warnings
    assert "stage a" in warning


RAMP = pipeline({"index": ["i"], "shape": ["n"], "expr": "i"}, {"n": 1})


def test_running_out_of_device_memory_is_too_large_and_runs_go_on(target):
    program = compiled(RAMP, target, max_memory_bytes=2**60)
    with pytest.raises(Error, match="has free") as caught:
        program.forward({"n": 2**39})
    assert caught.value.code == "too_large"
    np.testing.assert_array_equal(program.forward({"n": 3}).outputs["y"], [0, 1, 2])


def test_the_memory_limit_holds(target):
    code, detail, *_ = failure(RAMP, target, {"n": 1000}, max_memory_bytes=4000)
    assert code == "too_large" and "GRADPIPE_MAX_MEMORY_BYTES" in detail


def test_buffers_are_used_again_and_make_way_for_larger_ones():
    device = strict(memory_bytes=40_000)
    program = compiled(RAMP, device)
    program.forward({"n": 1000})
    first = set(device.gpu.allocations)
    program.forward({"n": 1000})
    assert set(device.gpu.allocations) == first
    assert program.forward({"n": 4500}).outputs["y"][-1] == 4499
    release_idle()
    assert not device.gpu.allocations


def test_nesting_past_what_python_can_compile_is_refused():
    expr = "sum(x[i] for i in range(3)" + "".join(f" if at[i + {k}] > 0" for k in range(100)) + ")"
    values = {"x": X, "at": np.ones(3, int)}
    code, detail, *_ = failure(pipeline(expr, values), strict(), values)
    assert code == "too_large" and "target=cpu" in detail


class Foreign:
    """Another library's array. The strict device's memory is the host's."""

    def __init__(self, array, **fields):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__ | {"version": 3} | fields


def test_device_arrays_go_in_and_come_out_without_a_copy():
    device = strict()
    program = compiled(SQUARES, device)
    squares = program.forward({"x": Foreign(X)}).outputs["y"]
    fourth = program.forward({"x": squares}).outputs["y"]
    assert isinstance(fourth, DeviceArray) and device.gpu.uploaded_bytes < X.nbytes
    assert fourth.__cuda_array_interface__["data"][0] in device.gpu.allocations
    np.testing.assert_array_equal(np.asarray(fourth), X**4, strict=True)
    np.testing.assert_array_equal(np.asarray(squares), X**2)


def test_a_results_memory_is_its_own_until_it_is_dropped():
    device = strict()
    program = compiled(SQUARES, device)
    kept = program.forward({"x": Foreign(X)}).outputs["y"]
    release_idle()
    program.forward({"x": Foreign(X + 1)})
    np.testing.assert_array_equal(np.asarray(kept), X**2)
    del kept
    gc.collect()
    release_idle()
    assert not device.gpu.allocations


@pytest.mark.parametrize("array", [X[::-3], X.astype(np.int16), X[:0]], ids=["strided", "retyped", "empty"])
def test_other_device_arrays_are_converted(array):
    y = compiled(SQUARES, strict()).forward({"x": Foreign(array)}).outputs["y"]
    np.testing.assert_array_equal(np.asarray(y), array.astype(np.float32) ** 2, strict=True)


@pytest.mark.parametrize(
    ("array", "code"), [(Foreign(X, mask=Foreign(X > 0)), "invalid_request"), (Foreign(X[None]), "shape_mismatch")]
)
def test_a_device_array_that_does_not_fit_is_named(array, code):
    assert failure(SQUARES, strict(), {"x": array})[::2] == (code, "/inputs/x")


def test_every_route_takes_device_arrays():
    values = {"x": X[:4] - 2, "scale": np.float32(3), "n": np.int32(2)}
    document = pipeline("sum(scale * sqrt(x[i] + n) ** 3 for i in range(X0))", values)
    on_device = {name: Foreign(np.asarray(value)) for name, value in values.items()}
    program, reference = compiled(document, strict()), compiled(document)
    np.testing.assert_allclose(
        program.hessian(on_device).hessians["x/x"], reference.hessian(values).hessians["x/x"], 1e-5
    )
    low = np.array(-9, np.int32)
    assert (
        program.gradient(on_device | {"n": Foreign(low)}).warnings == reference.gradient(values | {"n": low}).warnings
    )


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_dlpack_both_ways(library):
    program, module = compiled(SQUARES, target_for("gpu")), pytest.importorskip(library)
    if library == "torch":
        y = module.from_dlpack(program.forward({"x": module.tensor(X, device="cuda")}).outputs["y"])
        assert y.is_cuda
        assert module.from_dlpack(program.forward({"x": y}).outputs["y"], device="cuda:0").is_cuda
        y = y.cpu()
    else:
        y = module.numpy.from_dlpack(program.forward({"x": module.numpy.asarray(X)}).outputs["y"])
    np.testing.assert_array_equal(np.asarray(y), X**2)


def test_dlpack_may_name_a_device():
    y = compiled(SQUARES, strict()).forward({"x": Foreign(X)}).outputs["y"]
    np.testing.assert_array_equal(np.from_dlpack(y, device="cpu"), X**2)
    for refused in {"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}:
        with pytest.raises(BufferError):
            y.__dlpack__(**refused)


def test_threads_may_call_at_once(target):
    program = compiled(SQUARES, target)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda k: program.forward({"x": X + k}).outputs["y"], range(8)))
    np.testing.assert_array_equal(results, [(X + k) ** 2 for k in range(8)])


def test_kernels_are_cached_for_one_kind_of_device(tmp_path):
    def builds(identity):
        device = strict()
        device.identity = identity
        program = compiled(SQUARES, device, cache_dir=tmp_path)
        np.testing.assert_array_equal(program.forward({"x": X}).outputs["y"], X**2)
        return program._compiler.built

    assert [builds(identity) for identity in ("9.0", "9.0", "8.6")] == [1, 0, 1]


def test_a_tape_may_be_as_long_as_an_index(target):
    products = {"name": "y", "index": ["i"], "shape": ["N"], "expr": "prod(x[k] for k in range(i))"}
    document = {"inputs": [{"name": "x", "shape": ["N"]}], "stages": [products], "outputs": ["y"]}
    result = compiled(document, target).gradient({"x": [2, 3, 5, 7]}, {"y": np.ones(4)})
    np.testing.assert_array_equal(result.gradients["x"], [1 + 3 + 15, 2 + 10, 6, 0])


@pytest.mark.parametrize("end", ["i + 1", "i"])
@pytest.mark.parametrize("term", ["x[j] * w[k]", "exp(x[j] * w[k])"])
def test_a_sum_may_grow_with_each_step_of_a_scan(target, term, end):
    growing = f"sum({term} for j in range({end}) for k in range(K)) + y[i - 1, m]"
    scan = {"kind": "scan", "name": "y", "index": ["i", "m"], "shape": ["N", "K"], "expr": growing, "boundary": "zero"}
    inputs = [{"name": "x", "shape": ["N"]}, {"name": "w", "shape": ["K"]}]
    document = {"inputs": inputs, "estimates": {"N": 10**5, "K": 10**5}, "stages": [scan], "outputs": ["y"]}
    result = compiled(document, target).gradient({"x": np.zeros(3), "w": [1, 2]}, {"y": np.ones((3, 2))})
    np.testing.assert_array_equal(result.gradients["x"], [18, 6, 0] if end == "i" else [36, 18, 6])


@pytest.mark.parametrize("rows", [0, 2])
def test_a_tape_may_be_sized_under_a_condition(target, rows):
    """The products are the same for each `m`, so they are taken once, if there is any `m`."""
    products = {"name": "y", "index": ["m", "i"], "shape": ["M", "N"]}
    products["expr"] = "w[m] * tanh(prod(x[j] for j in range(k[i])))"
    values = {"x": np.float32([0, 3, 5, 7]), "w": np.ones(rows, np.float32), "k": np.arange(1, 5)}
    inputs = [
        {"name": "x", "shape": ["N"]},
        {"name": "w", "shape": ["M"]},
        {"name": "k", "shape": ["N"], "dtype": "int64"},
    ]
    document = {"inputs": inputs, "stages": [products], "outputs": ["y"]}
    result = compiled(document, target).gradient(values, {"y": np.ones((rows, 4))})
    np.testing.assert_array_equal(result.gradients["x"], [rows * (1 + 3 + 15 + 105), 0, 0, 0])
