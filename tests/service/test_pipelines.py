import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from service.samples import SQUARES, data, problem


def test_a_pipeline_is_kept_until_it_is_deleted(client):
    pipeline = SQUARES | {"name": "<b>é</b>", "inputs": [{"name": "x", "shape": [2]}, {"name": "w", "default": 1}]}
    first, again = (client.post("/v1/pipelines?target=cpu", json=pipeline).json() for _ in range(2))
    assert (first["cached"], again["cached"], again["id"]) == (False, True, first["id"])
    assert first["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["2"]}
    assert [spec["name"] for spec in first["gradient_signature"]["inputs"]] == ["x", "w", "_grad_loss_for_y"]

    path = f"/v1/pipelines/{first['id']}"
    assert client.get(path).json()["pipeline"]["inputs"] == [{"name": "x", "shape": ["2"]}, {"name": "w", "default": 1}]
    listed = {
        "id": first["id"],
        "target": "cpu",
        "name": "<b>é</b>",
        "created_at": pytest.approx(time.time(), abs=3600),
    }
    for name, items in ("<b>é</b>", [listed]), ("<b>*", [listed]), ("<b>", []), ("<b>?</b>", []):
        assert client.get("/v1/pipelines", params={"name": name}).json() == {"items": items}
    assert data(client.post(f"{path}/forward", json={"inputs": {"x": [1, 2]}}), "outputs", "y") == [5]

    assert client.delete(path).status_code == 204
    for reply in client.get(path), client.delete(path), client.post(f"{path}/forward", json={}):
        assert problem(reply) == (404, "not_found")


def test_concurrent_compiles_share_the_work(server):
    pipeline = SQUARES | {"stages": [{"name": "y", "expr": "sum(tanh(w * x) * exp(sin(x)) + erf(x))"}]}
    spellings = [json.dumps(pipeline, indent=n, sort_keys=n % 2) for n in range(4)]
    before = server.metric("gradpipe_compiles_total", cached="false")
    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda text: server.client.post("/v1/pipelines", content=text), spellings))
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert server.metric("gradpipe_compiles_total", cached="false") == before + 1


@pytest.mark.parametrize(
    ("body", "status", "code", "pointer"),
    [
        (b"", 400, "invalid_request", None),
        (b'{"name": "\\ud800"}', 400, "invalid_request", None),
        (b"\xff\xfe", 400, "invalid_request", None),
        (b"[]", 422, "invalid_pipeline", ""),
        (b'{"stages": [{"expr": "1", "expr": "2"}]}', 422, "invalid_pipeline", "/stages/0/expr"),
        (json.dumps(SQUARES | {"stage": []}), 422, "invalid_pipeline", "/stage"),
        (json.dumps(SQUARES | {"stages": [{"name": "y", "expr": "x + z"}]}), 422, "invalid_pipeline", "/stages/0/expr"),
    ],
)
def test_a_bad_pipeline_gets_its_problem(client, body, status, code, pointer):
    reply = client.post("/v1/pipelines", content=body)
    assert (*problem(reply), reply.json().get("pointer")) == (status, code, pointer)


def test_cuda_is_never_a_quiet_fallback(client):
    reply = client.post("/v1/pipelines?target=cuda", json=SQUARES)
    if "cuda" in [target["name"] for target in client.get("/v1/info").json()["targets"]]:
        assert reply.json()["target"] == "cuda"
    else:
        assert problem(reply) == (422, "target_unavailable")


def test_explain(client, squares):
    explanation = client.get(f"{squares}/explain").json()
    assert explanation["adjoint"]
    assert any("y" in kernel["stages"] for kernel in explanation["kernels"])
    assert {node["name"]: sorted(node["reads"]) for node in explanation["graph"]}["y"] == ["w", "x"]
