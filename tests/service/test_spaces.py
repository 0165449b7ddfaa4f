"""Keys from a file: their spaces, their roles, and their shares."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from importing.test_onnx import dense
from jobs.fits import BOWL, ENDLESS
from servers import Server, wait_until
from service.samples import AT_ONCE, FOR_EVER, SPIN, SQUARES, begin_request, data, problem

from gradpipe import Error, wire
from gradpipe_service.app import openapi_text
from gradpipe_service.keys import read_keys, sha256
from gradpipe_service.tasks import umbridge

OTHER = SQUARES | {"name": "other"}
KEYS = {"optics": ("optics", "write"), "runner": ("optics", "run"), "fluids": ("fluids", "write")}
OPERATIONS = [
    pytest.param(method.upper(), path, operation, id=operation["operationId"])
    for path, methods in json.loads(openapi_text())["paths"].items()
    for method, operation in methods.items()
    if not path.startswith("/health/")
]
TAKING_TENSORS = [
    each
    for each in OPERATIONS
    if re.match("/v1/(pipelines|models)/{", each.values[1]) and "requestBody" in each.values[2]
]


def entry(key, space, role):
    return f'[[keys]]\nsha256 = "{sha256(key)}"\nspace = "{space}"\nrole = "{role}"\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = tmp_path_factory.mktemp("spaces")
    (folder / "keys.toml").write_text("".join(entry(key, *rights) for key, rights in KEYS.items()))
    limits = {"max_queued_runs": 2, "max_store_bytes": 200_000, "job_lease_seconds": 5}
    with Server(folder, cache_dir=cache_dir, api_keys="admin", keys_file=folder / "keys.toml", **limits) as running:
        yield running


@pytest.fixture(scope="module")
def clients(server):
    with ExitStack() as stack:
        yield {
            key: stack.enter_context(httpx.Client(base_url=server.url, auth=("", key), timeout=300, trust_env=False))
            for key in [*KEYS, "admin", "unknown"]
        }


@pytest.fixture(scope="module")
def owned(clients):
    """What the space optics holds, by the start of its routes."""
    client = clients["optics"]
    id = client.post("/v1/pipelines", json=SQUARES).json()["id"]
    ref = client.post("/v1/tensors", json=[4.5]).json()["ref"]
    client.post("/v1/models/lens", json={"pipeline": id, "inputs": {"x": {"ref": ref}}}).raise_for_status()
    job = client.post("/v1/pipelines/lens/minimize", json={}).json()["id"]
    return {"pipelines": id, "tensors": ref, "models": "lens", "jobs": job}


def send(client, method, path, operation, owned, ref=None):
    """The route's own sample, aimed at what is owned. With `ref`, that is its input."""
    kind = path.split("/")[2] if path.startswith("/v1/") else None
    values = {each["name"]: owned[kind] for each in operation.get("parameters", ()) if each["in"] == "path"}
    content = operation.get("requestBody", {}).get("content", {})
    body = {}
    if sample := content.get("application/json", {}).get("example"):
        aimed = {"pipeline": owned["pipelines"]} | ({"inputs": {"x": {"ref": ref}}} if ref else {})
        body = {"json": sample | {field: value for field, value in aimed.items() if field in sample}}
    elif content:
        tensors = {f"{field}/x": [1.0] for field in ("inputs", "tangents") if field == "inputs" or "vp/" in path}
        refs = {"inputs/x": ref} if ref else {}
        body = {"content": b"".join(wire.encode({key: x for key, x in tensors.items() if key not in refs}, refs))}
    return client.request(method, path.format(**values), **body)


@pytest.mark.parametrize(("method", "path", "operation"), OPERATIONS)
@pytest.mark.parametrize("stranger", ["fluids", "admin"])
def test_no_route_shows_or_touches_what_another_space_holds(clients, owned, stranger, method, path, operation):
    if "{" in path:
        for label in owned["pipelines"], "lens", "lens@1":
            reply = send(clients[stranger], method, path, operation, owned | {"pipelines": label})
            assert problem(reply) == (404, "not_found")
    elif method == "GET":
        text = clients[stranger].get(path).raise_for_status().text
        assert not any(f'"{name}"' in text for name in owned.values())
    assert all(clients["optics"].get(f"/v1/{kind}/{name}").is_success for kind, name in owned.items())


@pytest.mark.parametrize(("method", "path", "operation"), TAKING_TENSORS)
def test_no_route_reads_a_tensor_of_another_space(clients, owned, method, path, operation):
    ours = {"pipelines": clients["fluids"].post("/v1/pipelines", json=OTHER).json()["id"], "models": "ours"}
    reply = send(clients["fluids"], method, path, operation, ours, ref=owned["tensors"])
    assert (*problem(reply), reply.json()["pointer"]) == (404, "not_found", "/inputs/x")


@pytest.mark.parametrize(("method", "path", "operation"), OPERATIONS)
def test_no_route_is_open_without_a_key(clients, owned, method, path, operation):
    assert problem(send(clients["unknown"], method, path, operation, owned)) == (401, "unauthorized")


def test_what_files_bring_stays_in_their_space(clients):
    optics, fluids = clients["optics"], clients["fluids"]
    imported = optics.post("/v1/pipelines/onnx", content=dense().SerializeToString()).json()
    table = optics.post("/v1/tensors/table", content=b"a\n6.5\n").json()
    tensors = imported["weights"]["w"], table["tensors"]["a"], optics.post("/v1/tensors/file", content=b"7.5").json()
    for path in f"/v1/pipelines/{imported['id']}", *(f"/v1/tensors/{tensor['ref']}" for tensor in tensors):
        assert (optics.get(path).status_code, fluids.get(path).status_code) == (200, 404)


@pytest.mark.parametrize("operation", umbridge.OPERATIONS)
def test_umbridge_finds_no_model_of_another_space(clients, owned, operation):
    positions = dict.fromkeys(["outWrt", "inWrt", "inWrt1", "inWrt2"], 0)
    for name in "lens", owned["pipelines"]:
        request = {"name": name, "input": [[1]], "sens": [1], "vec": [1]} | positions
        assert clients["fluids"].post(f"/umbridge/{operation}", json=request).json()["error"]["type"] == "ModelNotFound"


@pytest.mark.parametrize(("method", "path", "operation"), OPERATIONS)
def test_a_run_key_may_call_and_read_and_nothing_else(clients, owned, method, path, operation):
    reply = send(clients["runner"], method, path, operation, owned)
    if method == "GET" or (method == "POST" and path.startswith("/v1/pipelines/{id}/")):
        assert reply.is_success, reply.text
    else:
        assert problem(reply) == (403, "forbidden")


def test_a_run_key_stores_no_result_and_stops_its_own_job(clients, owned):
    runner = clients["runner"]
    assert problem(runner.post("/v1/pipelines/lens/forward", json={"store": ["outputs/y"]})) == (403, "forbidden")
    job = runner.post("/v1/pipelines/lens/minimize", json={}).headers["Location"]
    assert runner.post(f"{job}/cancel").status_code == 200
    assert [runner.get("/v1/info").json()[field] for field in ("space", "role")] == ["optics", "run"]


def test_nothing_tells_what_another_space_holds(clients, owned):
    fluids, optics = clients["fluids"], clients["optics"]
    assert owned["models"] not in fluids.get("/umbridge/Info").json()["models"]
    assert [fluids.post("/v1/pipelines", json=SQUARES).json()["cached"] for _ in range(2)] == [False, True]
    route = f"/v1/pipelines/{owned['pipelines']}"
    assert problem(fluids.post(f"{route}/forward", json={"inputs": {"x": {"ref": owned["tensors"]}}}))[0] == 404
    once = {"Idempotency-Key": "shared"}
    for client, x in (fluids, 1), (optics, 2):
        assert client.post(f"{route}/minimize", json={"inputs": {"x": [x]}}, headers=once).status_code == 202

    assert optics.post("/v1/tensors", json=[1.0] * 15_000).is_success
    assert problem(optics.post("/v1/tensors", json=[2.0] * 15_000)) == (507, "storage_full")
    assert fluids.post("/v1/tensors", json=[2.0] * 15_000).is_success
    assert clients["admin"].post("/v1/tensors", json=[2.0] * 15_000).is_success


def test_a_space_that_floods_the_queue_holds_up_no_other(server, clients):
    (route,) = {
        f"/v1/pipelines/{clients[key].post('/v1/pipelines', json=SPIN).json()['id']}/forward"
        for key in ("admin", "fluids")
    }
    with ExitStack() as flood:
        for _ in range(3):
            flood.enter_context(begin_request(server, route, FOR_EVER))
        wait_until(lambda: server.metric("gradpipe_queued_runs") == 2)
        assert problem(clients["admin"].post(route, json=AT_ONCE)) == (503, "overloaded")
        assert data(clients["fluids"].post(route, json=AT_ONCE), "outputs", "y") == [0]


def test_a_space_that_runs_every_job_gives_one_up(clients):
    def start(client):
        route = f"/v1/pipelines/{client.post('/v1/pipelines', json=BOWL).json()['id']}/minimize"
        path = client.post(route, json=ENDLESS).headers["Location"]
        wait_until(lambda: client.get(path).json()["status"] == "running")
        return path

    greedy, other = clients["admin"], clients["fluids"]
    jobs = [start(greedy), start(greedy)]
    other.delete(start(other))
    wait_until(lambda: all(greedy.get(path).json()["status"] == "running" for path in jobs))
    for path in jobs:
        greedy.delete(path)


def test_the_file_is_read_again_when_it_changes(server):
    def status(key):
        return server.client.get("/v1/info", headers={"Authorization": f"Bearer {key}"}).status_code

    file = Path(server.settings["keys_file"])
    before = file.read_text()
    key, _, new_entry = server.command("key", "--space", "new").stdout.partition("\n")
    for text, expected in (before + new_entry, 200), (before + "[[keys", 200), (before, 401):
        file.write_text(text)
        assert (status(key), status("optics")) == (expected, 200)
    assert "the keys stay as they were" in server.log and key not in server.log
    file.unlink()
    assert (status("optics"), status("admin")) == (401, 200)
    file.write_text(before)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (entry("a", "../b", "run"), "/keys/0/space"),
        (entry("a", "b", "admin"), "/keys/0/role"),
        (entry("a", "b", "run") + entry("a", "c", "run"), "/keys/1"),
        ('[[keys]]\nsha256 = "pasted-secret"\nspace = "b"\nrole = "run"', "/keys/0/sha256"),
        ("[[key]]", "/key"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, cause):
    (tmp_path / "keys.toml").write_text(text, encoding="utf-8-sig")
    with pytest.raises(Error, match=cause) as refusal:
        read_keys(tmp_path / "keys.toml")
    assert "pasted" not in refusal.value.detail
