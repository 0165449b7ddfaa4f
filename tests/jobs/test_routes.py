import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import schemathesis
from jobs.fits import BOWL, ENDLESS, QUICK, STUCK, cancelled, events, finished, submit, under_way, wait_for
from servers import wait_until
from service.samples import problem

from gradpipe_service.app import openapi_text

api = schemathesis.openapi.from_dict(json.loads(openapi_text()))
LINE = {
    "inputs": [
        {"name": "c", "dtype": "float64", "shape": [2]},
        {"name": "y", "dtype": "float64", "shape": ["N"], "differentiable": False},
    ],
    "stages": [{"name": "r", "shape": ["N"], "index": ["i"], "expr": "c[0] * i + sqrt(c[1]) - y[i]"}],
    "outputs": ["r"],
}


def files(server, folder):
    return [path.name for path in (server.folder / "store" / folder).rglob("*") if path.is_file()]


def test_a_job_gives_its_solution_and_stays_until_deleted(server, client):
    path = submit(server, QUICK | {"bounds": {"x": {"upper": 1}}})
    job = finished(server, path)
    assert (job["status"], job["stop_reason"], job["history"][0]) == ("succeeded", "converged", 10)
    assert job["solution"]["x"]["data"] == pytest.approx([1, -1])
    assert job["loss"] == job["history"][-1] == pytest.approx(4)
    api["/v1/jobs/{id}"]["GET"].validate_response(client.get(path))
    assert client.post(f"{path}/cancel").json() == job
    assert [each["id"] for each in client.get("/v1/jobs").json()["items"]] == [job["id"]]

    assert client.delete(path).status_code == 204
    for reply in client.get(path), client.get(f"{path}/events"), client.post(f"{path}/cancel"), client.delete(path):
        assert problem(reply) == (404, "not_found")
    assert not files(server, "job-data") and not files(server, "active-jobs")


def test_least_squares_gives_a_covariance(server, client):
    y = [1.1, 2.9, 5.2, 6.8]
    job = finished(server, submit(server, {"inputs": {"c": [1, 1], "y": y}, "method": "least_squares"}, LINE))
    (slope, intercept), covariance = np.polyfit(range(4), y, 1, cov=True)
    assert job["solution"]["c"]["data"] == pytest.approx([slope, intercept**2])
    assert job["covariance"]["shape"] == [2, 2]
    assert job["covariance"]["data"][0] == pytest.approx(covariance[0, 0])


def test_a_start_that_gives_nan_says_so(server, client):
    path = submit(server, {"inputs": {"c": [1, -1], "y": [1, 2, 3]}, "method": "least_squares"}, LINE)
    job = finished(server, path)
    assert (job["status"], job["stop_reason"], "loss" in job) == ("failed", "not_finite_at_start", False)
    api["/v1/jobs/{id}"]["GET"].validate_response(client.get(path))


def test_an_error_of_the_run_fails_the_job(server, client):
    job = finished(server, submit(server, {"inputs": {"x": [0, 0], "target": [1, 2, 3]}}))
    assert (job["status"], job["error"]["code"]) == ("failed", "shape_mismatch")
    assert job["error"]["pointer"] == "/inputs/target"


@pytest.mark.parametrize(
    ("fields", "status", "pointer"),
    [
        ({"method": "newton"}, 422, "/method"),
        ({"max_steps": 0}, 422, "/max_steps"),
        ({"wrt": ["n"]}, 422, "/wrt/0"),
        ({"batch": ["z"]}, 422, "/batch/0"),
        ({"bounds": {"x": {"lower": 2, "upper": 1}}}, 422, "/bounds/x"),
        ({"bounds": {"x": {"lower": [1, 2, 3]}}}, 422, "/bounds/x/lower"),
        ({"inputs": {"x": [0]}}, 422, "/inputs/target"),
        ({"inputs": {"x": [0], "target": {"ref": "0" * 64}}}, 404, "/inputs/target"),
    ],
)
def test_a_bad_request_starts_no_job(server, client, fields, status, pointer):
    reply = client.post(f"/v1/pipelines/{server.compile(BOWL)}/minimize", json=QUICK | fields)
    assert (reply.status_code, reply.json()["pointer"]) == (status, pointer)
    assert client.get("/v1/jobs").json() == {"items": []}


def test_a_loss_is_summed_over_a_batch(server, client):
    targets = np.random.default_rng(0).normal(size=(100, 2))
    stored = client.post("/v1/tensors", json=targets.tolist()).json()["ref"]
    job = finished(server, submit(server, {"inputs": {"x": [0, 0], "target": {"ref": stored}}, "batch": ["target"]}))
    assert job["solution"]["x"]["data"] == pytest.approx(targets.mean(0))
    assert job["loss"] == pytest.approx(100 * targets.var(0).sum())


def test_one_key_starts_one_job(server, client):
    route = f"/v1/pipelines/{server.compile(BOWL)}/minimize"

    def send(request):
        once = {"Idempotency-Key": "once"}
        return wait_until(
            lambda: (reply := client.post(route, json=request, headers=once)).status_code != 503 and reply
        )

    with ThreadPoolExecutor(2) as senders:
        (id,) = {reply.json()["id"] for reply in senders.map(send, [QUICK] * 2)}
    job = finished(server, f"/v1/jobs/{id}")
    again = send(QUICK)
    assert (again.status_code, again.json(), again.headers["Location"]) == (202, job, f"/v1/jobs/{id}")
    assert problem(send(ENDLESS)) == (422, "invalid_request")
    assert len(client.get("/v1/jobs").json()["items"]) == 1


def test_events_follow_a_job_until_it_is_cancelled(server, client):
    path, seen = submit(server, ENDLESS), []
    with client.stream("GET", f"{path}/events") as reply:
        assert reply.headers["Content-Type"].startswith("text/event-stream")
        for event in events(reply):
            seen += [event] * (event["step"] > 0)
            if len(seen) == 3:
                job = cancelled(server, path)
    assert seen[0]["step"] < seen[1]["step"] < seen[2]["step"] <= job["step"] == seen[-1]["step"]
    assert seen[-1]["status"] == job["status"] == job["stop_reason"] == "cancelled"
    x = np.array(job["solution"]["x"]["data"])
    assert job["loss"] == pytest.approx(((x - [3, -1]) ** 2).sum(), rel=1e-14)


def test_jobs_queue_and_calls_go_on_while_one_is_stuck_in_a_kernel(server, client):
    stuck = submit(server, STUCK)
    wait_for(server, stuck, lambda job: job["status"] == "running")
    waiting = submit(server, QUICK)
    pipeline = f"/v1/pipelines/{server.compile(BOWL)}"
    assert problem(client.post(f"{pipeline}/minimize", json=QUICK)) == (503, "overloaded")
    assert client.post(f"{pipeline}/forward", json=QUICK).json()["outputs"]["loss"]["data"] == [10]
    assert client.get(waiting).json()["status"] == "queued"
    assert client.post(f"{waiting}/cancel").json()["status"] == "cancelled"

    waiting = submit(server, QUICK)
    client.delete(stuck)
    assert finished(server, waiting)["status"] == "succeeded"


def test_deleting_its_pipeline_and_tensor_does_not_disturb_a_job(server, client):
    first = submit(server, ENDLESS)
    under_way(server, first)
    ref = client.post("/v1/tensors", json=[5.5, 6.5]).json()["ref"]
    path = submit(server, {"inputs": {"x": [0, 0], "target": {"ref": ref}}})
    for deleted in f"/v1/tensors/{ref}", f"/v1/pipelines/{server.compile(BOWL)}":
        assert client.delete(deleted).status_code == 204
        assert client.get(deleted).status_code == 404
    client.post(f"{first}/cancel")
    assert finished(server, path)["solution"]["x"]["data"] == pytest.approx([5.5, 6.5])
    wait_until(lambda: not files(server, "holds"))


def test_check_finds_a_wrong_derivative(server, client):
    pipeline = {
        "functions": [{"name": "f", "args": ["v"], "expr": "v * v", "derivatives": ["sqrt(v)"]}],
        "inputs": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
        "stages": [{"name": "y", "expr": "f(a) + abs(b) + f(c)"}],
        "outputs": ["y"],
    }
    reply = client.post(f"/v1/pipelines/{server.compile(pipeline)}/check", json={"inputs": {"a": 4, "b": 0, "c": -1}})
    api["/v1/pipelines/{id}/check"]["POST"].validate_response(reply)
    a, b, c = reply.json()["inputs"].values()
    assert [each["passed"] for each in (reply.json(), a, b, c)] == [False, False, True, False]
    assert (a["derivative"], a["finite_difference"]) == pytest.approx((2, 8))
    assert "derivative" not in c
