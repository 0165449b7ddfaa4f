"""Workers for jobs, apart from those that answer calls. They start when needed, since most services run few jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gradpipe_service.settings import Settings
from gradpipe_service.workers.pool import Pool


class JobWorkers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.model_copy(update={"max_queued_runs": 1})  # A job waits for its worker to start.
        self._idle_since: dict[Pool, float] = {}

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Pool]:
        """A pool of one."""
        pool = self._idle_since.popitem()[0] if self._idle_since else await Pool(self._settings, 1).__aenter__()
        try:
            yield pool
        finally:
            self._idle_since[pool] = time.monotonic()

    async def dismiss(self, idle_seconds: float) -> None:
        unwanted = [pool for pool, since in self._idle_since.items() if time.monotonic() - since >= idle_seconds]
        for pool in unwanted:
            del self._idle_since[pool]
        await asyncio.gather(*(pool.__aexit__() for pool in unwanted))
