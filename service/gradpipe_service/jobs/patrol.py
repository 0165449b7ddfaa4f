"""A replica's rounds of the active jobs: it finds those that are queued, abandoned or untidy."""

import time
from contextlib import suppress
from dataclasses import dataclass

import structlog

from gradpipe_service.jobs.record import JobRecord
from gradpipe_service.store.blobs import DamagedError
from gradpipe_service.store.jobs import JobStore, id_of

LONGEST_CREATION_SECONDS = 180

log = structlog.get_logger()


@dataclass(frozen=True)
class Sighting:
    """How a job looked, and since when. Without a record, it is being created, or its creator died."""

    record: JobRecord | None
    since: float


class Patrol:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._seen: dict[str, Sighting] = {}

    def round(self) -> list[JobRecord]:
        """The unfinished jobs. Blocks."""
        # A round that fails forgets all: while the store was down, no holder could renew.
        before, self._seen = self._seen, {}
        seen = {}
        for name in self._store.active():
            with suppress(DamagedError):  # It is left as it is until someone deletes it.
                seen[name] = self._visit(name, before.get(name))
        self._seen = seen
        return [each.record for each in self._seen.values() if each.record and not each.record.finished]

    def _visit(self, name: str, before: Sighting | None) -> Sighting:
        age = time.monotonic() - before.since if before else 0
        if before and before.record and before.record.lease and age < before.record.lease.seconds:
            return before  # It can't have lapsed yet, so spare the store a read.
        record = self._store.find(id_of(name))
        if record and record.name != name:
            record = None
        if before and record == before.record:
            if record and record.lease:
                return Sighting(self._end_lease(record), time.monotonic())
            if not record and age < LONGEST_CREATION_SECONDS:
                return before
            if not record or record.finished:
                self._store.tidy(name)
        return Sighting(record, time.monotonic())

    def _end_lease(self, lapsed: JobRecord) -> JobRecord | None:
        log.warning("a job's lease has lapsed", job=lapsed.id)
        return self._store.move(lapsed.id, lambda record: record.lapsed() if record.lease == lapsed.lease else record)
