"""One space's tiny call, while another space floods the service: python benchmarks/sharing.py [--seconds 20]

Of 32 clients, one makes the tiny calls, three post new pipelines, and the rest call without a pause,
whatever Retry-After says. Those 31 stand for other machines, so their own process has a low priority.
It passes if the tiny call always succeeds, and takes less than 50 ms at the 99th percentile.
"""

import argparse
import os
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from gradpipe_service.keys import sha256

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Server

SQUARES = {"inputs": [{"name": "x", "shape": ["N"]}], "stages": [{"name": "y", "expr": "sum(x * x)"}], "outputs": ["y"]}
SPIN = {
    "inputs": [{"name": "v", "default": 1}, {"name": "n", "dtype": "int64"}],
    "stages": [{"name": "y", "expr": "sum(sin(v * i) for i in range(n))"}],
    "outputs": ["y"],
}
CALLERS, COMPILERS = 28, 3
MOST_MILLISECONDS = 50
FLOODS = {
    "nothing": None,
    "tiny calls": {"inputs": {"n": 0}},
    "long calls": {"inputs": {"n": 10**8}},
    "calls that time out": {"inputs": {"n": 2**39}, "timeout_seconds": 1},
}


def keep_posting(url: str, route: str, request: object, until: float) -> Counter[str]:
    """Without a request, each is a new pipeline."""
    answers = Counter[str]()
    with httpx.Client(base_url=url, auth=("", "flood"), verify=False, trust_env=False) as client:
        while (left := until - time.time()) > 0:
            try:
                reply = client.post(route, json=request or SPIN | {"name": uuid.uuid4().hex}, timeout=left)
            except httpx.TimeoutException:
                break
            answers[str(reply.status_code) if request else "compiles"] += 1
    return answers


def flood(url: str, route: str, request: object, until: float) -> Counter[str]:
    work = [(route, request)] * CALLERS + [("/v1/pipelines", None)] * COMPILERS
    with ThreadPoolExecutor(len(work)) as clients:
        return sum(clients.map(lambda each: keep_posting(url, *each, until), work), Counter())


def tiny_calls(client: httpx.Client, route: str, until: float) -> list[float]:
    milliseconds = []
    while time.time() < until:
        started = time.perf_counter()
        reply = client.post(route, json={"inputs": {"x": [1, 2, 3]}})
        milliseconds.append(1000 * (time.perf_counter() - started))
        assert reply.raise_for_status().json()["gradients"]["x"]["data"] == [2, 4, 6]
        time.sleep(0.01)
    return milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=20, help="for each kind of flood")
    seconds, worst = parser.parse_args().seconds, 0.0
    with tempfile.TemporaryDirectory() as folder:
        keys = Path(folder, "keys.toml")
        keys.write_text(f'[[keys]]\nsha256 = "{sha256("flood")}"\nspace = "flood"\nrole = "write"\n')
        with (
            Server(folder, workers=2, api_keys="quiet", keys_file=keys, max_queued_runs=16) as server,
            ProcessPoolExecutor(1, initializer=os.nice, initargs=(10,)) as other,
        ):
            tiny = f"/v1/pipelines/{server.compile(SQUARES)}/gradient"
            spin = server.client.post("/v1/pipelines", json=SPIN, auth=("", "flood")).json()["id"]
            tiny_calls(server.client, tiny, time.time() + 1)
            print("| the flood | tiny calls | median | 99th percentile | worst | the flood's answers |")
            for name, request in FLOODS.items():
                until = time.time() + seconds
                flooding = request and other.submit(flood, server.url, f"/v1/pipelines/{spin}/forward", request, until)
                times = tiny_calls(server.client, tiny, until)
                median, high, most = np.percentile(times, [50, 99, 100])
                answers = dict(flooding.result()) if flooding else ""
                print(f"| {name} | {len(times)} | {median:.1f} ms | {high:.1f} ms | {most:.0f} ms | {answers} |")
                worst = max(worst, high)
    sys.exit(int(worst >= MOST_MILLISECONDS))


if __name__ == "__main__":
    main()
