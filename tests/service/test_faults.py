"""Each test breaks a real server, and sees it go on."""

import json
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from servers import Server, wait_until
from service.samples import AT_ONCE, FOR_EVER, SPIN, SQUARES, begin_request, data, problem, suspended, wait_for_idle


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    settings = {"workers": 1, "max_queued_runs": 1, "max_store_bytes": 100_000, "compile_workers": 1}
    with Server(tmp_path_factory.mktemp("faults"), cache_dir=cache_dir, **settings) as running:
        yield running


@pytest.fixture
def spin(server, spin):
    """Loaded, in a worker that is idle."""
    server.client.post(f"{spin}/forward", json=AT_ONCE).raise_for_status()
    return spin


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def shared_memory(process):
    return [each.path for each in process.memory_maps() if "memfd:gradpipe" in each.path]


@pytest.mark.parametrize("padding", [0, 100_000], ids=["small body", "large body"])
def test_a_timeout_stops_a_native_loop(server, client, spin, padding):
    (worker,) = server.workers()
    reply = client.post(f"{spin}/forward", content=json.dumps(FOR_EVER | {"timeout_seconds": 0.5}) + " " * padding)
    assert problem(reply) == (504, "timeout")
    wait_until(lambda: has_ended(worker))
    assert data(client.post(f"{spin}/forward", json=AT_ONCE), "outputs", "y") == [0]


def test_overload_and_disconnects(server, client, spin):
    (worker,) = server.workers()
    with begin_request(server, f"{spin}/forward", FOR_EVER):
        wait_for_idle(server, 0)
        assert problem(client.post(f"{spin}/forward", json=AT_ONCE | {"timeout_seconds": 0.1})) == (504, "timeout")
        with begin_request(server, f"{spin}/forward", FOR_EVER):
            wait_until(lambda: server.metric("gradpipe_queued_runs") == 1)
            refused = client.post(f"{spin}/forward", json=AT_ONCE)
            assert (*problem(refused), refused.headers["retry-after"]) == (503, "overloaded", "1")
            assert client.get("/health/live").status_code == client.get("/health/ready").status_code == 200
        wait_until(lambda: server.metric("gradpipe_queued_runs") == 0)
        assert not has_ended(worker)
    wait_until(lambda: has_ended(worker))
    assert data(client.post(f"{spin}/forward", json=AT_ONCE), "outputs", "y") == [0]


def test_a_killed_worker_costs_one_request_and_leaves_no_memory(server, client, spin, threads):
    (worker,) = server.workers()
    running = threads.submit(client.post, f"{spin}/forward", content=json.dumps(FOR_EVER) + " " * 10**6)
    wait_until(lambda: shared_memory(worker))
    queued = threads.submit(client.post, f"{spin}/forward", json=AT_ONCE)
    wait_until(lambda: server.metric("gradpipe_queued_runs") == 1)
    worker.kill()
    assert (*problem(running.result()), running.result().headers["retry-after"]) == (503, "worker_lost", "1")
    assert data(queued.result(), "outputs", "y") == [0]
    assert server.metric("gradpipe_worker_restarts_total", reason="died") >= 1
    assert server.metric("gradpipe_in_flight_bytes") == 0
    assert shared_memory(psutil.Process(server.process.pid)) == []


def test_a_worker_killed_while_idle_costs_nothing(server, client, spin):
    (worker,) = server.workers()
    worker.kill()
    wait_until(lambda: not worker.is_running())
    assert data(client.post(f"{spin}/forward", json=AT_ONCE), "outputs", "y") == [0]


def test_a_warm_call_waits_for_no_compile(server, client, squares, threads):
    point = {"inputs": {"x": [1, 2]}}
    client.post(f"{squares}/forward", json=point)
    with suspended(server.workers("compiles")):
        slow = [
            threads.submit(client.post, "/v1/pipelines", json=SQUARES | {"name": "other"}),
            threads.submit(client.post, f"{squares}/jvp", json=point | {"tangents": {"w": 1}}),
        ]
        wait_until(lambda: server.metric("gradpipe_compiling") == 2)
        assert data(client.post(f"{squares}/gradient", json=point), "gradients", "x") == [2, 4]
    assert [each.result().status_code for each in slow] == [200, 200]


def test_a_compile_outlives_the_call_that_needed_it(server, client):
    route = f"/v1/pipelines/{server.compile(SQUARES | {'name': 'cold'})}"
    request = {"inputs": {"x": [1, 2]}, "tangents": {"x": [1, 0]}}
    client.post(f"{route}/forward", json={"inputs": {"x": [1]}})
    workers, builds = server.workers(), server.metric("gradpipe_builds_total")
    with suspended(server.workers("compiles")):
        reply = client.post(f"{route}/hvp", json=request | {"timeout_seconds": 3})
        assert problem(reply) == (504, "timeout") and "The compile goes on" in reply.json()["detail"]
        assert server.metric("gradpipe_compiling") == 1
    wait_until(lambda: server.metric("gradpipe_compiling") == 0)
    with suspended(server.workers("compiles")):
        assert data(client.post(f"{route}/hvp", json=request), "products", "x") == [2, 0]
    assert (server.workers(), server.metric("gradpipe_builds_total")) == (workers, builds + 1)


def test_a_route_that_was_built_ahead_needs_no_compile(server, client):
    id = client.post("/v1/pipelines?routes=hessian", json=SQUARES | {"name": "ahead"}).json()["id"]
    with suspended(server.workers("compiles")):
        assert data(client.post(f"/v1/pipelines/{id}/hessian", json={"inputs": {"x": [1]}}), "hessians", "x/x") == [2]


def test_a_repeated_heavy_call_gets_code_for_its_sizes_without_waiting_for_it(server, client):
    route = f"/v1/pipelines/{server.compile(SPIN | {'name': 'heavy'})}/forward"
    cache = Path(server.settings["cache_dir"])

    def call():
        return data(client.post(route, json={"inputs": {"n": 3 * 10**6}}), "outputs", "y")

    general, builds = call(), server.metric("gradpipe_builds_total")
    with suspended(server.workers("compiles")):
        wait_until(lambda: call() and server.metric("gradpipe_builds_total") > builds)
        assert call() == general
        before = set(cache.glob("*.artifact"))
    wait_until(lambda: server.metric("gradpipe_compiling") == 0)
    (own,) = set(cache.glob("*.artifact")) - before
    os.utime(own, (0, 0))  # The cache dates an entry whenever it is read.
    wait_until(lambda: call() and own.stat().st_mtime)
    assert call() == pytest.approx(general, abs=1e-2)


def test_a_store_past_its_quota(client, squares):
    first = client.post("/v1/tensors", json=[1.0] * 10_000).json()["ref"]
    run = {"inputs": {"x": [1] * 10_000}, "store": ["gradients/x"]}
    for reply in client.post("/v1/tensors", json=[2.0] * 10_000), client.post(f"{squares}/gradient", json=run):
        assert problem(reply) == (507, "storage_full")
        assert "GRADPIPE_MAX_STORE_BYTES" in reply.json()["detail"]
    assert client.delete(f"/v1/tensors/{first}").status_code == 204
    assert client.post(f"{squares}/gradient", json=run).status_code == 200


def test_a_disk_that_takes_no_more(server, client):
    process, used = psutil.Process(server.process.pid), server.metric("gradpipe_store_bytes")
    before = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        assert problem(client.post("/v1/tensors", json=[3.0] * 1000)) == (507, "storage_full")
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, before)
    assert server.metric("gradpipe_store_bytes") == used
    assert list((server.folder / "store" / ".drafts").iterdir()) == []
    assert client.post("/v1/tensors", json=[3.0] * 1000).status_code == 200


def test_a_killed_server_takes_its_workers_along_and_loses_nothing(server, client, spin, squares):
    ref = client.post("/v1/tensors", json=[3, 4]).json()["ref"]
    (worker,) = server.workers()
    with begin_request(server, f"{spin}/forward", FOR_EVER):
        wait_for_idle(server, 0)
        server.stop(signal.SIGKILL)
    wait_until(lambda: has_ended(worker))
    server.start()
    assert data(client.post(f"{squares}/forward", json={"inputs": {"x": {"ref": ref}}}), "outputs", "y") == [25]
    assert client.post("/v1/pipelines", json=SPIN).json()["cached"]


def test_a_damaged_cache_is_rebuilt_by_the_worker_that_replaces_a_full_one(tmp_path):
    with Server(tmp_path, max_worker_variants=1) as server:
        (first,) = server.workers("compiles")
        server.compile(SQUARES)
        wait_until(lambda: has_ended(first))
        assert server.metric("gradpipe_worker_restarts_total", reason="died") == 0
        entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.stat().st_size]
        assert entries
        for entry in entries:
            content = np.fromfile(entry, np.uint8)
            content[len(content) // 2 :: 97] ^= 0xFF
            content.tofile(entry)
        compiled = server.client.post("/v1/pipelines", json=SQUARES).json()
        assert not compiled["cached"]
        reply = server.client.post(f"/v1/pipelines/{compiled['id']}/gradient", json={"inputs": {"x": [1, 2]}})
        assert data(reply, "gradients", "x") == [2, 4]


def test_sigterm_to_every_process_drains_and_deleting_disturbs_no_run(server, client, spin, threads):
    (worker,) = server.workers()
    worker.suspend()
    running = threads.submit(client.post, f"{spin}/forward", json=AT_ONCE)
    wait_for_idle(server, 0)
    assert client.delete(spin).status_code == 204
    for child in psutil.Process(server.process.pid).children():
        child.terminate()
    stopped = threads.submit(server.stop)
    wait_until(lambda: "Waiting for connections" in server.log)
    worker.resume()
    assert data(running.result(), "outputs", "y") == [0]
    assert stopped.result() == 0
    assert has_ended(worker)
    server.start()
