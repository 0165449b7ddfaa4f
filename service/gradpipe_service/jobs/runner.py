"""The jobs of the whole store, as one replica deals with them."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import structlog

from gradpipe.errors import Error
from gradpipe_service import logs, metrics
from gradpipe_service.jobs.attempt import Attempt
from gradpipe_service.jobs.patrol import Patrol
from gradpipe_service.jobs.record import JobRecord, Lease
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.store.jobs import PackedJob, missing
from gradpipe_service.store.space import Space
from gradpipe_service.workers.pool import Hardware, Pool

ROUNDS_PER_LEASE = 5
CANCEL_WAIT_SECONDS = 3
LOCAL_POLL_SECONDS, STORE_POLL_SECONDS = 0.05, 0.25

log = structlog.get_logger()


class JobKey(NamedTuple):
    """An Idempotency-Key gives the same id in every space."""

    space: Space
    id: str


class JobRunner:
    def __init__(self, settings: Settings, store: Store, hardware: Hardware) -> None:
        self._settings = settings
        self._store = store
        # A job may have to wait for the worker of one that was just stopped.
        patient = settings.model_copy(update={"max_queued_runs": settings.max_running_jobs})
        self._pool = Pool(patient, "jobs", settings.max_running_jobs, least=0, hardware=hardware)
        self._queued: dict[JobKey, JobRecord] = {}  # As last seen: only a claim tells for sure.
        self._tasks: dict[asyncio.Task[None], Space] = {}
        self._attempts: dict[JobKey, Attempt] = {}
        self._stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On the way out, running jobs save their points and go back to the queue."""
        metrics.RUNNING_JOBS.set_function(lambda: len(self._attempts))
        metrics.QUEUED_JOBS.set_function(lambda: len(self._queued))
        async with self._pool:
            patrol = asyncio.create_task(self._patrol_for_ever())
            try:
                yield
            finally:
                self._stopping = True
                patrol.cancel()
                for attempt in self._attempts.values():
                    attempt.stop()
                with suppress(TimeoutError):  # By then the leases have lapsed anyway.
                    await asyncio.wait_for(asyncio.gather(*self._tasks), self._settings.job_lease_seconds)

    async def submit(self, space: Space, job: PackedJob) -> JobRecord:
        must_wait = len(self._tasks) >= self._settings.max_running_jobs
        if must_wait and sum(key.space is space for key in self._queued) >= self._settings.max_queued_jobs:
            limit = self._settings.cite("max_queued_jobs")
            raise Error("overloaded", f"The queue of jobs is full ({limit}). Cancel some, or try again later.")
        record = await asyncio.to_thread(space.jobs.create, job)
        self._offer(space, record)
        return record

    async def cancel(self, space: Space, id: str) -> JobRecord:
        """Waits a moment for the job to end, so that the answer is nearly always its last state."""
        if (record := await asyncio.to_thread(space.jobs.move, id, JobRecord.asked_to_cancel)) is None:
            raise missing(id)
        self._stop_here(JobKey(space, id))
        deadline = time.monotonic() + CANCEL_WAIT_SECONDS
        async for record in self.follow(space, id):
            if time.monotonic() > deadline:
                return record
        await asyncio.to_thread(space.jobs.tidy, record.name)
        return record

    async def delete(self, space: Space, id: str) -> None:
        await asyncio.to_thread(space.jobs.delete, id)
        self._stop_here(JobKey(space, id))

    async def follow(self, space: Space, id: str) -> AsyncIterator[JobRecord]:
        """The job's state, again and again until it has finished. A job that runs here is seen ahead of the store."""
        key = JobKey(space, id)
        while True:
            if attempt := self._attempts.get(key):
                yield attempt.progress()
            else:
                yield (record := await asyncio.to_thread(space.jobs.get, id))
                if record.finished:
                    return
            await asyncio.sleep(LOCAL_POLL_SECONDS if key in self._attempts else STORE_POLL_SECONDS)

    def _stop_here(self, key: JobKey) -> None:
        self._queued.pop(key, None)
        if attempt := self._attempts.get(key):
            attempt.stop()

    def _offer(self, space: Space, *records: JobRecord) -> None:
        self._queued |= {JobKey(space, record.id): record for record in records if record.status == "queued"}
        self._fill_the_room()

    def _fill_the_room(self) -> None:
        while self._queued and len(self._tasks) < self._settings.max_running_jobs and not self._stopping:
            del self._queued[key := self._next_in_line()]
            task = asyncio.create_task(self._take(key))
            self._tasks[task] = key.space
            task.add_done_callback(self._make_room)

    def _next_in_line(self) -> JobKey:
        """The oldest job of the spaces that run the fewest here."""
        running = Counter(self._tasks.values())
        return min(self._queued, key=lambda key: (running[key.space], self._queued[key].created_at))

    def _make_room(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        self._fill_the_room()

    def _even_out(self) -> None:
        """A space that runs two more jobs than one that waits gives up its newest, to go on from its point later."""
        running = Counter(key.space for key in self._attempts)
        if self._queued and running:
            ((busiest, most),) = running.most_common(1)
            if most >= running[self._next_in_line().space] + 2:
                next(attempt for key, attempt in reversed(self._attempts.items()) if key.space is busiest).stop()

    async def _take(self, key: JobKey) -> None:
        logs.request_id.set(key.id)
        jobs, lease = key.space.jobs, Lease(holder=uuid.uuid4().hex, seconds=self._settings.job_lease_seconds)
        with logs.surviving("a job could not be run"):
            record = await asyncio.to_thread(jobs.move, key.id, lambda record: record.claimed(lease))
            if not record or not record.is_held_by(lease.holder):
                return
            await self._attempt(key, record)
            await asyncio.to_thread(jobs.tidy, record.name)
            if record := await asyncio.to_thread(jobs.find, record.id):
                log.info("left a job", job=record.id, status=record.status, step=record.step)
                self._offer(key.space, record)

    async def _attempt(self, key: JobKey, record: JobRecord) -> None:
        log.info("took a job", job=record.id, space=key.space.name, step=record.step)
        attempt = self._attempts[key] = Attempt(self._settings, key.space, record, self._pool)
        if self._stopping:
            attempt.stop()
        try:
            await attempt.run()
        finally:
            if self._attempts.get(key) is attempt:
                del self._attempts[key]

    async def _patrol_for_ever(self) -> None:
        """Whatever one round leaves undone, a later round of some replica finds."""
        patrols: dict[Space, Patrol] = {}
        while True:
            before, patrols = patrols, {}
            with logs.surviving("the spaces could not be listed"):
                spaces = await asyncio.to_thread(self._store.spaces)
                patrols = {space: before.get(space) or Patrol(space.jobs) for space in spaces}
            for space, patrol in patrols.items():
                with logs.surviving("the jobs could not be listed"):
                    unfinished = await asyncio.to_thread(patrol.round)
                    still_queued = {record.id for record in unfinished if record.status == "queued"}
                    self._queued = {
                        key: each
                        for key, each in self._queued.items()
                        if key.space is not space or key.id in still_queued
                    }
                    self._offer(space, *unfinished)
            self._even_out()
            await asyncio.sleep(self._settings.job_lease_seconds / ROUNDS_PER_LEASE)
