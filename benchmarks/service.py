"""What a call over HTTP costs: python benchmarks/service.py

A tiny gradient is set against a bare FastAPI route, and a 16 MiB one against coding its tensors in base64 JSON.
The rivals take turns, and each figure is a median.
"""

import base64
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import uvicorn
from fastapi import FastAPI

import gradpipe

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Server, free_port

PIPELINE = {
    "inputs": [{"name": "x", "shape": ["N"]}],
    "stages": [{"name": "y", "expr": "sum(x * x)"}],
    "outputs": ["y"],
}
TINY = {"inputs": {"x": {"dtype": "float32", "shape": [3], "data": [1, 2, 3]}}}
LARGE = np.random.default_rng(0).standard_normal(4 * 2**20, np.float32)


def serve_bare_route(port: int) -> None:
    app = FastAPI()

    @app.post("/echo")
    async def echo(body: dict[str, Any]) -> dict[str, Any]:
        return body

    uvicorn.run(app, port=port, http="h11", log_level="warning")


@contextmanager
def bare_client() -> Iterator[httpx.Client]:
    port = free_port()
    process = multiprocessing.get_context("spawn").Process(target=serve_bare_route, args=[port])
    process.start()
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=httpx.HTTPTransport(retries=6)) as client:
            yield client
    finally:
        process.terminate()


def through_base64_json(array: np.ndarray) -> np.ndarray:
    text = json.dumps({"shape": array.shape, "base64": base64.b64encode(array.data).decode()}).encode()
    return np.frombuffer(base64.b64decode(json.loads(text)["base64"]), array.dtype)


def median_milliseconds(*calls: Callable[[], object], rounds: int, streak: int) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, seconds in zip(calls, times, strict=True):
            for _ in range(streak):
                started = time.perf_counter()
                call()
                seconds.append(time.perf_counter() - started)
    return [1000 * statistics.median(seconds) for seconds in times]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=2) as server, bare_client() as bare:
        remote = gradpipe.Client(server.url).compile(PIPELINE)
        route = f"/v1/pipelines/{remote.id}/gradient"
        assert server.client.post(route, json=TINY).json()["gradients"]["x"]["data"] == [2, 4, 6]
        np.testing.assert_array_equal(remote.gradient({"x": LARGE}).gradients["x"], 2 * LARGE)
        tiny, echo = median_milliseconds(
            lambda: server.client.post(route, json=TINY).raise_for_status(),
            lambda: bare.post("/echo", json=TINY).raise_for_status(),
            rounds=20,
            streak=50,
        )
        large, coding = median_milliseconds(
            lambda: remote.gradient({"x": LARGE}),
            lambda: through_base64_json(through_base64_json(LARGE)),  # The input there, the gradient back.
            rounds=5,
            streak=4,
        )
    print(
        f"tiny gradient {tiny:.2f} ms, bare route {echo:.2f} ms: {tiny / echo:.2f} times its time (goal: 2.5 at most)"
    )
    print(f"16 MiB gradient {large:.0f} ms, base64 JSON {coding:.0f} ms: {coding / large:.1f} times as fast (goal: 5)")
    return 0 if tiny <= 2.5 * echo and coding >= 5 * large else 1


if __name__ == "__main__":
    sys.exit(main())
