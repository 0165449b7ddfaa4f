"""No job stays `running` for ever, and none loses what it had saved."""

import signal

import pytest
from jobs.fits import BOWL, ENDLESS, LONG, events, finished, submit, under_way, wait_for
from servers import Server, wait_until

import gradpipe
from gradpipe.settings import EngineSettings


def job_worker(server):
    """The youngest: the one that answers calls started with the server."""
    wait_until(lambda: len(server.workers()) == 2)
    return max(server.workers(), key=lambda worker: (worker.create_time(), worker.pid))


def test_a_job_goes_on_exactly_after_its_worker_or_its_server_dies(server, client, cache_dir):
    path = submit(server, LONG)
    step = under_way(server, path)["step"]
    job_worker(server).kill()
    wait_until(lambda: "a job was interrupted" in server.log)
    step = max(step, client.get(path).json()["step"])
    step = wait_for(server, path, lambda job: job["step"] > step)["step"]
    server.stop(signal.SIGKILL)
    server.start()
    job = client.get(path).json()
    assert job["status"] == "running" and job["step"] >= step

    compiled = gradpipe.compile(BOWL, settings=EngineSettings(cache_dir=cache_dir))
    undisturbed = compiled.minimize(**LONG, progress=False)
    job = finished(server, path)
    assert (job["stop_reason"], job["history"]) == ("max_steps", undisturbed.history)
    assert job["solution"]["x"]["data"] == undisturbed.solution["x"].tolist()


def test_sigterm_hands_a_job_back_and_its_time_goes_on_counting(tmp_path, cache_dir):
    with Server(tmp_path, cache_dir=cache_dir) as server:
        path = submit(server, ENDLESS)
        with server.client.stream("GET", f"{path}/events") as reply:
            stream = events(reply)
            last = next(event for event in stream if event["step"])
            assert server.stop() == 0
            assert all(event["status"] == "running" for event in stream)

        server.settings |= {"max_job_seconds": last["seconds"]}
        job = finished(server.start(), path)
        assert (job["status"], job["error"]["code"]) == ("failed", "timeout")
        assert "GRADPIPE_MAX_JOB_SECONDS" in job["error"]["detail"]
        assert job["step"] >= last["step"] and job["solution"]["x"]["data"] == pytest.approx([0, 0], abs=1e-3)
        assert "lapsed" not in server.log
