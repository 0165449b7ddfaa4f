"""Error bars, constraints, minibatches and draws, from a service as in process."""

import numpy as np
import pytest
from jobs.fits import cancelled, finished, under_way
from programs import pipeline
from servers import wait_until

import gradpipe

DATA = {"shape": ["N"], "differentiable": False}
LINE = {"r": "a * t + b - y", "loss": "sum(r * r) / 2", "lp": "-loss", "both": "a + b"}
START = {"a": 0, "b": 0, "t": np.arange(6.0), "y": np.array([0.1, 1.1, 1.9, 3.2, 3.9, 5.1])}


def line(*outputs):
    return pipeline({"a": [], "b": [], "t": DATA, "y": DATA}, LINE, list(outputs), "float64")


@pytest.fixture
def remote(server, client):
    with gradpipe.Client(server.url) as connection:
        yield connection


@pytest.mark.parametrize(
    ("first", "request_"),
    [
        ("loss", {"covariance": True, "constraints": [{"output": "both", "lower": None, "upper": 0.5}]}),
        ("loss", {"method": "adam", "max_steps": 20, "minibatch": {"inputs": ["t", "y"], "size": 4}}),
        ("loss", {"covariance": True, "batch": ["t", "y"]}),
        ("r", {"method": "least_squares", "batch": ["t", "y"]}),
    ],
    ids=["constraints", "minibatch", "batch", "least_squares"],
)
def test_a_fit_gives_what_it_does_in_process(remote, first, request_):
    start = START | {name: START[name].reshape(2, 3) for name in request_.get("batch", ())}
    there, here = (place.compile(line(first, "both")).minimize(start, **request_) for place in (remote, gradpipe))
    assert (there.stop_reason, there.warnings) == (here.stop_reason, here.warnings)
    assert there.violation == pytest.approx(here.violation, abs=1e-9)
    for field in "solution", "standard_errors", "outputs":
        assert getattr(there, field) == {name: pytest.approx(each) for name, each in getattr(here, field).items()}
    assert here.outputs.keys() == {first, "both"}


def test_sampling_gives_the_same_draws_though_its_worker_dies(server, client, remote):
    request = {"chains": 8, "warmup": 25_000, "draws": 100, "seed": 3}
    inputs = {name: np.asarray(value).tolist() for name, value in START.items()}
    route = f"/v1/pipelines/{server.compile(line('lp'))}/sample"
    path = client.post(route, json={"inputs": inputs, **request}).raise_for_status().headers["Location"]
    under_way(server, path)
    (worker,) = wait_until(lambda: server.workers("jobs"))
    worker.kill()

    job = finished(server, path)

    here = gradpipe.compile(line("lp")).sample(START, progress=False, **request)
    assert (job["status"], job["method"], job["divergences"]) == ("succeeded", "nuts", 0)
    assert job["draws"]["a"]["data"] == here.draws["a"].ravel().tolist()
    assert job["summary"]["b"]["sd"]["data"] == [here.summary["b"]["sd"]]


def test_the_client_samples_and_a_job_can_be_cancelled(server, client, remote):
    job = remote.compile(line("lp", "both")).sample(START, bounds={"a": {"lower": 1}}, chains=2, draws=50)
    assert (job.draws["both"].shape, job.summary["a"].keys()) == (
        (2, 50),
        {"mean", "sd", "ess_bulk", "ess_tail", "r_hat"},
    )
    assert job.draws["a"].min() > 1 and any("effective draws" in warning for warning in job.warnings)

    route = f"/v1/pipelines/{server.compile(line('lp', 'both'))}/sample"
    inputs = {"a": 0, "b": 0, "t": [0, 1], "y": [0, 1]}
    assert client.post(route, json={"inputs": inputs, "wrt": ["c"]}).json()["pointer"] == "/wrt/0"
    path = client.post(route, json={"inputs": inputs, "chains": 1, "warmup": 10**6}).headers["Location"]
    under_way(server, path)
    stopped = cancelled(server, path)
    assert (stopped["status"], "draws" in stopped) == ("cancelled", False)
