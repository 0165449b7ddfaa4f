"""Keys, logs and metrics."""

import json

import httpx
import psutil
import pytest
from pydantic import ValidationError
from servers import wait_until
from service.samples import problem

from gradpipe_service.server import exposed_without_keys
from gradpipe_service.settings import Settings


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("offer", [b"", b"Bearer", b"Bearer first", b"first-secret", b"Basic !", b"Bearer \xff"])
def test_a_wrong_key_is_refused(stranger, offer):
    reply = stranger.get("/v1/info", headers={"Authorization": offer})
    assert (*problem(reply), reply.headers["www-authenticate"]) == (401, "unauthorized", "Bearer")


def test_any_key_works_as_a_bearer_or_a_basic_password(stranger):
    assert stranger.get("/v1/info", headers={"Authorization": "bearer second-secret"}).status_code == 200
    assert stranger.get("/v1/info", auth=("anyone", "first-secret")).status_code == 200
    assert stranger.get("/v1/info", auth=("first-secret", "")).status_code == 401


def test_of_the_api_only_probes_are_open(stranger):
    paths = stranger.get("/openapi.json").json()["paths"]
    replies = {path: stranger.request(method, path) for path, methods in paths.items() for method in methods}
    assert {path for path, reply in replies.items() if reply.status_code != 401} == {"/health/live", "/health/ready"}


def test_keys_reach_neither_the_log_nor_the_workers(server, client):
    client.get("/v1/info?key=first-secret", headers={"X-Request-ID": "with-a-key"})
    wait_until(lambda: "with-a-key" in server.log)
    assert "secret" not in server.log
    assert not any("GRADPIPE_API_KEYS" in worker.environ() for worker in server.workers())
    assert "hidden" not in repr(Settings(api_keys="hidden", shared_code_secret="hidden" * 3))


def test_keys_that_are_set_but_blank_do_not_open_the_service():
    with pytest.raises(ValidationError, match="holds no key"):
        Settings(api_keys=" , ")


def test_the_warning_is_for_an_open_service_beyond_loopback():
    assert exposed_without_keys(["127.0.0.1", "0.0.0.0"], Settings())
    assert not exposed_without_keys(["127.0.0.1", "::1"], Settings())
    assert not exposed_without_keys(["0.0.0.0"], Settings(api_keys="secret"))
    assert Settings().host == "127.0.0.1"


def test_a_request_has_one_line_in_the_log_under_its_id(server, client):
    reply = client.get("/v1/pipelines/a%0Ab", headers={"X-Request-ID": "not <an> id"})
    id = reply.headers["x-request-id"]
    wait_until(lambda: id in server.log)
    (line,) = (line for line in map(json.loads, server.log.splitlines()) if line.get("request_id") == id)
    assert id.isalnum()
    assert (line["path"], line["status"], line["code"]) == ("/v1/pipelines/a\nb", 404, "not_found")


def test_requests_are_counted_by_operation(server, client, squares):
    before = server.metric("gradpipe_requests_total", operation="forward", status="200")
    client.post(f"{squares}/forward", json={"inputs": {"x": [1]}})
    assert server.metric("gradpipe_requests_total", operation="forward", status="200") == before + 1
    assert problem(client.get("/no-such-route")) == (404, "not_found")
    assert problem(client.put("/v1/info")) == (405, "invalid_request")
    assert "no-such-route" not in client.get("/metrics").text


def test_only_workers_load_the_compiler(server, client, squares):
    client.post(f"{squares}/gradient", json={"inputs": {"x": [1]}})

    def has_llvm(process):
        return any("llvmlite" in each.path for each in process.memory_maps())

    assert any(map(has_llvm, server.workers()))
    assert not has_llvm(psutil.Process(server.process.pid))
