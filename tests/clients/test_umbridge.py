import json

import numpy as np
import pytest
import umbridge

CONFIG = {"M": 2, "N": 2, "rows": [1, 0, 1]}
VECTORS = [[0.3, -0.2, 0.5, 0.7], [0.9, -0.4], [2.0]]


@pytest.fixture
def model(server, remote):
    return umbridge.HTTPModel(f"{server.url}/umbridge", remote.id)


def test_sizes_come_from_the_config(model):
    assert model.get_input_sizes(CONFIG) == [4, 2, 1]
    assert model.get_output_sizes(CONFIG) == [1, 2]
    assert model.get_input_sizes({"w": [[1, 2, 3]], "gain": 1}) == [3]


def test_values_and_derivatives_equal_those_in_process(model, local, point):
    first, second = local.jacobian(point, wrt=["x"]), local.hessian(point, wrt=["w", "x"])
    assert model(VECTORS, CONFIG) == [[first.outputs["loss"]], first.outputs["steps"].tolist()]
    jacobian, mixed = first.jacobians["steps/x"], second.hessians["w/x"].reshape(4, 2)
    np.testing.assert_allclose(model.gradient(1, 1, VECTORS, [1, -2], CONFIG), [1, -2] @ jacobian)
    np.testing.assert_allclose(model.apply_jacobian(1, 1, VECTORS, [3, 4], CONFIG), jacobian @ [3, 4])
    np.testing.assert_allclose(model.apply_hessian(0, 0, 1, VECTORS, [5], [3, 4], CONFIG), 5 * mixed @ [3, 4])


def test_a_value_that_is_not_finite_reaches_the_client(model):
    assert model([*VECTORS[:2], [1e200]], CONFIG)[0] == [np.inf]


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"name": "nobody"}, "ModelNotFound", "nobody"),
        ({"input": VECTORS[:1]}, "InvalidInput", "takes 3 vectors (w, x, gain)"),
        ({"input": [[1], *VECTORS[1:]]}, "InvalidInput", "length 1 doesn't fit the shape [2, 2]"),
        ({"config": {"rows": [0]}}, "InvalidInput", "depends on M"),
        ({"config": CONFIG | {"rows": [7, 7]}}, "InvalidInput", "7"),
        ({"inWrt": -1}, "InvalidInput", "0 for w, 1 for x"),
        ({"sens": "much"}, "InvalidInput", "/sens"),
    ],
)
def test_errors_have_the_protocols_body(server, remote, change, kind, message):
    request = {"name": remote.id, "config": CONFIG, "input": VECTORS, "outWrt": 0, "inWrt": 0, "sens": [1]}
    reply = server.client.post("/umbridge/Gradient", content=json.dumps(request | change))  # With no Content-Type.
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, kind)
    assert message in reply.json()["error"]["message"]


def test_a_setting_serves_the_root_and_a_key_is_a_password(server, keyed_server, layer):
    name = keyed_server.compile(layer)
    model = umbridge.HTTPModel(keyed_server.url.replace("//", "//anyone:sesame@"), name)
    assert model.get_input_sizes(CONFIG) == [4, 2, 1]
    assert '"protocolVersion":1.0' in keyed_server.client.get("/Info").text
    assert keyed_server.client.get("/Info", headers={"Authorization": ""}).status_code == 401
    assert server.client.get("/Info").status_code == 404
