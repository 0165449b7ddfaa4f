import json
from http.client import HTTPResponse

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Server, wait_until
from service.samples import FOR_EVER, SPIN, SQUARES, begin_request, problem

from gradpipe import wire
from gradpipe_service.nesting import DepthGauge

MIB = 2**20


@pytest.fixture(scope="module")
def tight(tmp_path_factory, cache_dir):
    limits = {"max_in_flight_bytes": 8 * MIB, "max_memory_bytes": 64 * MIB, "max_stall_seconds": 600}
    with Server(tmp_path_factory.mktemp("tight"), cache_dir=cache_dir, **limits) as running:
        yield running


def assert_refused(reply, setting):
    assert problem(reply) == (413, "too_large")
    assert setting in reply.json()["detail"].upper()


def staged(*stages, **fields):
    return SQUARES | {"stages": list(stages)} | fields


def nested_loops(depth):
    state = [{"name": f"s{depth}", "init": "w", "next": "w"}]
    return {"kind": "loop", "steps": 2, "state": state, "stages": [nested_loops(depth - 1)] if depth else []}


def doubling_functions():
    doubled = [{"name": f"f{n + 1}", "args": ["a"], "expr": f"f{n}(a) + f{n}(a + 1)"} for n in range(60)]
    return staged({"name": "y", "expr": "f60(w)"}, functions=[{"name": "f0", "args": ["a"], "expr": "a"}, *doubled])


def doubling_blocks():
    def block(name, expr):
        return {"name": name, "inputs": [{"name": "a"}], "stages": [{"name": "b", "expr": expr}], "output": "b"}

    doubled = [block(f"f{n + 1}", f"f{n}(a) + f{n}(a + 1)") for n in range(60)]
    return staged({"name": "y", "expr": "f60(w)"}, blocks=[block("f0", "a + 1"), *doubled])


PIPELINES = [
    ("MAX_PIPELINE_BYTES", SQUARES | {"description": "x" * MIB}),
    ("MAX_EXPRESSION_BYTES", staged({"name": "y", "expr": "w + " * 5000 + "w"})),
    ("MAX_EXPRESSION_DEPTH", staged({"name": "y", "expr": "sin(" * 300 + "w" + ")" * 300})),
    ("MAX_STAGES", staged(*({"name": f"s{n}", "expr": "w"} for n in range(2001)), outputs=["s0"])),
    ("MAX_RANK", staged({"name": "y", "expr": "w", "shape": [1] * 17})),
    ("MAX_LOOP_DEPTH", staged(nested_loops(17), outputs=["s17"])),
    ("MAX_NODES", doubling_functions()),
    ("MAX_NODES", doubling_blocks()),
]


@pytest.mark.parametrize(("setting", "pipeline"), PIPELINES)
def test_a_pipeline_past_a_limit(client, setting, pipeline):
    assert_refused(client.post("/v1/pipelines", json=pipeline), setting)


@pytest.mark.parametrize(("setting", "n"), [("MAX_MEMORY_BYTES", 2**39), ("MAX_EXTENT", 2**41)])
def test_a_small_request_for_a_huge_tensor(server, setting, n):
    id = server.compile(SPIN | {"stages": [{"name": "y", "expr": "v", "shape": ["n"]}]})
    assert_refused(server.client.post(f"/v1/pipelines/{id}/forward", json={"inputs": {"n": n}}), setting)


@pytest.mark.parametrize(
    ("route", "setting"), [("forward", b"GRADPIPE_MAX_JSON_BYTES"), ("forward/binary", b"GRADPIPE_MAX_BINARY_BYTES")]
)
def test_a_body_is_refused_before_it_is_sent(server, squares, route, setting):
    with begin_request(server, f"{squares}/{route}", b"", length=2**30 + 1) as connection:
        reply = HTTPResponse(connection)
        reply.begin()
        assert reply.status == 413
        assert setting in reply.read()


def test_a_body_of_unstated_length_is_counted(client):
    assert_refused(client.post("/v1/pipelines", content=iter([b" " * MIB, b"{}"])), "MAX_PIPELINE_BYTES")


def test_deep_or_compressed_json(client, squares):
    assert_refused(client.post(f"{squares}/forward", content="[" * MIB), "MAX_JSON_DEPTH")
    assert problem(client.post(f"{squares}/forward", content="[" * 64 + "]" * 64)) == (422, "invalid_request")
    assert_refused(client.post(f"{squares}/forward", json={}, headers={"Content-Encoding": "gzip"}), "ENCODING")


def depth(value):
    if isinstance(value, dict):
        return depth(list(value.values()))
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


texts = st.text('[]{}"\\\na', max_size=6)


@given(st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner)), st.integers(1, 9))
def test_depth_ignores_strings_wherever_the_chunks_end(value, size):
    text, gauge = json.dumps(value).encode(), DepthGauge()
    for start in range(0, len(text), size):
        gauge.feed(text[start : start + size])
    assert gauge.deepest == depth(value)


def test_an_upload_holds_its_room_until_its_client_leaves(tight):
    route = f"/v1/pipelines/{tight.compile(SQUARES)}/forward/binary"
    body = b"".join(wire.encode({"x": np.ones(MIB, np.float32)}))
    with begin_request(tight, route, bytes(6 * MIB), length=7 * MIB):
        wait_until(lambda: tight.metric("gradpipe_in_flight_bytes") == 6 * MIB)
        assert problem(tight.client.post(route, content=body)) == (503, "overloaded")
    wait_until(lambda: tight.metric("gradpipe_in_flight_bytes") == 0)
    assert tight.client.post(route, content=body).status_code == 200


def test_large_replies_are_bounded_too(tight):
    route = f"/v1/pipelines/{tight.compile(SPIN | {'stages': [{'name': 'y', 'expr': 'v', 'shape': ['n']}]})}/forward"
    assert_refused(tight.client.post(route, json={"inputs": {"n": 6 * MIB}}), "MAX_MEMORY_BYTES")
    with begin_request(tight, f"{route}/binary", b"".join(wire.encode({"n": 6 * MIB}))):
        wait_until(lambda: tight.metric("gradpipe_in_flight_bytes") > 24 * MIB)
    wait_until(lambda: tight.metric("gradpipe_in_flight_bytes") == 0)


def test_a_request_cannot_ask_for_more_time_than_the_limit(hasty):
    reply = hasty.client.post(f"/v1/pipelines/{hasty.compile(SPIN)}/forward", json=FOR_EVER | {"timeout_seconds": 99})
    assert problem(reply) == (504, "timeout")
    assert "GRADPIPE_MAX_RUN_SECONDS is 0.5" in reply.json()["detail"]


def test_info_shows_the_limits(hasty):
    limits = hasty.client.get("/v1/info").json()["limits"]
    assert (limits["max_run_seconds"], limits["max_json_bytes"], limits["max_rank"]) == (0.5, 32 * MIB, 16)
