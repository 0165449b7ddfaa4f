"""Fits that the tests of jobs and of the cluster share."""

import json

from servers import wait_until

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
# A second or two of steps, each of which the next depends on.
LONG = QUICK | {"method": "adam", "learning_rate": 1e-5, "max_steps": 12_000}


def submit(server, request, pipeline=BOWL):
    """The job's path."""
    reply = server.client.post(f"/v1/pipelines/{server.compile(pipeline)}/minimize", json=request)
    assert reply.status_code == 202, reply.text
    return f"/v1/jobs/{reply.json()['id']}"


def wait_for(server, path, condition):
    return wait_until(lambda: condition(job := server.client.get(path).raise_for_status().json()) and job, 180)


def under_way(server, path):
    return wait_for(server, path, lambda job: job["step"] > 0)


def finished(server, path):
    return wait_for(server, path, lambda job: job["status"] not in ("queued", "running"))


def events(reply):
    return (json.loads(line.removeprefix("data:")) for line in reply.iter_lines() if line.startswith("data:"))
