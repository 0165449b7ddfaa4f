"""The parts that the routes share, and their lifetime."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from fastapi import Request

from gradpipe_service import logs, metrics
from gradpipe_service.bodies import Bodies
from gradpipe_service.catalog import Catalog
from gradpipe_service.jobs.runner import JobRunner
from gradpipe_service.keys import Keys
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.tasks.pipelines import build
from gradpipe_service.workers.builds import Builds
from gradpipe_service.workers.pool import Hardware, Pool

STORE_THREADS = 64  # They wait for the store, so the number of cores is no guide.
SWEEP_SECONDS = 30
SWEEPS_PER_MEASURE = 20


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys = Keys(settings)
        self.store = Store(settings)
        self.hardware = hardware = Hardware()
        spare = settings.has_spaces
        self.compilers = Pool(
            settings, "compiles", settings.compile_workers, least=1, has_spare=spare, hardware=hardware
        )
        self.pool = Pool(
            settings, "calls", settings.workers, has_spare=spare, hardware=hardware, builds=Builds(self._build)
        )
        self.bodies = Bodies(settings)
        self.catalog = Catalog(self.compilers)
        self.jobs = JobRunner(settings, self.store, hardware)
        # Set at SIGTERM. Shutdown waits for open replies, so an endless stream must end on it.
        self.draining = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(STORE_THREADS))
        metrics.WORKERS.set(self.pool.line.places)
        metrics.IDLE_WORKERS.set_function(lambda: self.pool.idle)
        metrics.QUEUED_RUNS.set_function(lambda: self.pool.line.waiting)
        metrics.COMPILING.set_function(lambda: self.compilers.line.taken + self.compilers.line.waiting)
        metrics.IN_FLIGHT_BYTES.set_function(lambda: self.bodies.in_flight)
        async with self.compilers, self.pool, self.jobs.running():
            sweeper = asyncio.create_task(self._sweep_for_ever())
            try:
                yield
            finally:
                sweeper.cancel()

    async def _build(self, space: str, order: bytes) -> bytes:
        """It is part of a run, so it may take as long as one."""
        limit = max("max_compile_seconds", "max_run_seconds", key=lambda name: getattr(self.settings, name))
        return await self.compilers.run(space, build, order, limit=limit)

    async def _sweep_for_ever(self) -> None:
        for sweep in itertools.count():
            with logs.surviving("the store could not be swept"):
                for space in await asyncio.to_thread(self.store.spaces):
                    with logs.surviving("a space could not be swept"):
                        if sweep % SWEEPS_PER_MEASURE == 0:
                            await asyncio.to_thread(space.blobs.measure)
                        await asyncio.to_thread(space.tensors.sweep)
                await asyncio.to_thread(self.store.volume.remove_abandoned_writes)
            await asyncio.sleep(SWEEP_SECONDS)


def service_of(request: Request) -> Service:
    """A plain call, since a FastAPI dependency costs a tiny request several percent of its time."""
    service: Service = request.app.state.service
    return service
