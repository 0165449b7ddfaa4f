import base64
import json
import time

import numpy as np
import pytest
import safetensors.numpy
from service.samples import data, problem

from gradpipe import wire

X = {"inputs": {"x": [1, 2], "w": 3}}
ALONG = {"tangents": {"x": [1, 10]}}
# Of y = sum(w * x * x).
CASES = [
    ("forward", X, {}, "outputs/y", [15]),
    ("gradient", X, {}, "gradients/x", [6, 12]),
    ("gradient", X | {"cotangents": {"y": 2}}, {"wrt": ["w"]}, "gradients/w", [10]),
    ("gradient", X, {"layout": "per_output"}, "gradients/_grad_loss_y_wrt_x", [6, 12]),
    ("gradient", {"inputs": {"x": [[1, 2], [3, 4]]}}, {"batch": ["x"]}, "gradients/w", [30]),
    ("jvp", X | ALONG, {}, "tangents/y", [126]),
    ("hvp", X | ALONG, {}, "products/x", [6, 60]),
    ("jacobian", X, {"wrt": ["x"]}, "jacobians/y/x", [6, 12]),
    ("hessian", X, {}, "hessians/x/w", [2, 4]),
    ("jacobian", X, {"sparse": True}, "jacobians/y/x/values", [6, 12]),
    ("hessian", X, {"sparse": True}, "hessians/x/x/columns", [0, 1]),
]


@pytest.mark.parametrize(("route", "tensors", "options", "key", "expected"), CASES)
def test_each_operation_in_json_and_in_binary(client, squares, route, tensors, options, key, expected):
    reply = client.post(f"{squares}/{route}", json=tensors | options)
    assert data(reply, *key.split("/", 1)) == expected
    assert reply.json()["warnings"] == []

    arrays = {f"{field}/{name}": np.array(v, "f4") for field, named in tensors.items() for name, v in named.items()}
    reply = client.post(f"{squares}/{route}/binary", params=options, content=safetensors.numpy.save(arrays))
    assert safetensors.numpy.load(reply.content)[key].ravel().tolist() == expected
    assert json.loads(wire.decode(reply.content).metadata["warnings"]) == []


def test_a_large_tensor_crosses_both_ways(client, squares):
    x = np.arange(2**20 + 3, dtype=np.float32)
    reply = client.post(f"{squares}/gradient/binary", content=safetensors.numpy.save({"x": x}, {"format": "pt"}))
    np.testing.assert_array_equal(wire.decode(reply.content).tensors["gradients/x"], 2 * x)
    reply = client.post(f"{squares}/gradient", json={"inputs": {"x": x[:100_000].tolist()}})
    np.testing.assert_array_equal(data(reply, "gradients", "x"), 2 * x[:100_000])


def test_the_declaration_fills_in_what_a_tensor_omits(client, squares):
    inputs = {"x": {"base64": base64.b64encode(np.float32([2]).tobytes()).decode()}, "w": {"data": [3]}}
    request = {"inputs": inputs, "cotangents": {"_grad_loss_for_y": {"data": [2]}}, "wrt": [], "batch": None}
    gradients = client.post(f"{squares}/gradient", json=request).json()["gradients"]
    assert gradients == {
        "x": {"dtype": "float32", "shape": [1], "data": [24]},
        "w": {"dtype": "float32", "shape": [], "data": [8]},
    }


def test_a_batch_of_one_scalar_keeps_its_axis(client, squares):
    request = {"inputs": {"x": [1, 2], "w": [3]}, "cotangents": {"y": [2]}, "batch": ["w"]}
    gradient = client.post(f"{squares}/gradient", json=request).json()["gradients"]["w"]
    assert gradient == {"dtype": "float32", "shape": [1], "data": [10]}


def test_results_can_be_stored_omitted_and_used_again(client, squares):
    reply = client.post(f"{squares}/gradient", json=X | {"store": ["gradients/x"], "omit": ["outputs/y"]}).json()
    stored = reply["gradients"]["x"]
    assert (reply["outputs"], sorted(stored)) == ({}, ["dtype", "ref", "shape"])
    assert data(client.post(f"{squares}/forward", json={"inputs": {"x": stored}}), "outputs", "y") == [180]

    body = b"".join(wire.encode({}, {"inputs/x": stored["ref"]}))
    tensors, metadata = wire.decode(client.post(f"{squares}/forward/binary?store=outputs/y", content=body).content)
    assert tensors == {}
    assert client.get(f"/v1/tensors/{metadata['outputs/y']}").json()["data"] == [180]


def test_a_stored_result_expires(client, squares):
    request = {"inputs": {"x": [77]}, "store": ["outputs/y"], "ttl_seconds": 0.01}
    ref = client.post(f"{squares}/forward", json=request).json()["outputs"]["y"]["ref"]
    time.sleep(0.02)
    assert problem(client.get(f"/v1/tensors/{ref}")) == (404, "not_found")


@pytest.mark.parametrize(
    ("request_", "status", "code", "pointer"),
    [
        (X | {"cotangent": {}}, 422, "invalid_request", "/cotangent"),
        (X | {"layout": "halide"}, 422, "invalid_request", "/layout"),
        (X | {"omit": ["outputs/y", "x"]}, 422, "invalid_request", "/omit/1"),
        (X | {"timeout_seconds": 0}, 422, "invalid_request", "/timeout_seconds"),
        ({"inputs": {"x": [[1, 2], [3]]}}, 422, "invalid_request", "/inputs/x"),
        ({"inputs": {"x": {"data": [1], "ref": "a"}}}, 422, "invalid_request", "/inputs/x"),
        ({"inputs": {"x": {"data": [1], "shape": [2**40]}}}, 422, "invalid_request", "/inputs/x"),
        ({"inputs": {"x": [[1], [2]]}}, 422, "shape_mismatch", "/inputs/x"),
        ({"inputs": {"x": {"ref": "0" * 64}}}, 404, "not_found", "/inputs/x"),
        ({"inputs": {"x": {"ref": "../format.json"}}}, 404, "not_found", "/inputs/x"),
    ],
)
def test_a_bad_request_gets_its_problem(client, squares, request_, status, code, pointer):
    reply = client.post(f"{squares}/gradient", json=request_)
    assert (*problem(reply), reply.json()["pointer"]) == (status, code, pointer)


@pytest.mark.parametrize(
    ("body", "query", "status"),
    [
        (b"not safetensors", "", 400),
        (safetensors.numpy.save({"x": np.ones(1), "inputs/x": np.ones(1)}), "", 422),
        (safetensors.numpy.save({"x": np.ones(1), "tangents/x": np.ones(1)}), "", 422),
        (safetensors.numpy.save({"x": np.ones(1)}), "?wtr=x", 422),
    ],
    ids=["damaged", "twice", "another route's field", "misspelt option"],
)
def test_a_bad_binary_request_gets_its_problem(client, squares, body, query, status):
    assert problem(client.post(f"{squares}/gradient/binary{query}", content=body)) == (status, "invalid_request")


@pytest.mark.parametrize(
    "request_",
    [
        {"inputs": {"x": [1], "y" * 10**6: 1}},
        {"inputs": {"x": ["y" * 10**6]}},
        {"y" * 10**6: 1},
        {f"field{n}": 1 for n in range(90)},
        {f"field{n}": 1 for n in range(1000)},
        {"inputs": {f"x{n}": 1 for n in range(100_001)}},
        X | {"wrt": ["y" * 10**6]},
    ],
)
def test_an_error_never_echoes_the_bulk(client, squares, request_):
    reply = client.post(f"{squares}/gradient", json=request_)
    assert problem(reply) == (422, "invalid_request")
    assert len(reply.content) < 3000
