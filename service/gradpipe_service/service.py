"""The parts that the routes share, and their lifetime."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import structlog
from fastapi import Request

from gradpipe.errors import Error
from gradpipe_service import metrics
from gradpipe_service.bodies import Bodies
from gradpipe_service.catalog import Catalog
from gradpipe_service.disconnects import while_connected
from gradpipe_service.jobs.runner import JobRunner
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.store.tensors import PackedTensor, TensorRecord
from gradpipe_service.workers.context import with_pipeline
from gradpipe_service.workers.pool import Pool

T = TypeVar("T")
STORE_THREADS = 64  # They wait for the store, so the number of cores is no guide.
SWEEP_SECONDS = 30
SWEEPS_PER_MEASURE = 20

log = structlog.get_logger()


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings)
        self.pool = Pool(settings, settings.workers)
        self.bodies = Bodies(settings)
        self.catalog = Catalog(self.store.pipelines, self.pool)
        self.jobs = JobRunner(settings, self.store.jobs)
        # Set at SIGTERM. Shutdown waits for open replies, so an endless stream must end on it.
        self.draining = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(STORE_THREADS))
        metrics.WORKERS.set(self.pool.size)
        metrics.IDLE_WORKERS.set_function(lambda: self.pool.idle)
        metrics.QUEUED_RUNS.set_function(lambda: self.pool.queued)
        metrics.IN_FLIGHT_BYTES.set_function(lambda: self.bodies.in_flight)
        metrics.STORE_BYTES.set_function(lambda: self.store.blobs.used)
        async with self.pool, self.jobs.running():
            sweeper = asyncio.create_task(self._sweep_for_ever())
            try:
                yield
            finally:
                sweeper.cancel()

    async def call(self, request: Request, task: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """`task(context, *arguments)` in a worker, while the client waits. `options` are `Pool.run`'s."""
        async with while_connected(request):
            return await self.pool.run(task, *arguments, **options)

    async def run(self, request: Request, id: str, task: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """As `call`, for `task(context, compiled_pipeline, *arguments)`."""
        stored = await self.catalog.get(id)
        return await self.call(request, with_pipeline, stored, task, *arguments, **options)

    async def save(self, tensors: Iterable[PackedTensor]) -> list[TensorRecord]:
        return [await asyncio.to_thread(self.store.tensors.save, tensor) for tensor in tensors]

    async def _sweep_for_ever(self) -> None:
        for sweep in itertools.count(1):
            try:
                await asyncio.to_thread(self.store.tensors.sweep)
                if sweep % SWEEPS_PER_MEASURE == 0:
                    await asyncio.to_thread(self.store.blobs.measure)
            except Error as error:
                log.warning("the store could not be swept", detail=error.detail)
            except Exception:
                log.exception("the store could not be swept")
            await asyncio.sleep(SWEEP_SECONDS)


def service_of(request: Request) -> Service:
    """A plain call, since a FastAPI dependency costs a tiny request several percent of its time."""
    service: Service = request.app.state.service
    return service
