"""What `gradpipe.compile` promises its callers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import compiled

import gradpipe

SQUARES = {"x": ["N"], "scale": {"default": 2}}, {"y": "scale * x * x", "loss": "sum(y)"}, ["loss", "y"]


@pytest.fixture(scope="module")
def squares():
    return compiled(*SQUARES)


def test_a_later_call_changes_neither_earlier_results_nor_its_inputs(squares):
    inputs = [np.full(5000, k, "float32") for k in range(6)]
    views = [squares.gradient({"x": x}).gradients["x"][10:] for x in inputs]
    for k, (x, view) in enumerate(zip(inputs, views, strict=True)):
        assert (x == k).all()
        assert (view == 4 * k).all()


def test_a_buffer_is_used_again_once_the_caller_lets_go():
    program, x = compiled(*SQUARES), np.ones(5000, "float32")
    assert len({program.forward({"x": x}).outputs["y"].ctypes.data for _ in range(10)}) == 1


def test_calls_from_many_threads_keep_apart(squares):
    def call(k):
        return squares.gradient({"x": np.full(100_000, k, "float32")}).gradients["x"]

    with ThreadPoolExecutor(4) as pool:
        assert [set(np.unique(gradient)) for gradient in pool.map(call, range(24))] == [{4 * k} for k in range(24)]


def test_the_same_call_gives_the_same_bits(squares):
    x = np.random.default_rng(0).normal(size=1_000_003).astype("float32")
    assert len({squares.gradient({"x": x}).gradients["scale"].tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize(
    "x", [[1, 2, 3], np.arange(1.0, 4), np.array([1, 9, 2, 9, 3], ">f4")[::2], np.float32([3, 2, 1])[::-1]]
)
def test_inputs_are_converted_to_the_declared_type(squares, x):
    assert squares.gradient({"x": x}).gradients["x"].tolist() == [4, 8, 12]


def test_names_are_compared_as_python_compares_them():
    program = compiled({"\N{GREEK SMALL LETTER MU}": []}, {"y": "3 * \N{MICRO SIGN}"})
    result = program.gradient({"\N{MICRO SIGN}": 1}, wrt=["\N{MICRO SIGN}"])
    assert result.gradients == {"\N{GREEK SMALL LETTER MU}": 3}


@pytest.mark.parametrize(
    ("call", "code", "pointer", "words"),
    [
        ({"inputs": {}}, "invalid_request", "/inputs/x", "missing"),
        ({"inputs": {"x": [1], "scal": 1}}, "invalid_request", "/inputs/scal", "Did you mean scale"),
        ({"inputs": {"x": [[1]]}}, "shape_mismatch", "/inputs/x", "1 axes"),
        ({"inputs": {"x": [[1], [1, 2]]}}, "invalid_request", "/inputs/x", "rectangular"),
        ({"inputs": {"x": ["1"]}}, "invalid_request", "/inputs/x", "real numbers"),
        ({"inputs": {"x": [1]}, "wrt": ["y"]}, "invalid_request", "/wrt/0", "not a float input"),
        ({"inputs": {"x": [1]}, "wrt": "x"}, "invalid_request", "/wrt", "a list"),
        ({"inputs": {"x": [1]}, "cotangents": {"y": [1, 2]}}, "shape_mismatch", "/cotangents/y", "length 2"),
        (
            {"inputs": {"x": [1]}, "cotangents": {"y": [1], "_grad_loss_for_y": [1]}},
            "invalid_request",
            None,
            "two ways",
        ),
        ({"inputs": {"x": [1]}, "layout": "both"}, "invalid_request", "/layout", "per_output"),
        (
            {"inputs": {"x": [[1]], "scale": [1, 2]}, "batch": ["x", "scale"]},
            "shape_mismatch",
            "/inputs/scale",
            "batch",
        ),
    ],
)
def test_a_bad_call_is_told_its_cause_and_place(squares, call, code, pointer, words):
    with pytest.raises(gradpipe.Error, match=words) as raised:
        squares.gradient(**call)
    assert raised.value.code == code
    assert pointer in (None, raised.value.pointer)


@pytest.mark.parametrize("value", [2.5, 300, -1, np.nan])
def test_an_integer_input_must_keep_its_value(value):
    with pytest.raises(gradpipe.Error, match="whole numbers from 0 to 255"):
        compiled({"p": {"dtype": "uint8"}}, {"y": "p + 1"}).forward({"p": value})


def test_per_output_gradients_follow_their_signature():
    inputs = {"a": ["N"], "table": {"dtype": "uint8", "shape": [4]}, "at": {"dtype": "int32", "shape": ["N"]}}
    stages = {"square": "a * a", "picked": {"index": ["i"], "expr": "table[at[i]]"}}
    program = compiled(inputs, stages, ["square", "picked"])

    values = {"a": [1, 2], "table": [5, 6, 7, 8], "at": [3, 0]}
    result = program.gradient(values, {"_grad_loss_for_square": [1, 10], "picked": [1, 1]}, layout="per_output")

    assert {name: (str(array.dtype), array.tolist()) for name, array in result.gradients.items()} == {
        "_grad_loss_square_wrt_a": ("float32", [2, 40]),
        "_dummy_grad_loss_square_wrt_table": ("float32", [0, 0, 0, 0]),
        "_dummy_grad_loss_square_wrt_at": ("float32", [0, 0]),
        "_dummy_grad_loss_picked_wrt_a": ("float32", [0, 0]),
        "_grad_loss_picked_wrt_table": ("uint8", [0, 0, 0, 0]),
        "_grad_loss_picked_wrt_at": ("int32", [0, 0]),
    }
    assert [spec.name for spec in program.gradient_signature.outputs] == list(result.gradients)


def test_memory_past_the_limit_is_refused_and_the_pipeline_goes_on():
    stage = {"index": ["i"], "shape": ["n"], "expr": "i"}
    program = compiled({"n": {"dtype": "int64"}}, {"y": stage}, settings={"max_memory_bytes": 2**28})
    with pytest.raises(gradpipe.Error, match="GRADPIPE_MAX_MEMORY_BYTES") as raised:
        program.forward({"n": 2**39})
    assert raised.value.code == "too_large"
    assert program.forward({"n": 3}).outputs["y"].tolist() == [0, 1, 2]


def test_a_jacobian_that_is_too_large_is_refused():
    with pytest.raises(gradpipe.Error, match="1,000,000 by 1,000,000") as raised:
        compiled({"x": ["N"]}, {"y": "2 * x"}).jacobian({"x": np.zeros(10**6, "float32")})
    assert raised.value.code == "too_large"


def test_the_callers_float_mode_is_left_as_it_was(squares):
    squares.forward({"x": np.ones(1_000_000, "float32")})
    assert np.float32(1e-38) * np.float32(0.01) > 0


def test_the_models_and_the_client_load_without_numba():
    code = "import gradpipe, sys; gradpipe.Pipeline, gradpipe.Client; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_explain_says_what_a_kernel_fuses(squares):
    explanation = squares.explain()
    assert "d_x[" in explanation.adjoint
    assert any({"y", "loss", "d_y", "d_x"} <= set(kernel.stages) for kernel in explanation.kernels)
    assert {node.name: node.reads for node in explanation.graph}["loss"] == ["y"]
