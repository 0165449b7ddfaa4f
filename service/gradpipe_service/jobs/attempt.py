"""One stretch of a job's life, on one worker and under one lease."""

import asyncio
import time
import uuid
from contextlib import suppress
from functools import partial

import structlog

from gradpipe.errors import Error
from gradpipe_service import logs
from gradpipe_service.jobs.record import Ending, JobRecord
from gradpipe_service.jobs.snapshot import Snapshot
from gradpipe_service.problems import WORTH_A_RETRY
from gradpipe_service.settings import Settings
from gradpipe_service.store.blobs import DamagedError
from gradpipe_service.store.jobs import Move
from gradpipe_service.store.space import Space
from gradpipe_service.tasks.jobs import run_job
from gradpipe_service.workers.pool import Pool

RENEWALS_PER_LEASE = 10
SAVING_SHARE = 0.1  # of the time, at most, however large the point is

log = structlog.get_logger()


class Attempt:
    """Every write is on condition that the lease is still this attempt's. So it is safe to go on computing
    while the store is down, and a replica that wakes from a pause can't undo its successor's work.
    """

    def __init__(self, settings: Settings, space: Space, record: JobRecord, pool: Pool) -> None:
        assert record.lease
        self.record = record
        self.latest: Snapshot | None = None
        self._settings = settings
        self._space = space.name
        self._store = space.jobs
        self._holder = record.lease.holder
        self._beat = record.lease.seconds / RENEWALS_PER_LEASE
        self._began = time.monotonic() - record.seconds
        self._saved: Snapshot | None = None
        self._file = record.snapshot
        self._fit = asyncio.create_task(self._run_fit(pool))

    def progress(self) -> JobRecord:
        """The record, as it would be with the latest step saved."""
        ahead = {"step": self.latest.step, "loss": self.latest.loss} if self.latest else {}
        return self.record.model_copy(update=ahead | {"seconds": time.monotonic() - self._began})

    def stop(self) -> None:
        """Gives the job up: it is cancelled if that was asked for, and otherwise queued again."""
        self._fit.cancel()

    async def run(self) -> None:
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            await self._keep_saving()
            while True:
                try:
                    return await self._conclude()
                except Error as error:
                    log.warning("a job's end could not be saved yet", job=self.record.id, detail=error.detail)
                    await asyncio.sleep(self._beat)
        finally:
            renewing.cancel()
            self.stop()

    async def _run_fit(self, pool: Pool) -> Move:
        """The move that ends this attempt."""

        def note(snapshot: Snapshot) -> None:
            self.latest = snapshot

        seconds_left = self._settings.max_job_seconds - self.record.seconds
        try:
            self.latest, ending = await pool.run(
                self._space, run_job, self.record, limit="max_job_seconds", timeout=seconds_left, on_progress=note
            )
        except Error as error:
            if error.code in WORTH_A_RETRY:
                log.warning("a job was interrupted", job=self.record.id, detail=error.detail)
                if error.code == "overloaded":  # Give the store time, since the tries are few.
                    await asyncio.sleep(self._settings.job_lease_seconds)
                return partial(JobRecord.lost, cause=error.detail)
            ending = Ending.failure(self._out_of_time() if error.code == "timeout" else error)
        except Exception:
            log.exception("a job failed", job=self.record.id)
            ending = Ending.failure(Error("internal", logs.BUG))
        return partial(JobRecord.ended, ending=ending)

    def _out_of_time(self) -> Error:
        limit = self._settings.cite("max_job_seconds")
        return Error("timeout", f"The job ran out of time ({limit}). Start another from its solution.")

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._beat)
            with suppress(Error):
                await self._move(lambda record: record)

    async def _keep_saving(self) -> None:
        pause, last_took = self._beat, 0.0
        while not (await asyncio.wait([self._fit], timeout=pause))[0]:
            started = time.monotonic()
            try:
                await self._save()
            except Error as error:
                log.warning("a job's point could not be saved", job=self.record.id, detail=error.detail)
                pause = self._beat
            else:  # One slow save speaks of the store, and only two of the point's size.
                took = time.monotonic() - started
                pause, last_took = max(self._beat, min(took, last_took) / SAVING_SHARE), took

    async def _conclude(self) -> None:
        last: Move = JobRecord.released if self._fit.cancelled() else self._fit.result()
        try:
            await self._save()
        except Error as error:
            if error.code != "storage_full":
                raise
            if last(self.record).status == "succeeded":
                last = partial(JobRecord.ended, ending=Ending.failure(error))
        await self._move(last)

    async def _save(self) -> None:
        if (snapshot := self.latest) is None or snapshot is self._saved:
            return
        file = f"point-{uuid.uuid4().hex}"
        await asyncio.to_thread(self._store.write, self.record, file, snapshot.file)
        now = await self._move(lambda record: record.saved(file, snapshot.step, snapshot.loss))
        self._saved = snapshot
        unused: str | None = file
        if now and now.snapshot == file:
            unused, self._file = self._file, file
        if unused:
            await asyncio.to_thread(self._store.discard, self.record, unused)

    async def _move(self, move: Move) -> JobRecord | None:
        """Renews the lease too, and stops the fit if it is no longer wanted here."""

        def if_held(record: JobRecord) -> JobRecord:
            return move(record.renewed(time.monotonic() - self._began)) if record.is_held_by(self._holder) else record

        try:
            record = await asyncio.to_thread(self._store.move, self.record.id, if_held)
        except DamagedError:
            record = None
        if not record or not record.is_held_by(self._holder) or record.cancel_requested:
            self.stop()
        return record
