import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jobs.fits import cancelled, finished, submit
from servers import GRADPIPE, wait_until
from service.samples import begin_request

import gradpipe
from gradpipe.client import StoredTensor

# An item takes a time in proportion to its `n`.
MODEL = {
    "inputs": [
        {"name": "w", "dtype": "float64", "shape": ["D"]},
        {"name": "x", "dtype": "float64", "shape": ["D"]},
        {"name": "n", "dtype": "int64", "default": 0},
    ],
    "stages": [{"name": "loss", "expr": "sum((w - x) ** 2) + sum(sin(w[0] * x[0] + i) for i in range(n))"}],
    "outputs": ["loss"],
}
SMALL = {"w": np.array([0.5, -1]), "x": np.random.default_rng(0).normal(size=(64, 2))}
ITEMS = SMALL | {"n": np.arange(64)}
# The first item is the sample, which runs on the replica.
STUCK = {"w": [1], "x": [[1]] * 64, "n": [0] + [2**39] * 63}


@pytest.fixture(scope="module")
def local():
    return gradpipe.compile(MODEL)


@pytest.fixture(scope="module")
def server(replicas, workers):
    return replicas[0]


@pytest.fixture(scope="module")
def remote(server):
    with gradpipe.Client(server.url, retries=0) as client:
        yield client.compile(MODEL)


@pytest.fixture(scope="module")
def dask(scheduler):
    with scheduler.client() as client:
        yield client


@pytest.fixture(scope="module")
def data_set(server, s3, tmp_path_factory):
    """More than a replica's memory, and its ref. It goes to the bucket by the command, not through a replica."""
    rows, file = np.random.default_rng(0).normal(size=(8192, 1024)), tmp_path_factory.mktemp("data") / "rows.npy"
    np.save(file, rows)
    env = os.environ | s3.env | {"GRADPIPE_STORE": server.settings["store"]}
    return rows, subprocess.check_output([GRADPIPE, "store", file], env=env, text=True).strip()


def shards_run(dask):
    """By each worker, so far."""
    return np.array([*dask.run(lambda dask_worker: dask_worker.state.executed_count).values()])


def busy(dask):
    return sum(dask.run(lambda dask_worker: dask_worker.state.executing_count).values())


def assert_same(result, expected):
    assert not result.warnings
    for field in "outputs", "gradients":
        assert getattr(result, field).keys() == getattr(expected, field).keys()
        for name, array in getattr(expected, field).items():
            np.testing.assert_allclose(getattr(result, field)[name], array, rtol=1e-10, atol=1e-8, strict=True)


def test_a_small_batch_stays_local(replicas, workers, local, dask):
    before = shards_run(dask)
    with gradpipe.Client(replicas[1].url) as client:
        assert_same(client.compile(MODEL).gradient(SMALL, batch=["x"]), local.gradient(SMALL, batch=["x"]))
    assert (shards_run(dask) == before).all()


@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("forward", {}),
        ("gradient", {}),
        ("gradient", {"cotangents": {"loss": np.arange(64)}, "layout": "per_output", "wrt": ["w", "x", "n"]}),
    ],
)
def test_a_sharded_call_equals_the_local_one(remote, local, dask, route, options):
    before = shards_run(dask)
    sharded, expected = (getattr(each, route)(ITEMS, batch=["x", "n"], **options) for each in (remote, local))
    assert_same(sharded, expected)
    assert (shards_run(dask) - before).sum() == 4


def test_batch_axes_that_differ_are_refused(remote):
    with pytest.raises(gradpipe.Error) as refusal:
        remote.forward(ITEMS | {"n": ITEMS["n"][1:]}, batch=["x", "n"])
    assert (refusal.value.code, refusal.value.pointer) == ("shape_mismatch", "/inputs/n")


def test_workers_read_their_own_rows_of_more_than_a_replica_can_hold(remote, data_set):
    rows, ref = data_set
    inputs = {"w": np.ones(1024), "x": StoredTensor(ref)}
    result = remote.gradient(inputs, wrt=["w"], batch=["x"])
    np.testing.assert_allclose(result.outputs["loss"], ((1 - rows) ** 2).sum(1))
    np.testing.assert_allclose(result.gradients["w"], 2 * (1 - rows).sum(0))
    assert remote.gradient(inputs, wrt=["w"], batch=["x"]).gradients["w"].tolist() == result.gradients["w"].tolist()
    with pytest.raises(gradpipe.Error, match="name only the shared inputs"):
        remote.gradient(inputs, batch=["x"])


def test_a_fit_reads_its_data_from_the_store_at_most_once_on_each_worker(server, s3, dask, data_set):
    rows, ref = data_set
    request = {"inputs": {"w": [0] * 1024, "x": {"ref": ref}}, "batch": ["x"]}
    shards, served = shards_run(dask), s3.bytes_written()
    job = finished(server, submit(server, request, MODEL))
    assert job["stop_reason"] == "converged"
    np.testing.assert_allclose(job["solution"]["w"]["data"], rows.mean(0), atol=1e-7)
    finished(server, submit(server, request | {"method": "adam", "max_steps": 10}, MODEL))
    assert (shards_run(dask) > shards).all()
    # The server writes each byte twice: from its volume to its gateway, and from there to the reader.
    assert (s3.bytes_written() - served) / 2 < 3 * rows.nbytes


def test_a_client_that_leaves_stops_kernels_on_the_workers(server, remote, workers, dask):
    with begin_request(server, f"/v1/pipelines/{remote.id}/forward", {"inputs": STUCK, "batch": ["x", "n"]}):
        wait_until(lambda: busy(dask) == 2 and all(worker.children() for worker in workers))
        kernels = [child for worker in workers for child in worker.children()]
    wait_until(lambda: not busy(dask) and not all(kernel.is_running() for kernel in kernels))


def test_a_cancel_stops_kernels_on_the_workers(server, dask):
    job = submit(server, {"inputs": STUCK, "batch": ["x", "n"]}, MODEL)
    wait_until(lambda: busy(dask) == 2)
    assert cancelled(server, job)["status"] == "cancelled"
    wait_until(lambda: not busy(dask))


def test_a_gradient_survives_a_killed_worker_and_a_deleted_tensor(server, remote, local, workers, dask):
    remote.gradient(ITEMS, batch=["x", "n"])
    (midway,) = workers[0].children()
    midway.suspend()
    with gradpipe.Client(server.url) as client, ThreadPoolExecutor(1) as caller:
        stored = client.upload(ITEMS["x"])
        call = caller.submit(remote.gradient, ITEMS | {"x": stored}, batch=["x", "n"])
        wait_until(lambda: dask.run(lambda dask_worker: dask_worker.state.executing_count)[workers[0].address])
        client.delete(stored)
        workers[0].kill()
        assert_same(call.result(), local.gradient(ITEMS, batch=["x", "n"]))


def test_without_its_scheduler_a_batch_runs_here_shard_by_shard(remote, scheduler, dask, data_set):
    rows, ref = data_set
    dask.close()
    scheduler.kill()
    result = remote.forward({"w": np.zeros(1024), "x": StoredTensor(ref)}, batch=["x"])
    np.testing.assert_allclose(result.outputs["loss"], (rows**2).sum(1))
    assert "No Dask worker could be reached" in result.warnings[0]
