"""Whatever a client sends, it gets a result or a clear refusal."""

import json

import numpy as np
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from service.samples import SQUARES, problem

from gradpipe import wire
from gradpipe_service.app import openapi_text
from gradpipe_service.schemas.runs import OPERATIONS

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
TOKENS = [*"xwNi0()[],:.+-*/%<&~ '\\\n\0é", "1e999", "**", " if ", " else ", " for i in range(", "sum(", "lambda"]

api = schemathesis.openapi.from_dict(json.loads(openapi_text()))


@pytest.fixture(scope="module")
def existing(server):
    """Values for path parameters: made-up ones would only ever find a 404."""

    def name():
        return server.client.post("/v1/models/fuzzed", json={"pipeline": published}).json()["name"]

    published = server.compile(SQUARES | {"name": "published"})
    return {
        "id": lambda: server.compile(SQUARES),
        "ref": lambda: server.client.post("/v1/tensors", json=[1]).json()["ref"],
        "name": name,
    }


# Not `api.parametrize`, which gives all of its tests one id.
@pytest.mark.parametrize("operation", [each.ok() for each in api.get_all_operations()], ids=lambda each: each.label)
@settings(max_examples=10)
@given(draws=st.data())
def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(operation, server, existing, draws):
    case = draws.draw(st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))
    if case.path_parameters and not case.path.startswith("/v1/jobs"):
        case.path_parameters = {name: existing[name]() for name in case.path_parameters}
    reply = case.call(base_url=server.url, headers=server.headers, timeout=120)
    if reply.status_code != 504:  # It may ask for a timeout of almost nothing.
        case.validate_response(reply, checks=CHECKS)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_run_that_succeeds_is_within_the_schema(client, squares, operation):
    """Made-up requests seldom name the right inputs."""
    request = {"inputs": {"x": [1, 2]}, "store": ["outputs/y"]}
    if "tangents" in operation.tensor_fields:
        request["tangents"] = {"x": [1, 0]}
    reply = client.post(f"{squares}/{operation.name}", json=request).raise_for_status()
    api[f"/v1/pipelines/{{id}}/{operation.name}"]["POST"].validate_response(reply)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(TOKENS), min_size=1, max_size=12).map("".join))
def test_any_expression(server, expr):
    # The unknown output stops a valid expression short of the slow part, which the engine's tests cover.
    pipeline = SQUARES | {"stages": [{"name": "z", "expr": expr}]}
    reply = server.client.post("/v1/pipelines", json=pipeline)
    assert problem(reply) == (422, "invalid_pipeline")
    assert reply.json()["pointer"] in ("/stages/0/expr", "/outputs/0")


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 150), st.sampled_from(b'0148-[]",xwIU\0\xff')), max_size=2))
def test_any_damage_to_a_binary_body(server, squares, edits):
    body = bytearray(b"".join(wire.encode({"x": np.ones(4, np.float32), "w": np.float64(2)})))
    for position, byte in edits:
        body[position] = byte
    reply = server.client.post(f"{squares}/forward/binary", content=bytes(body))
    if reply.status_code == 200:
        assert list(wire.decode(reply.content).tensors) == ["outputs/y"]
    else:
        assert problem(reply)[0] in (400, 422)
