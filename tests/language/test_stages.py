import numpy as np
import pytest
from language.harness import assert_same, declare, failure, lowered, pipeline, run
from scipy.linalg import solve_triangular

from gradpipe.results import StageNode, TensorSpec

M = np.arange(12.0).reshape(3, 4) ** 0.5
X = np.array([3.0, -1.0, 4.0, 1.0])


def test_broadcasting():
    values = {"m": M, "x": X, "c": M[:, :1], "s": 2.0}
    inputs = [declare("m", M), declare("x", X), declare("c", M, shape=["M0", "ONE"]), declare("s", 2.0)]
    params = [{"name": "ONE", "value": 1}]
    assert_same(run("s * m + x * c - x[0]", values, inputs=inputs, params=params), 2 * M + X * M[:, :1] - 3)
    assert_same(run({"expr": "x", "shape": [2, "X0"]}, {"x": X}), [X, X])
    assert_same(run("x[k]", {"x": X, "k": [[0, 3], [1, 1]]}), X[[[0, 3], [1, 1]]])


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("x + z", "axis 0 of 'x' is X0 = 4, but axis 0 of 'z' is Z0 = 1"),
        ("x + z if False else x", "must be equal"),
        ({"expr": "x", "shape": [3]}, "axis 0 of 'y' is 3"),
        ({"index": ["i"], "expr": "x[i] * z[i]"}, "'i' runs over both"),
        ({"index": ["i"], "shape": ["Z0 - X0"], "expr": "i"}, "is -3, and can't be negative"),
        ({"kind": "loop", "steps": 0, "state": [{"name": "y", "init": "x", "next": "z"}]}, "axis 0 of 'z'"),
        ({"kind": "loop", "steps": "Z0 - 2", "count": "y"}, "`steps` is -1"),
    ],
)
def test_shapes_are_always_checked(stage, words):
    error = failure(stage, {"x": X, "z": [1.0]})
    assert error.code == "shape_mismatch" and error.pointer.startswith("/stages/0")
    assert words in error.detail


def test_an_inputs_shape_is_checked_against_sizes_declared_anywhere():
    inputs = [declare("p", X, shape=["N + n"]), declare("x", X, shape=["N"]), declare("n", np.int32(0))]
    assert run("N", {"p": X, "x": X[:3], "n": 1}, inputs=inputs) == 3
    error = failure("N", {"p": X, "x": X, "n": 1}, inputs=inputs)
    assert (error.code, error.pointer) == ("shape_mismatch", "/inputs/p")
    assert "is 4, but its declared extent is N + n = 5" in error.detail


def test_scalar_stages_are_sizes():
    stages = [{"name": "half", "expr": "X0 // n"}, {"name": "y", "index": ["i"], "shape": ["half"], "expr": "x[n * i]"}]
    assert_same(run(stages, {"x": X, "n": 2}), X[::2])
    assert failure(stages, {"x": X, "n": 0}).code == "arithmetic_error"
    assert lowered(pipeline(stages, {"x": X, "n": 2})).outputs[0].spec == TensorSpec("y", "float64", ["X0 // n"])


def test_a_huge_size_expression_keeps_its_authors_spelling():
    stages = [{"name": f"n{k + 1}", "expr": f"n{k} * n{k} % 7"} for k in range(60)]
    document = pipeline([*stages, {"name": "y", "shape": ["n60"], "expr": "0"}], {"n0": 3})
    assert lowered(document).outputs[0].spec.shape == ["n60"]


@pytest.mark.parametrize("length", [1, 2, 4])
@pytest.mark.parametrize(
    ("boundary", "mode"),
    [("zero", "constant"), ("clamp", "edge"), ("wrap", "wrap"), ("symmetric", "symmetric"), ("reflect", "reflect")],
)
def test_boundaries_are_numpys(boundary, mode, length):
    stage = {"index": ["i", "j"], "shape": ["M0 + 4", "M1 + 18"], "expr": "m[i - 2, j - 9]"}
    m = M[:, :length]
    assert_same(run(stage, {"m": m}, inputs=[declare("m", m, boundary=boundary)]), np.pad(m, [(2, 2), (9, 9)], mode))


def test_only_zero_helps_on_an_empty_axis():
    assert run("x[0]", {"x": X[:0]}, inputs=[declare("x", X, boundary="zero")]) == 0
    assert "empty" in failure("x[0]", {"x": X[:0]}, inputs=[declare("x", X, boundary="wrap")]).detail


def test_a_read_outside_names_the_stage_the_tensor_and_the_index():
    stages = [{"name": "z", "expr": "x"}, {"name": "y", "expr": "1 + z[-1]"}]
    error = failure(stages, {"x": X}, inputs=[declare("x", X, boundary="clamp")])
    assert (error.code, error.pointer, error.column) == ("out_of_bounds", "/stages/1/expr", 5)
    assert "'y' reads 'z' at index -1" in error.detail


def scan(expr, index="i", shape=("X0",), **fields):
    return {"kind": "scan", "index": list(index), "shape": list(shape), "expr": expr} | fields


def test_scans():
    assert_same(run(scan("x[i] + y[i - 1]", boundary="zero"), {"x": X}), X.cumsum())
    assert_same(run(scan("y[i-1] + y[i-2] if i > 1 else 1", shape=[6], dtype="int8")), np.int8([1, 1, 2, 3, 5, 8]))
    table = scan("m[i,j] + y[i-1,j] + y[i,j+1] - y[i-1,j+1]", "ij", ["M0", "M1"], reverse=["j"], boundary="zero")
    assert_same(run(table, {"m": M}), M[:, ::-1].cumsum(0).cumsum(1)[:, ::-1])
    upper = np.triu(M[:, 1:])
    solve = scan("(x[i] - sum(u[i,j] * y[j] for j in range(i + 1, X0))) / u[i,i]", reverse=["i"])
    assert_same(run(solve, {"u": upper, "x": X[:3]}), solve_triangular(upper, X[:3]))


def test_a_scans_reduction_sees_what_is_defined_so_far():
    stage = scan("x[i] + (sum(y[k] for k in range(2)) if i > 1 else 0)")
    assert_same(run(stage, {"x": X}), [3.0, -1.0, 6.0, 3.0])


@pytest.mark.parametrize(
    "stage",
    [
        scan("x[i] + y[i]"),
        scan("x[i] + y[i + 1]", boundary="zero"),
        scan("x[i] + y[i - 1]", boundary="clamp"),
        scan("x[i] + y[i - 1]", boundary="wrap"),
        scan("x[i] + y[i - 1]", boundary="zero", reverse=["i"]),
    ],
)
def test_a_scan_that_reads_ahead_fails(stage):
    error = failure(stage, {"x": X})
    assert error.code == "out_of_bounds" and "before it is defined" in error.detail


def scatter(expr, **fields):
    return {"kind": "scatter", "shape": [3], "over": ["i in range(K0)"], "at": ["k[i]"], "expr": expr} | fields


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (scatter("x[i]"), [7.0, 0.0, 0.0]),
        (scatter("x[i]", combine="max"), [4.0, -np.inf, 1.0]),
        (scatter("x[i]", combine="min", over=["i in range(K0) if x[i] > 0"]), [3.0, np.inf, 1.0]),
        (scatter("True"), [2, 0, 2]),
        (scatter("uint8(i)", combine="min"), np.uint8([0, 255, 1])),
        (scatter("0.6", dtype="int32"), np.int32([1, 0, 1])),
        (scatter("j", over=["i in range(K0)", "j in range(i, 0, -1)"]), [3, 0, 7]),
        (scatter("x[i]", shape=[], at=[], combine="max"), 4.0),
    ],
)
def test_scatters(stage, expected):
    assert_same(run(stage, {"x": X, "k": [0, 2, 0, 2]}), expected)


def test_a_scatter_outside_its_shape_fails_whatever_its_boundary():
    error = failure(scatter("1", boundary="clamp"), {"k": [0, 3]})
    assert (error.code, error.pointer) == ("out_of_bounds", "/stages/0/at/0")
    assert "'y' writes at index 3" in error.detail


def test_names_are_compared_in_normal_form_and_spelt_as_declared():
    document = pipeline([{"name": "ﬁt", "expr": "2 * μ"}], {"µ": 1.5}, outputs=["fit"])
    assert [item.spec.name for item in (*lowered(document).inputs, *lowered(document).outputs)] == ["µ", "ﬁt"]


def test_a_pipeline_may_define_pi_and_the_names_of_built_ins():
    assert run([{"name": "pi", "expr": "3"}, {"name": "sum", "expr": "sum(pi)"}, {"name": "y", "expr": "sum"}]) == 3


def test_params_defaults_and_inputs_as_outputs():
    inputs = [declare("x", X), declare("gain", np.float32(0), default=2)]
    params = [{"name": "R", "value": 3.0}, {"name": "big", "value": 2**63 - 1}]
    x, y = run("big - R * int64(gain)", {"x": X}, inputs=inputs, params=params, outputs=["x", "y"])
    assert_same(x, X)
    assert y == 2**63 - 7


def test_the_model_tells_what_reads_what():
    inner = {"name": "step", "expr": "s * b"}
    stages = [
        {"name": "z", "expr": "scaled(a)", "shape": ["C0"]},
        {"kind": "loop", "steps": 2, "state": [{"name": "s", "init": "z", "next": "step"}], "stages": [inner]},
    ]
    functions = [{"name": "scaled", "args": ["v"], "expr": "v * g"}]
    values = {"a": 1.0, "b": 1.0, "c": X, "g": 1}
    model = lowered(pipeline(stages, values, functions=functions, outputs=["s", "z", "c"], estimates={"C0": 9}))
    assert [output.sources for output in model.outputs] == [{"a", "b", "g"}, {"a", "g"}, {"c"}]
    assert model.graph[4:] == (StageNode("z", "map", ["a", "g"]), StageNode("s", "loop", ["b", "z"]))
    assert [item.differentiable for item in model.inputs] == [True, True, True, False]
    assert model.estimates == {"C0": 9}
