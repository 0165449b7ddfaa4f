"""ONNX models: what they compute, how they read, and what is said of bad ones."""

import numpy as np
import onnx
import pytest
from language.harness import results
from onnx.inliner import inline_local_functions
from onnx.parser import parse_model
from onnx.reference import ReferenceEvaluator

import gradpipe
from gradpipe.bridges.onnx import from_onnx

RANDOM = np.random.default_rng(0)


def model(text, opset=18, **weights):
    parsed = parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> {text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return parsed


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def dense():
    text = "dense (float[batch, 3] x) => (float[batch, 2] y) { [first] h = MatMul(x, w)  [second] y = Tanh(h) }"
    return model(text, w=floats(3, 2))


def refusal(source):
    with pytest.raises(gradpipe.Error) as caught:
        from_onnx(source.SerializeToString() if isinstance(source, onnx.ModelProto) else source)
    return caught.value


def test_a_model_keeps_its_names_and_has_gradients():
    source = dense()
    source.graph.input[0].name = source.graph.node[0].input[0] = "input:0"
    pipeline, weights = from_onnx(source.SerializeToString())
    assert pipeline["inputs"][0] == {"name": "input_0", "dtype": "float32", "shape": ["batch", 3]}
    assert pipeline["stages"] == [
        {"name": "h", "expr": "input_0 @ w", "description": "node first (MatMul)"},
        {"name": "y", "expr": "tanh(h)", "description": "node second (Tanh)"},
    ]
    x = floats(5, 3)
    found = gradpipe.compile(pipeline).gradient(weights | {"input_0": x}, {"y": np.ones((5, 2))}).gradients["w"]
    np.testing.assert_allclose(found, x.T @ (1 - np.tanh(x @ weights["w"]) ** 2), rtol=1e-5)


def test_shape_arithmetic_leaves_no_stage():
    text = """g (float[n, t, 6] x) => (float[] y) <int64[1] rest = {-1}, int64[1] two = {2}> {
        lead = Shape<end = 2>(x)  shape = Concat<axis = 0>(lead, two, rest)  r = Reshape(x, shape)  y = Exp(r) }"""
    pipeline, weights = from_onnx(model(text).SerializeToString())
    assert ([stage["expr"] for stage in pipeline["stages"]], weights) == (["exp(reshape(x, (n, t, 2, 3)))"], {})


FLOW = {
    "if": """g (float[n] x) => (float[n] y) <float zero = {0}> { s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
        y = If(c) <then_branch = t () => (float[n] a) { a = Sin(x) },
                   else_branch = e () => (float[n] b) { b = Neg(x) }> }""",
    "loop": """g (float[n] x) => (float[n] y, float[] all) <int64 cap = {9}, bool go = {1}, float limit = {40}> {
        y, all = Loop(cap, go, x) <body = b (int64 i, bool c, float[n] v) => (bool more, float[n] w, float[n] kept) {
            w = Add(v, v)  m = ReduceL1<keepdims = 0>(w)  more = Less(m, limit)  kept = Mul(w, x) }> }""",
    "scan": """g (float[n] x) => (float y, float[n] all) <float start = {1}> {
        y, all = Scan(start, x) <num_scan_inputs = 1, body = b (float s, float e) => (float t, float u) {
            p = Mul(s, e)  t = Cos(p)  u = Identity(t) }> }""",
    "function": """g (float[n] x) => (float[n] y) { h = own.Leak<slope = 0.5>(x)  y = own.Leak<slope = 0.25>(h) }
        <domain: "own", opset_import: ["" : 18]> Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
    "slice": """g (float[n] x) => (float[] y)
        <int64[1] a = {-2}, int64[1] b = {-99}, int64[1] c = {0}, int64[1] d = {-2}> {
        y = Slice(x, a, b, c, d) }""",
}


@pytest.mark.parametrize("name", FLOW)
def test_control_flow_serves_any_size(name):
    source = model(FLOW[name])
    pipeline, weights = from_onnx(source.SerializeToString())
    for x in np.float32([1, -2, 3, 0.5]), np.float32([-1, -3]):
        found, _ = results(pipeline, weights | {"x": x})
        for ours, theirs in zip(
            found.values(), ReferenceEvaluator(inline_local_functions(source)).run(None, {"x": x}), strict=True
        ):
            np.testing.assert_allclose(ours, theirs.reshape(ours.shape), rtol=1e-6)


@pytest.mark.parametrize(("cap", "go", "rows"), [(9, True, 3), (2, True, 2), (0, True, 0), (9, False, 0)])
def test_a_loop_stops_by_its_cap_or_its_test(cap, go, rows):
    text = FLOW["loop"].replace("int64 cap = {9}, bool go = {1}, ", "").replace("] x)", "] x, int64 cap, bool go)")
    pipeline, weights = from_onnx(model(text).SerializeToString())
    found, warnings = results(pipeline, weights | {"x": [6], "cap": cap, "go": go})
    assert (found["y"].tolist(), found["all"].tolist(), warnings) == ([6 * 2**rows], [[72], [144], [288]][:rows], [])


def test_a_shape_that_is_data_is_checked_against_the_declared_one():
    pipeline, _ = from_onnx(
        model("g (float[6] x, int64[2] s) => (float[2, 3] y) { y = Reshape(x, s) }").SerializeToString()
    )
    assert results(pipeline, {"x": np.arange(6), "s": [-1, 3]})[0]["y"].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(gradpipe.Error, match="shape that the model declares"):
        results(pipeline, {"x": np.arange(6), "s": [3, 2]})


def test_half_floats_widen():
    source = model("g (float16[2] x) => (float16[2] y) { y = Mul(x, w) }", w=np.float16([0.5, 3]))
    pipeline, weights = from_onnx(source.SerializeToString())
    assert {spec["dtype"] for spec in pipeline["inputs"]} == {weights["w"].dtype.name} == {"float32"}


def test_all_that_is_missing_is_named():
    text = (
        "g (float[3] x) => (float[] y) { [odd] a = own.Warp(x)  unused = own.Idle(x)  b = NonZero(a)  y = Unique(b) }"
    )
    error = refusal(model(text))
    assert error.code == "invalid_pipeline"
    assert error.detail == "own.Warp can't be imported (at node odd). Also missing: NonZero, Unique."


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ("y = Sin<leak = 1>(x)", "Sin with the attribute leak"),
        ("y = Add(x, nothing)", "nothing defines 'nothing'"),
        ("y = Softmax<axis = 4>(x)", "no axis 4"),
        ("y = Add(x)", "Add with these operands"),
        ('y = Elu<alpha = "x) + (1">(x)', "Elu with these operands"),
    ],
)
def test_a_bad_node_is_refused(node, said):
    assert said in refusal(model(f"g (float[3] x) => (float[3] y) {{ {node} }}")).detail


def test_a_damaged_file_is_refused_or_imported():
    data = dense().SerializeToString()
    assert {refusal(data[:length]).code for length in range(len(data) - 10)} == {"invalid_pipeline"}
    refused = 0
    for position in range(len(data)):
        for byte in 0, 1, 0x7F, 0xFF:
            try:
                from_onnx(data[:position] + bytes([byte]) + data[position + 1 :])
            except gradpipe.Error:
                refused += 1
    assert refused > len(data)


def test_functions_that_multiply_or_never_end_are_too_large(monkeypatch):
    monkeypatch.setenv("GRADPIPE_MAX_NODES", "2000")
    head = '<domain: "own", opset_import: ["" : 18, "own" : 1]>'
    main = "g (float[3] x) => (float[3] y) { y = own.F0(x) }"
    doubling = "".join(f"{head} F{k} (a) => (c) {{ b = own.F{k + 1}(a)  c = own.F{k + 1}(b) }}" for k in range(25))
    assert "too many operations" in refusal(model(f"{main} {doubling} {head} F25 (a) => (b) {{ b = Sin(a) }}")).detail
    assert "nest more than" in refusal(model(f"{main} {head} F0 (a) => (b) {{ b = own.F0(a) }}")).detail


def test_external_data_is_read_only_beside_a_file(tmp_path):
    source, path = dense(), tmp_path / "inner" / "model.onnx"
    expected = onnx.numpy_helper.to_array(source.graph.initializer[0])
    path.parent.mkdir()
    onnx.save(source, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    np.testing.assert_array_equal(from_onnx(path)[1]["w"], expected)
    assert "kept in another file" in refusal(path.read_bytes()).detail
    (tmp_path / "outside.bin").write_bytes(expected.tobytes())
    for location in "../outside.bin", str(tmp_path / "outside.bin"):
        source.graph.initializer[0].external_data[0].value = location
        path.write_bytes(source.SerializeToString())
        assert "no such file in the model's folder" in refusal(path).detail
