"""Real servers around gradpipe, all on loopback: S3 (SeaweedFS), Dask and a proxy (Caddy).

For tests, benchmarks and `make cluster`. scripts/install-cluster-tools.sh installs the first and the last.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import botocore.session
import httpx
import psutil
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from distributed import Client
from servers import free_port, wait_until

ROOT = Path(__file__).parents[1]
DASK = str(Path(sys.executable).with_name("dask"))
ON_LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def tool(name):
    path = shutil.which(name, path=f"{ROOT / 'build/tools/bin'}{os.pathsep}{os.environ['PATH']}")
    assert path, f"{name} is not installed: run scripts/install-cluster-tools.sh"
    return path


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Daemon:
    """A process that logs to `folder`. After `kill`, `start` runs it again."""

    def __init__(self, folder, command, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.command = [str(word) for word in command]
        self.extra_env = env or {}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        env = {name: value for name, value in os.environ.items() if not name.startswith(("GRADPIPE_", "DASK_"))}
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=env | self.extra_env, stdout=log, stderr=log
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready())
            assert self.process.poll() is None, f"{self.command[0]} has exited"
        except BaseException as error:
            self.kill()
            error.add_note((self.folder / "log").read_text()[-4000:])
            raise
        return self

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()


class S3Server(Daemon):
    """With one bucket. `env` is what a process needs to use it, and to look for no other server or keys."""

    bucket = "gradpipe"

    def __init__(self, folder):
        folder, key, secret = Path(folder).absolute(), "gradpipe", secrets.token_hex(16)
        services = "master", "volume", "filer", "s3"
        ports = {f"{service}.{port}": free_port() for service in services for port in ("port", "port.grpc")}
        flags = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "master.telemetry": "false",
            "master.electionTimeout": "300ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.preStopSeconds": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": "s3.json",
        }
        command = [tool("weed"), "server", "-s3", *(f"-{flag}={value}" for flag, value in flags.items())]
        # Asked for several volumes just after its start, it holds up every write for 10 s.
        super().__init__(folder, command, {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})
        identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        reader = {"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": secret}], "actions": ["Read"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity, reader]}))
        url = f"http://127.0.0.1:{ports['s3.port']}"
        self.env = {
            "AWS_ENDPOINT_URL_S3": url,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_SESSION_TOKEN": "",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        config = Config(retries={"total_max_attempts": 1}, read_timeout=10, proxies={})
        self.client = botocore.session.Session().create_client(
            "s3", "us-east-1", endpoint_url=url, aws_access_key_id=key, aws_secret_access_key=secret, config=config
        )

    def store(self, prefix):
        return f"s3://{self.bucket}/{prefix}"

    def bytes_written(self):
        """To files and sockets."""
        return psutil.Process(self.process.pid).io_counters().write_chars

    def is_ready(self):
        """Its first write may succeed and the next ones stall for 15 s, so several in a row must succeed."""
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=self.bucket)
            for number in range(5):
                self.client.put_object(Bucket=self.bucket, Key=f"ready/{number}", Body=b"ready")
                time.sleep(0.3)
            return True
        return False


class DaskScheduler(Daemon):
    def __init__(self, folder):
        self.port = free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        super().__init__(folder, [DASK, "scheduler", *ON_LOOPBACK, "--port", self.port])

    def is_ready(self):
        return is_listening(self.port)

    def client(self):
        return Client(self.address, set_as_default=False)


class DaskWorker(Daemon):
    """Its kernels run on one thread, and it has a cache of its own, as it would on another machine."""

    def __init__(self, folder, scheduler, env=None):
        folder = Path(folder).absolute()
        self.scheduler, port = scheduler, free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        flags = "--worker-port", port, "--nthreads", 1, "--no-nanny", "--local-directory", folder
        env = {"GRADPIPE_CACHE_DIR": str(folder / "cache"), "NUMBA_NUM_THREADS": "1"} | (env or {})
        super().__init__(folder, [DASK, "worker", scheduler.address, *ON_LOOPBACK, *flags], env)

    def start(self):
        with self.scheduler.client() as self._client:
            return super().start()

    def is_ready(self):
        return self.address in self._client.nthreads()

    def children(self):
        """The process that runs its shards, once it has had one."""
        return psutil.Process(self.process.pid).children()


class Proxy(Daemon):
    def __init__(self, folder, replicas, port=None):
        port = port or free_port()
        self.url = f"http://127.0.0.1:{port}"
        env = {"HOST": "127.0.0.1", "PORT": str(port), "REPLICAS": " ".join(f"127.0.0.1:{r.port}" for r in replicas)}
        env |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(Path(folder).absolute()))
        super().__init__(folder, [tool("caddy"), "run", "--config", ROOT / "deploy/Caddyfile"], env)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health/ready", trust_env=False).is_success
        return False
