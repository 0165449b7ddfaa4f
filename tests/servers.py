"""A real `gradpipe serve` process, for tests and benchmarks.

with Server(tmp_path, workers=1, max_run_seconds=5) as server:
    server.client.post(f"/v1/pipelines/{server.compile(pipeline)}/forward", json=...)
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

GRADPIPE = str(Path(sys.executable).with_name("gradpipe"))


def free_port():
    """A connection that has just closed keeps the system from giving the port to anyone else for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def wait_until(condition, seconds=180):
    """The condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def running_first(folder, code):
    """An environment in which every Python process starts with `code`."""
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


class Server:
    """Keeps its store, cache and log in `folder`. Each keyword is a setting: `workers` is GRADPIPE_WORKERS.

    `client` sends the first of `api_keys`. After `stop`, `start` runs it again on the same port and store.
    `launcher` is a command that prepares the process, and then becomes the server.
    """

    def __init__(self, folder, env=None, launcher=(), **settings):
        self.launcher = launcher
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        defaults = {"store": self.folder / "store", "cache_dir": self.folder / "cache", "workers": 1}
        self.settings = defaults | {"port": free_port()} | settings
        self.env = env or {}
        self.port = self.settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        key = self.settings.get("api_keys", "").split(",")[0]
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(base_url=self.url, headers=self.headers, timeout=300, trust_env=False)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self.client.close()

    def start(self):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GRADPIPE_")}
        env |= {f"GRADPIPE_{name.upper()}": str(value) for name, value in self.settings.items()} | self.env
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen([*self.launcher, GRADPIPE, "serve"], env=env, stdout=log, stderr=log)
        try:
            wait_until(self._is_ready)
        except BaseException as error:
            self.stop(signal.SIGKILL)
            error.add_note(self.log[-4000:])
            raise
        return self

    def stop(self, how=signal.SIGTERM):
        """Its exit status."""
        self.process.send_signal(how)
        return self.process.wait(timeout=180)

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def workers(self, role="calls"):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] * (role in child.cmdline())
        return found

    def command(self, *words):
        """Runs a `gradpipe` command on its store."""
        env = os.environ | self.env | {"GRADPIPE_STORE": str(self.settings["store"])}
        return subprocess.run([GRADPIPE, *map(str, words)], env=env, capture_output=True, text=True)

    def compile(self, pipeline):
        """The pipeline's id."""
        reply = self.client.post("/v1/pipelines", json=pipeline)
        assert reply.status_code == 200, reply.text
        return reply.json()["id"]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def _is_ready(self):
        assert self.process.poll() is None, "the server has exited"
        try:
            return self.client.get("/health/ready").status_code == 200
        except httpx.TransportError:
            return False
