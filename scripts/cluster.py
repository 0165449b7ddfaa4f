"""The compose file's cluster as local processes on loopback: python scripts/cluster.py [--port 8000]

Two replicas behind a proxy, an S3 server, a Dask scheduler and its workers. Ctrl-C stops them all.
"""

import argparse
import os
import secrets
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fleet import DaskScheduler, DaskWorker, Proxy, S3Server, is_listening
from servers import Server


def run(folder: Path, port: int, workers: int) -> None:
    threads = str(max(1, (os.cpu_count() or 1) // workers))
    with ExitStack() as running:
        start = running.enter_context
        s3 = start(S3Server(folder / "s3"))
        scheduler = start(DaskScheduler(folder / "scheduler"))
        env = s3.env | {"GRADPIPE_SHARED_CODE_SECRET": secrets.token_hex(16)}
        for number in range(workers):
            start(DaskWorker(folder / f"worker-{number}", scheduler, env | {"NUMBA_NUM_THREADS": threads}))
        settings = {"store": s3.store("cluster"), "dask_scheduler": scheduler.address, "workers": 2}
        replicas = [start(Server(folder / f"replica-{number}", env, **settings)) for number in range(2)]
        proxy = start(Proxy(folder / "proxy", replicas, port))

        print(f"gradpipe  {proxy.url}")
        for replica in replicas:
            print(f"replica   {replica.url} (process {replica.process.pid})")
        print(f"Dask      {scheduler.address}, with {workers} workers")
        print(f"Logs and data are in {folder}, until Ctrl-C stops everything and removes it.", flush=True)
        threading.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8000, help="the proxy's")
    parser.add_argument("--workers", type=int, default=2, help="Dask workers")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    if is_listening(arguments.port):
        parser.error(f"port {arguments.port} is in use; choose another with --port")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="gradpipe-cluster-") as folder:
        run(Path(folder), arguments.port, arguments.workers)


if __name__ == "__main__":
    main()
