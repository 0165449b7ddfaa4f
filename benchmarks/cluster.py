"""What scaling out costs and gains: python benchmarks/cluster.py [overheads] [speed-up] [memory]

It starts an S3 server, a Dask scheduler, workers with one thread each, and services, all on loopback.
Rivals take turns, and each time is a median. The speed-up needs two idle cores.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import gradpipe
from gradpipe.client import RemotePipeline, StoredTensor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fleet import DaskScheduler, DaskWorker, S3Server
from servers import GRADPIPE, Server

MIB = 2**20
# An item's work is in proportion to `n`, and its data to `D`.
PIPELINE = {
    "inputs": [
        {"name": "w", "dtype": "float64", "shape": ["D"]},
        {"name": "x", "dtype": "float64", "shape": ["D"], "differentiable": False},
        {"name": "n", "dtype": "int64", "default": 0},
    ],
    "stages": [{"name": "loss", "expr": "sum((w - x) ** 2) + sum(sin(w[0] * x[0] + i) for i in range(n))"}],
    "outputs": ["loss"],
}
TINY = {"w": np.ones(2), "x": np.random.default_rng(0).normal(size=(1024, 2))}


class Fleet:
    def __init__(self, folder: Path, running: ExitStack) -> None:
        self.folder, self._running = folder, running
        self.s3 = running.enter_context(S3Server(folder / "s3"))
        self.env = self.s3.env | {"NUMBA_NUM_THREADS": "1"}
        self._clusters: dict[int, str] = {}

    def cluster(self, workers: int) -> str:
        """The address of a scheduler with that many."""
        if workers not in self._clusters:
            scheduler = self._running.enter_context(DaskScheduler(self._new_folder()))
            for _ in range(workers):
                self._running.enter_context(DaskWorker(self._new_folder(), scheduler, self.env))
            self._clusters[workers] = scheduler.address
        return self._clusters[workers]

    @contextmanager
    def service(self, **settings: Any) -> Iterator[tuple[Server, RemotePipeline]]:
        settings = {"store": self.s3.store("store"), "cache_dir": self.folder / "cache"} | settings
        with Server(self._new_folder(), self.env, **settings) as server, gradpipe.Client(server.url) as client:
            yield server, client.compile(PIPELINE)

    def _new_folder(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)


def medians(calls: dict[str, Callable[[], object]], turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + turns):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def overheads(fleet: Fleet) -> None:
    with (
        fleet.service(store=fleet.folder / "store") as (local, on_folder),
        fleet.service() as (replica, on_s3),
        fleet.service(dask_scheduler=fleet.cluster(2)) as (_, kept_local),
        fleet.service(dask_scheduler=fleet.cluster(2), dask_min_seconds=0) as (_, sharded),
    ):
        fresh = iter(range(10**9))
        stored = TINY | {"x": gradpipe.Client(local.url).upload(TINY["x"])}
        gradpipe.Client(replica.url).upload(TINY["x"])
        calls = {
            "a tiny batch, with a folder": lambda: on_folder.gradient(TINY, batch=["x"]),
            "a tiny batch, with S3": lambda: on_s3.gradient(TINY, batch=["x"]),
            "a tiny batch by ref, with a folder": lambda: on_folder.gradient(stored, batch=["x"]),
            "a tiny batch by ref, with S3": lambda: on_s3.gradient(stored, batch=["x"]),
            "a tiny upload, to a folder": lambda: local.client.post("/v1/tensors", json=[next(fresh)]),
            "a tiny upload, to S3": lambda: replica.client.post("/v1/tensors", json=[next(fresh)]),
            "a tiny batch, with Dask but kept local": lambda: kept_local.gradient(TINY, batch=["x"]),
            "a tiny batch by ref, with Dask but kept local": lambda: kept_local.gradient(stored, batch=["x"]),
            "a tiny batch, forced into 4 shards": lambda: sharded.gradient(TINY, batch=["x"]),
        }
        for name, seconds in medians(calls, turns=50).items():
            print(f"{name}: {1000 * seconds:.1f} ms")


def speed_up(fleet: Fleet) -> None:
    with (
        fleet.service() as (_, alone),
        fleet.service(dask_scheduler=fleet.cluster(1)) as (_, one),
        fleet.service(dask_scheduler=fleet.cluster(2)) as (_, two),
    ):
        heavy = TINY | {"n": 600_000}
        rivals = {"no Dask": alone, "1 worker": one, "2 workers": two}
        times = medians({name: lambda p=p: p.gradient(heavy, batch=["x"]) for name, p in rivals.items()}, turns=3)
    print("a heavy batch: " + ", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items()))
    print(f"2 workers are {times['1 worker'] / times['2 workers']:.2f} times as fast as 1")


def memory(fleet: Fleet) -> None:
    columns, file = 1024, fleet.folder / "rows.npy"
    for size in 100 * MIB, 1000 * MIB:
        np.lib.format.open_memmap(file, "w+", np.float64, (size // 8 // columns, columns))[:] = 1
        env = os.environ | fleet.env | {"GRADPIPE_STORE": fleet.s3.store("store")}
        ref = subprocess.check_output([GRADPIPE, "store", file], env=env, text=True).strip()
        with fleet.service(dask_scheduler=fleet.cluster(2)) as (server, pipeline):
            inputs = {"w": np.zeros(columns), "x": StoredTensor(ref)}
            pipeline.gradient(inputs | {"x": np.zeros((2, columns))}, batch=["x"])
            first, again = (pipeline.gradient(inputs, batch=["x"]) for _ in range(2))
            assert (first.gradients["w"] == -2 * size // 8 // columns).all()
            (worker,) = server.workers()
            print(
                f"{size // MIB} MiB stored: {first.seconds:.2f} s, then {again.seconds:.2f} s; peak memory of the HTTP "
                f"process {peak_mib(server.process.pid)} MiB, of its worker {peak_mib(worker.pid)} MiB"
            )


def peak_mib(pid: int) -> int:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) // 1024


PARTS = {"overheads": overheads, "speed-up": speed_up, "memory": memory}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        fleet = Fleet(Path(folder), running)
        for part in sys.argv[1:] or PARTS:
            PARTS[part](fleet)
