"""The jobs of the whole store, as one replica deals with them."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog

from gradpipe.errors import Error
from gradpipe_service import logs, metrics
from gradpipe_service.jobs.attempt import Attempt
from gradpipe_service.jobs.patrol import Patrol
from gradpipe_service.jobs.record import JobRecord, Lease
from gradpipe_service.jobs.workers import JobWorkers
from gradpipe_service.settings import Settings
from gradpipe_service.store.jobs import JobStore, PackedJob, missing

ROUNDS_PER_LEASE = 5
IDLE_WORKER_SECONDS = 60
CANCEL_WAIT_SECONDS = 3
LOCAL_POLL_SECONDS, STORE_POLL_SECONDS = 0.05, 0.25

log = structlog.get_logger()


class JobRunner:
    def __init__(self, settings: Settings, store: JobStore) -> None:
        self._settings = settings
        self._store = store
        self._workers = JobWorkers(settings)
        self._queued: dict[str, JobRecord] = {}  # As last seen: only a claim tells for sure.
        self._attempts: dict[str, Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On the way out, running jobs save their points and go back to the queue."""
        metrics.RUNNING_JOBS.set_function(lambda: len(self._attempts))
        metrics.QUEUED_JOBS.set_function(lambda: len(self._queued))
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
            await self._workers.dismiss(idle_seconds=0)

    async def submit(self, job: PackedJob) -> JobRecord:
        waiting = len(self._queued) + len(self._tasks) - self._settings.max_running_jobs
        if waiting >= self._settings.max_queued_jobs:
            limit = self._settings.cite("max_queued_jobs")
            raise Error("overloaded", f"The queue of jobs is full ({limit}). Cancel some, or try again later.")
        record = await asyncio.to_thread(self._store.create, job)
        self._offer(record)
        return record

    async def cancel(self, id: str) -> JobRecord:
        """Waits a moment for the job to end, so that the answer is nearly always its last state."""
        if (record := await asyncio.to_thread(self._store.move, id, JobRecord.asked_to_cancel)) is None:
            raise missing(id)
        self._stop_here(id)
        deadline = time.monotonic() + CANCEL_WAIT_SECONDS
        async for record in self.follow(id):
            if time.monotonic() > deadline:
                return record
        await asyncio.to_thread(self._store.tidy, record.name)
        return record

    async def delete(self, id: str) -> None:
        await asyncio.to_thread(self._store.delete, id)
        self._stop_here(id)

    async def follow(self, id: str) -> AsyncIterator[JobRecord]:
        """The job's state, again and again until it has finished. A job that runs here is seen ahead of the store."""
        while True:
            if attempt := self._attempts.get(id):
                yield attempt.progress()
            else:
                yield (record := await asyncio.to_thread(self._store.get, id))
                if record.finished:
                    return
            await asyncio.sleep(LOCAL_POLL_SECONDS if id in self._attempts else STORE_POLL_SECONDS)

    def _stop_here(self, id: str) -> None:
        self._queued.pop(id, None)
        if attempt := self._attempts.get(id):
            attempt.stop()

    def _offer(self, *records: JobRecord) -> None:
        """Notes which of them are queued, and starts the oldest while there is room."""
        self._queued |= {record.id: record for record in records if record.status == "queued"}
        while self._queued and len(self._tasks) < self._settings.max_running_jobs and not self._stopping:
            oldest = min(self._queued.values(), key=lambda record: record.created_at)
            task = asyncio.create_task(self._take(self._queued.pop(oldest.id)))
            self._tasks.add(task)
            task.add_done_callback(self._make_room)

    def _make_room(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._offer()

    async def _take(self, queued: JobRecord) -> None:
        logs.request_id.set(queued.id)
        lease = Lease(holder=uuid.uuid4().hex, seconds=self._settings.job_lease_seconds)
        with _surviving("a job could not be run"):
            record = await asyncio.to_thread(self._store.move, queued.id, lambda record: record.claimed(lease))
            if not record or not record.is_held_by(lease.holder):
                return
            await self._attempt(record)
            await asyncio.to_thread(self._store.tidy, record.name)
            if record := await asyncio.to_thread(self._store.find, record.id):
                log.info("left a job", job=record.id, status=record.status, step=record.step)
                self._offer(record)

    async def _attempt(self, record: JobRecord) -> None:
        log.info("took a job", job=record.id, step=record.step)
        async with self._workers.borrow() as pool:
            attempt = self._attempts[record.id] = Attempt(self._settings, self._store, record, pool)
            if self._stopping:
                attempt.stop()
            try:
                await attempt.run()
            finally:
                if self._attempts.get(record.id) is attempt:
                    del self._attempts[record.id]

    async def _patrol_for_ever(self) -> None:
        patrol = Patrol(self._store)
        while True:
            with _surviving("the jobs could not be listed"):
                unfinished = await asyncio.to_thread(patrol.round)
                still_queued = {record.id for record in unfinished if record.status == "queued"}
                self._queued = {id: record for id, record in self._queued.items() if id in still_queued}
                self._offer(*unfinished)
            await self._workers.dismiss(IDLE_WORKER_SECONDS)
            await asyncio.sleep(self._settings.job_lease_seconds / ROUNDS_PER_LEASE)


@contextmanager
def _surviving(event: str) -> Iterator[None]:
    """Whatever was left undone, a later round of some replica's patrol finds."""
    try:
        yield
    except Error as error:
        log.warning(event, detail=error.detail)
    except Exception:
        log.exception(event)
