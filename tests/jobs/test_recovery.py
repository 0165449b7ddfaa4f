"""No job stays `running` for ever, and none loses what it had saved."""

import signal

import pytest
from jobs.fits import ENDLESS, assert_undisturbed, cancelled, events, finished, submit, under_way
from servers import Server, wait_until


def test_a_job_goes_on_exactly_after_its_worker_or_its_server_dies(server, client):
    path = submit(server, ENDLESS)
    under_way(server, path)
    (worker,) = wait_until(lambda: server.workers("jobs"))
    worker.kill()
    wait_until(lambda: "a job was interrupted" in server.log)
    step = under_way(server, path, beyond=client.get(path).json()["step"])["step"]
    server.stop(signal.SIGKILL)
    server.start()
    saved = client.get(path).json()["step"]
    assert saved >= step
    under_way(server, path, beyond=saved)
    assert_undisturbed(cancelled(server, path))


def test_sigterm_hands_a_job_back_and_its_time_goes_on_counting(tmp_path, cache_dir):
    with Server(tmp_path, cache_dir=cache_dir, job_lease_seconds=600) as server:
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
