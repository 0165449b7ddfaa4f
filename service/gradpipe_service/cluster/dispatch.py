"""A worker's connection to Dask's scheduler. When the worker is killed it closes, and Dask cancels the shards."""

import math
import time
import uuid
import warnings
from collections import deque
from collections.abc import Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import structlog
from distributed import Client, Future, KilledWorker

from gradpipe.errors import Error
from gradpipe.results import Result
from gradpipe_service.cluster import remote
from gradpipe_service.cluster.shards import Shard
from gradpipe_service.settings import Settings

CONNECT_SECONDS = 3
RECONNECT_AFTER_SECONDS = 10
RETRIES = 2

log = structlog.get_logger()
# Dask's advice is to scatter large arguments, but then they would be lost with the worker that holds them.
warnings.filterwarnings("ignore", "Sending large graph")


class Cluster:
    def __init__(self, settings: Settings, space: str) -> None:
        self._settings = settings
        self._space = space
        self._client: Client | None = None
        self._failed_at = -math.inf

    def workers(self) -> list[str]:
        """Their addresses; none while the scheduler can't be reached."""
        if time.monotonic() - self._failed_at < RECONNECT_AFTER_SECONDS:
            return []
        try:
            client = self._connected()
            return sorted(client.nthreads(callback_timeout=CONNECT_SECONDS))
        except OSError as error:
            log.warning("Dask's scheduler can't be reached", cause=str(error))
            self._failed_at = time.monotonic()
            return []

    def run(
        self, shards: list[Shard], workers: list[str], homes: dict[int, str], limit: str
    ) -> Generator[Result, None, None]:
        """The results in order. Closing the generator cancels the rest.

        `homes` says where each shard ran last, and so where its rows are; this updates it.
        """
        assert self._client
        call, settings = uuid.uuid4().hex, remote.shared_settings(self._settings)
        futures: deque[Future[Any]] = deque(
            self._client.submit(
                remote.run,
                remote.Order(key := f"gradpipe-{call}-{number}", self._space, shard, settings, limit),
                key=key,
                workers=[homes[number] if homes.get(number) in workers else workers[number % len(workers)]],
                allow_other_workers=True,
                retries=RETRIES,
            )
            for number, shard in enumerate(shards)
        )
        try:
            for number in range(len(shards)):
                homes[number], outcome = futures[0].result()
                futures.popleft().release()
                if isinstance(outcome, Error):
                    raise outcome
                yield outcome
        except (KilledWorker, CancelledError, OSError) as error:
            log.warning("a shard was lost", cause=str(error))
            detail = "Dask lost its scheduler, or every worker that tried one shard. Send the request again."
            raise Error("worker_lost", detail) from None
        finally:
            for future in futures:
                future.release()

    def _connected(self) -> Client:
        if self._client and self._client.status != "running":
            with suppress(OSError):
                self._client.close(timeout=CONNECT_SECONDS)
            self._client = None
        self._client = self._client or Client(
            self._settings.dask_scheduler, timeout=CONNECT_SECONDS, set_as_default=False
        )
        return self._client
