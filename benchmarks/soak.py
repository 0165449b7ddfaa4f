"""Many clients, and workers killed at random: python benchmarks/soak.py --minutes 10

It passes if every answer is right or a 503, each kill costs at most one request, and memory stays flat.
"""

import argparse
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from gradpipe import wire

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Server

CLIENTS = 32
SCALES = 2, 3, 5
SIZES = 3, 1000, 100_000
MEAN_SECONDS_BETWEEN_KILLS = 8
ALLOWED_GROWTH = 1.1


class Usage(NamedTuple):
    server_mib: float
    worker_mib: float
    descriptors: float


def pipeline(scale: int) -> dict[str, object]:
    stages = [{"name": "y", "expr": f"sum({scale} * x * x)"}]
    return {"inputs": [{"name": "x", "shape": ["N"]}], "stages": stages, "outputs": ["y"]}


def one_call(client: httpx.Client, ids: dict[int, str], random: np.random.Generator) -> str:
    """Each has its own input, so an answer that reaches the wrong client is a wrong one."""
    scale, size = int(random.choice(SCALES)), int(random.choice(SIZES))
    x = random.integers(-1000, 1000, size).astype(np.float32)
    route, in_json = f"/v1/pipelines/{ids[scale]}/gradient", size <= 1000 and random.random() < 0.7
    if in_json:
        reply = client.post(route, json={"inputs": {"x": x.tolist()}})
    else:
        reply = client.post(f"{route}/binary", content=b"".join(wire.encode({"x": x})))
    if reply.status_code != 200:
        return f"{reply.status_code} {reply.json()['code']}"
    got = reply.json()["gradients"]["x"]["data"] if in_json else wire.decode(reply.content).tensors["gradients/x"]
    return "right" if np.array_equal(got, 2 * scale * x) else "wrong"


def keep_calling(url: str, ids: dict[int, str], seed: int, stop: threading.Event) -> Counter[str]:
    answers: Counter[str] = Counter()
    random = np.random.default_rng(seed)
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        while not stop.is_set():
            answers[one_call(client, ids, random)] += 1
    return answers


def measure(server: Server) -> Usage:
    process = psutil.Process(server.process.pid)
    workers = [0]
    for worker in server.workers():
        with suppress(psutil.Error):
            workers.append(worker.memory_info().rss)
    return Usage(process.memory_info().rss / 2**20, max(workers) / 2**20, process.num_fds())


def disturb(server: Server, seconds: float) -> tuple[int, list[Usage], float]:
    """The kills, the usage at each second, and the slowest liveness probe."""
    kills, usage, slowest, end = 0, [], 0.0, time.monotonic() + seconds
    dice = random.Random(0)
    while time.monotonic() < end:
        time.sleep(1)
        usage.append(measure(server))
        slowest = max(slowest, server.client.get("/health/live").raise_for_status().elapsed.total_seconds())
        if dice.random() < 1 / MEAN_SECONDS_BETWEEN_KILLS and (workers := server.workers()):
            with suppress(psutil.Error):
                dice.choice(workers).kill()
                kills += 1
    return kills, usage, slowest


def typical(usage: list[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*usage, strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    seconds = 60 * parser.parse_args().minutes
    stop = threading.Event()
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=2) as server:
        ids = {scale: server.compile(pipeline(scale)) for scale in SCALES}
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(keep_calling, server.url, ids, seed, stop) for seed in range(CLIENTS)]
            try:
                kills, usage, slowest = disturb(server, seconds)
            finally:
                stop.set()
    answers = sum((client.result() for client in clients), Counter[str]())
    quarter = len(usage) // 4  # The first is the warm-up.
    early, late = typical(usage[quarter : 2 * quarter]), typical(usage[-quarter:])
    print(f"answers: {dict(answers)}; workers killed: {kills}; slowest /health/live: {1000 * slowest:.0f} ms")
    for name, before, after in zip(Usage._fields, early, late, strict=True):
        print(f"{name}: {before:.0f} in the second quarter, {after:.0f} in the last")
    passed = (
        answers["right"] > 0
        and all(answer == "right" or answer.startswith("503") for answer in answers)
        and answers["503 worker_lost"] <= kills
        and late.server_mib <= ALLOWED_GROWTH * early.server_mib
        and late.worker_mib <= ALLOWED_GROWTH * early.worker_mib
        and late.descriptors <= early.descriptors + CLIENTS
    )
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
