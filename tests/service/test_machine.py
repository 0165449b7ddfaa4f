"""Real mounts, full disks and quotas, in a namespace that only the test's server is in."""

import os
import signal
import subprocess
import time

import pytest
from jobs.fits import ENDLESS, assert_undisturbed, cancelled, events, finished, submit, under_way
from servers import Server, running_first, wait_until
from service.samples import begin_request, problem

from gradpipe_service.settings import Settings
from gradpipe_service.store import Store

NAMESPACE = "unshare", "--map-root-user", "--mount"
SET_UP = """
mount -t tmpfs -o size=4m disk "$0/disk" && mount --bind "$0/disk" "$0/store" &&
mount -t tmpfs cgroup /sys/fs/cgroup && mkdir /sys/fs/cgroup/cpu && cd /sys/fs/cgroup &&
echo 50000 100000 | tee cpu.max > cpu/cpu.max && cd "$0" && exec "$@"
"""
DIE_IN_A_WRITE = """
import os, sys
def watch(event, arguments):
    if event in ("os.rename", "os.link") and str(arguments[1]).startswith("{}"):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""

needs_a_namespace = pytest.mark.skipif(
    subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode, reason="user namespaces are switched off"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = tmp_path_factory.mktemp("machine")
    (folder / "disk").mkdir(), (folder / "store").mkdir()
    launcher = *NAMESPACE, "sh", "-c", SET_UP, folder
    with Server(folder, launcher=launcher, cache_dir=cache_dir, job_lease_seconds=3, max_running_jobs=1) as running:
        yield running


def inside(server, line, check=True):
    command = "nsenter", f"--target={server.process.pid}", "--user", "--mount", "--preserve-credentials"
    subprocess.run([*command, "sh", "-c", f'cd "$0" && {line}', server.folder], check=check, capture_output=not check)


@needs_a_namespace
def test_a_quota_of_half_a_core_gives_one_thread(server):
    threads = {worker.environ()["NUMBA_NUM_THREADS"] for worker in server.workers()}
    assert threads == {os.environ.get("NUMBA_NUM_THREADS", "1")}


@needs_a_namespace
def test_an_unmounted_store_gives_503_loses_nothing_and_stops_no_job(server, client):
    tensor = f"/v1/tensors/{client.post('/v1/tensors', json=[1.5]).json()['ref']}"
    job = submit(server, ENDLESS)
    under_way(server, job)
    with client.stream("GET", f"{job}/events") as reply:
        stream = events(reply)
        inside(server, "umount --lazy store")
        for path in tensor, job, "/v1/tensors", "/v1/jobs", "/v1/models/any", "/health/ready":
            assert problem(client.get(path)) == (503, "overloaded")
        assert problem(client.post("/v1/tensors", json=[2.5])) == problem(client.delete(tensor)) == (503, "overloaded")
        step = next(event["step"] for event in stream if server.log.count("point could not be saved") > 3)
        inside(server, "mount --bind disk store")
    assert not list((server.folder / "store").iterdir())
    assert client.get(tensor).json()["data"] == [1.5]
    under_way(server, job, beyond=step)
    assert_undisturbed(cancelled(server, job))


@needs_a_namespace
def test_a_read_only_store_is_not_ready(server, client):
    wait_until(lambda: not server.metric("gradpipe_running_jobs"))
    inside(server, "until mount -o remount,bind,ro store; do sleep 0.1; done")
    assert problem(client.get("/health/ready")) == problem(client.post("/v1/tensors", json=[3])) == (503, "overloaded")
    assert client.get("/v1/tensors").status_code == 200
    inside(server, "mount -o remount,bind,rw store")
    assert client.get("/health/ready").status_code == 200


@needs_a_namespace
def test_on_a_full_disk_jobs_end_and_things_can_be_deleted(server, client):
    ref = client.post("/v1/tensors", json=[4.5]).json()["ref"]
    endless = submit(server, ENDLESS)
    under_way(server, endless)
    waiting = submit(server, {"inputs": {"x": [0] * 50_000, "target": [1] * 50_000}})
    inside(server, "cat /dev/zero > disk/filler", check=False)
    assert problem(client.post("/v1/tensors", json=[5.5] * 10_000)) == (507, "storage_full")
    assert cancelled(server, endless)["status"] == "cancelled"
    job = finished(server, waiting)
    assert (job["status"], job["error"]["code"]) == ("failed", "storage_full")
    inside(server, "cat /dev/zero >> disk/filler", check=False)
    assert client.get("/health/ready").status_code == 200
    assert client.delete(f"/v1/tensors/{ref}").status_code == client.delete(waiting).status_code == 204
    inside(server, "rm disk/filler")
    assert client.post("/v1/tensors", json=[5.5] * 10_000).status_code == 200


@pytest.mark.parametrize("moment", ["a draft", "data without a record"])
def test_the_room_of_an_upload_that_was_killed_is_freed_in_two_minutes(tmp_path, monkeypatch, moment):
    env = running_first(tmp_path, DIE_IN_A_WRITE.format("tensor-data/" if moment == "a draft" else "tensors/"))
    with Server(tmp_path, env) as server, begin_request(server, "/v1/tensors", [1.5] * 10_000):
        assert server.process.wait(180) == -signal.SIGKILL

    def large_files():
        files = (path for path in (tmp_path / "store").rglob("*") if path.is_file())
        return [path for path in files if path.stat().st_size > 80_000]

    assert large_files()
    later, store = time.time() + 120, Store(Settings(store=str(tmp_path / "store")))
    monkeypatch.setattr(time, "time", lambda: later)
    store.volume.remove_abandoned_writes()
    store.space().tensors.sweep()
    assert not large_files()
