import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import Proxy
from jobs.fits import ENDLESS, QUICK, assert_undisturbed, cancelled, events, finished, submit, under_way
from servers import wait_until
from service.samples import SQUARES, data, problem

import gradpipe


def pause(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def holder_and_other(replicas):
    def ranked():
        jobs = {replica: replica.metric("gradpipe_running_jobs") for replica in replicas}
        return sum(jobs.values()) == 1 and sorted(replicas, key=jobs.get, reverse=True)

    return wait_until(ranked)


def test_what_one_replica_is_given_the_other_serves_without_compiling(replicas):
    first, second = replicas
    compiled = first.client.post("/v1/pipelines", json=SQUARES).json()
    ref = first.client.post("/v1/tensors", json=[1, 2, 3]).json()["ref"]
    assert not compiled["cached"] and second.client.post("/v1/pipelines", json=SQUARES).json()["cached"]
    reply = second.client.post(f"/v1/pipelines/{compiled['id']}/gradient", json={"inputs": {"x": {"ref": ref}}})
    assert data(reply, "gradients", "x") == [2, 4, 6]


def test_a_replica_reports_and_cancels_the_job_of_another(replicas):
    path = submit(replicas[0], ENDLESS)
    holder, other = holder_and_other(replicas)
    with other.client.stream("GET", f"{path}/events") as reply:
        stream = events(reply)
        next(event for event in stream if event["step"])
        other.client.post(f"{path}/cancel")
        *_, last = stream
    assert last["status"] == "cancelled" and holder.client.get(path).json()["step"] == last["step"]


def test_a_job_ends_with_the_right_answer_though_its_replica_is_killed(replicas, tmp_path):
    with Proxy(tmp_path, replicas) as proxy:
        path = submit(replicas[0], ENDLESS)
        under_way(replicas[0], path)
        holder, other = holder_and_other(replicas)
        holder.stop(signal.SIGKILL)
        with gradpipe.Client(proxy.url) as client:
            for _ in replicas:
                assert client.compile(SQUARES).forward({"x": [3]}).outputs["y"] == 9
    under_way(other, path, beyond=other.client.get(path).json()["step"])
    job = cancelled(other, path)
    holder.start()
    assert "a job's lease has lapsed" in other.log
    assert_undisturbed(job)


def test_a_replica_that_wakes_from_a_pause_gives_way(replicas):
    path = submit(replicas[0], ENDLESS)
    holder, other = holder_and_other(replicas)
    pause(holder.process)
    try:
        wait_until(lambda: other.metric("gradpipe_running_jobs"))
        job = cancelled(other, path)
    finally:
        holder.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not holder.metric("gradpipe_running_jobs"))
    assert holder.client.get(path).json() == job


def test_a_job_computes_on_through_an_outage_of_the_store(replicas, s3):
    path = submit(replicas[0], ENDLESS)
    under_way(replicas[0], path)
    holder, _ = holder_and_other(replicas)
    with holder.client.stream("GET", f"{path}/events") as reply:
        stream = events(reply)
        failures = holder.log.count("could not be saved")
        pause(s3.process)
        try:
            step = next(stream)["step"]
            deadline = time.monotonic() + 180  # only keeps a failure from hanging
            while holder.log.count("could not be saved") == failures:
                assert time.monotonic() < deadline, "the outage was never noticed"
                step = next(stream)["step"]
            step = next(event["step"] for event in stream if event["step"] > step)
        finally:
            s3.process.send_signal(signal.SIGCONT)
    wait_until(lambda: holder.client.get(path).json().get("step", 0) > step)
    wait_until(lambda: holder.client.post(f"{path}/cancel").is_success)
    assert finished(holder, path)["status"] == "cancelled"


@pytest.mark.parametrize("fault", ["slow", "down"])
def test_a_failing_store_gives_503_and_loses_nothing(replicas, s3, fault):
    server = replicas[0]
    tensor = f"/v1/tensors/{server.client.post('/v1/tensors', json=[len(fault)]).json()['ref']}"
    job = submit(server, QUICK)  # Not one under way: SeaweedFS keeps an interrupted write's lock for a long time.
    solved = finished(server, job)
    pause(s3.process) if fault == "slow" else s3.kill()
    try:
        with ThreadPoolExecutor() as callers:  # At once, since each waits out the store's time limit.
            upload = callers.submit(server.client.post, "/v1/tensors", json=[0])
            replies = [*callers.map(server.client.get, ["/health/ready", tensor, job]), upload.result()]
        assert {problem(reply) for reply in replies} == {(503, "overloaded")}
        assert server.client.get("/health/live").status_code == 200
    finally:
        s3.process.send_signal(signal.SIGCONT) if fault == "slow" else s3.start()
    wait_until(lambda: all(server.client.get(path).is_success for path in ("/health/ready", tensor, job)))
    assert server.client.get(tensor).json()["data"] == [len(fault)]
    assert server.client.get(job).json() == solved
