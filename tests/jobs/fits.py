"""Fits that the tests of jobs and of the cluster share."""

import json

from servers import wait_until

import gradpipe

# A step takes a time in proportion to `n`. The loss is lowest at `x = target`.
BOWL = {
    "inputs": [
        {"name": "x", "dtype": "float64", "shape": ["N"]},
        {"name": "target", "dtype": "float64", "shape": ["N"], "differentiable": False},
        {"name": "n", "dtype": "int64", "default": 0},
    ],
    "stages": [
        {"name": "loss", "expr": "sum((x - target) ** 2) + min(0, sum(2 + sin(target[0] * i) for i in range(n)))"},
    ],
    "outputs": ["loss"],
}
QUICK = {"inputs": {"x": [0, 0], "target": [3, -1]}}
ENDLESS = QUICK | {"method": "adam", "learning_rate": 1e-9, "max_steps": 10**12}
STUCK = {"inputs": QUICK["inputs"] | {"n": 2**39}}


def submit(server, request, pipeline=BOWL):
    """The job's path. An earlier job may still be leaving the queue."""
    route = f"/v1/pipelines/{server.compile(pipeline)}/minimize"
    reply = wait_until(lambda: (reply := server.client.post(route, json=request)).status_code != 503 and reply)
    assert reply.status_code == 202, reply.text
    return f"/v1/jobs/{reply.json()['id']}"


def wait_for(server, path, condition):
    return wait_until(lambda: condition(job := server.client.get(path).raise_for_status().json()) and job)


def under_way(server, path, beyond=0):
    return wait_for(server, path, lambda job: job["step"] > beyond)


def finished(server, path):
    return wait_for(server, path, lambda job: job["status"] not in ("queued", "running"))


def cancelled(server, path):
    server.client.post(f"{path}/cancel").raise_for_status()
    return finished(server, path)


def assert_undisturbed(job):
    """Each step of ENDLESS depends on those before it, so any that was lost or repeated would show."""
    expected = gradpipe.compile(BOWL).minimize(**ENDLESS | {"max_steps": job["step"]}, progress=False)
    assert (job["history"], job["solution"]["x"]["data"]) == (expected.history, expected.solution["x"].tolist())


def events(reply):
    return (json.loads(line.removeprefix("data:")) for line in reply.iter_lines() if line.startswith("data:"))
