import json
import subprocess

import httpx
import numpy as np
import onnx
import pytest
from importing.test_onnx import dense, model
from servers import GRADPIPE

import gradpipe
from gradpipe.files import load_table

X = np.float32([[1, 2, 3]])


def test_the_service_keeps_a_model_and_its_weights(client):
    source = dense()
    remote, weights = client.import_onnx(source.SerializeToString())
    w = onnx.numpy_helper.to_array(source.graph.initializer[0])
    np.testing.assert_array_equal(client.download(weights["w"]), w)
    found = remote.gradient(weights | {"x": X}, {"y": np.ones((1, 2))}).gradients["x"]
    np.testing.assert_allclose(found, (1 - np.tanh(X @ w) ** 2) @ w.T, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("length", [0, 40, -8])
def test_a_truncated_file_is_the_senders_fault(server, length):
    source = dense()
    del source.opset_import[1:]
    reply = httpx.post(f"{server.url}/v1/pipelines/onnx", content=source.SerializeToString()[:length], timeout=60)
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_pipeline")
    assert "cut short" in reply.json()["detail"]


def test_a_fault_that_the_compiler_finds_names_its_node(client):
    source = model("g (float[2] x) => (float[2] y) { [bits] y = BitwiseNot(x) }")
    with pytest.raises(gradpipe.Error, match=r"at node bits \(BitwiseNot\)"):
        client.import_onnx(source.SerializeToString())


def test_the_service_reads_no_other_file(client, tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    with pytest.raises(gradpipe.Error, match="kept in another file"):
        client.import_onnx(tmp_path / "m.onnx")


def test_the_command_writes_a_pipeline_and_its_weights(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx")
    subprocess.run([GRADPIPE, "import", "m.onnx", "--out", "dense"], cwd=tmp_path, check=True)
    weights = dict(load_table(tmp_path / "dense" / "weights.safetensors"))
    compiled = gradpipe.compile(json.loads((tmp_path / "dense" / "pipeline.json").read_text()))
    np.testing.assert_allclose(compiled.forward(weights | {"x": X}).outputs["y"], np.tanh(X @ weights["w"]), rtol=1e-5)
