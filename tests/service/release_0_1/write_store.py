"""Writes `store/` with whichever gradpipe is on the path. The copy here was written by release 0.1 (e06d72a).

PYTHONPATH=tests:RELEASE/engine:RELEASE/service python tests/service/release_0_1/write_store.py
"""

import tempfile
from pathlib import Path

from jobs.fits import ENDLESS, QUICK, finished, submit, under_way
from servers import Server
from service.samples import SQUARES

with tempfile.TemporaryDirectory() as folder, Server(folder, store=Path(__file__).with_name("store")) as server:
    x, target = (server.client.post("/v1/tensors", json=values).json() for values in ([1, 2], [3.0, -1.0]))
    kept = {"inputs": {"x": x}, "store": ["gradients/x"], "ttl_seconds": 99 * 365 * 24 * 3600}
    server.client.post(f"/v1/pipelines/{server.compile(SQUARES)}/gradient", json=kept).raise_for_status()
    finished(server, submit(server, QUICK))
    under_way(server, submit(server, ENDLESS | {"inputs": {"x": [0, 0], "target": target}}))
    server.stop()
