"""Jobs by id.

jobs/ID                    the record, in JSON; the job exists once this does
job-data/NAME/plan         what to fit, in JSON, until the job ends
job-data/NAME/tensors      the tensors that came in the request, in safetensors, until the job ends
job-data/NAME/point-...    a snapshot, in safetensors; the record names the current one
active-jobs/NAME           the refs that the job holds. Written first and removed last, so it marks all work left to do
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from gradpipe.errors import Error
from gradpipe_service.jobs.record import JobRecord
from gradpipe_service.payloads import Payload
from gradpipe_service.store import checksums, records
from gradpipe_service.store.blobs import Blob, Blobs, DamagedError, keys_from
from gradpipe_service.store.holds import Holds
from gradpipe_service.store.tensors import TensorStore

RECORDS, DATA, ACTIVE = "jobs", "job-data", "active-jobs"
JOB_ID = re.compile("[0-9a-f]{32}")
JOB_NAME = re.compile(rf"{JOB_ID.pattern}-\w+")

Move = Callable[[JobRecord], JobRecord]


@dataclass(frozen=True)
class PackedJob:
    """A request that a worker has checked and encoded, for the HTTP process to save."""

    record: JobRecord
    files: dict[str, Payload]
    refs: list[str]


def file_key(name: str, file: str) -> str:
    return f"{DATA}/{name}/{file}"


def id_of(name: str) -> str:
    return name.partition("-")[0]


class JobStore:
    def __init__(self, blobs: Blobs, holds: Holds, tensors: TensorStore) -> None:
        self._blobs = blobs
        self._holds = holds
        self._tensors = tensors

    def create(self, job: PackedJob) -> JobRecord:
        """The job with this id, which is another if that came first."""
        record = job.record
        try:
            self._blobs.put(f"{ACTIVE}/{record.name}", json.dumps(job.refs).encode())
            for ref in job.refs:
                self._holds.take(ref, record.name)
                self._tensors.describe(ref)
            for file, data in job.files.items():
                self.write(record, file, data)
            if self._blobs.put_if_absent(f"{RECORDS}/{record.id}", records.encode(record)):
                return record
        except Error as error:
            if error.code != "overloaded":  # Then the record may have arrived all the same.
                self.tidy(record.name)
            raise
        self.tidy(record.name)
        return self.get(record.id)

    def find(self, id: str) -> JobRecord | None:
        text = self._blobs.get(f"{RECORDS}/{id}") if JOB_ID.fullmatch(id) else None
        return None if text is None else _decode(id, text)

    def get(self, id: str) -> JobRecord:
        if (record := self.find(id)) is None:
            raise missing(id)
        return record

    def move(self, id: str, move: Move) -> JobRecord | None:
        """The record after the move, or None if there is no such job."""
        if not JOB_ID.fullmatch(id):
            return None
        text = self._blobs.update(f"{RECORDS}/{id}", lambda old: records.encode(move(_decode(id, old))))
        return None if text is None else _decode(id, text)

    def delete(self, id: str) -> None:
        try:
            names = {self.get(id).name}
        except DamagedError:
            keys = [*keys_from(self._blobs, f"{ACTIVE}/{id}"), *keys_from(self._blobs, f"{DATA}/{id}")]
            names = {key.split("/")[1] for key in keys}
        with suppress(Error):  # Deleting must work on a full disk.
            for name in names:
                self._blobs.put_if_absent(f"{ACTIVE}/{name}", b"")
        self._blobs.delete(f"{RECORDS}/{id}")
        for name in names:
            self.tidy(name)

    def page(self, cursor: str | None, limit: int, wanted: Callable[[str | None], bool]) -> records.Page[JobRecord]:
        """`wanted` is asked about the names of a job's model and pipeline."""

        def read(id: str, _: Blob) -> JobRecord | None:
            record = self.find(id)
            return record if record and any(map(wanted, record.names)) else None

        return records.read_page(self._blobs, RECORDS, read, cursor, limit)

    def active(self) -> list[str]:
        """The names of the jobs that are unfinished or need tidying."""
        names = (blob.key.removeprefix(f"{ACTIVE}/") for blob in self._blobs.list(ACTIVE))
        return [name for name in names if JOB_NAME.fullmatch(name)]

    def with_snapshot(self, id: str) -> tuple[JobRecord, memoryview | None]:
        record = self.get(id)
        while record.snapshot and (data := self.read(record, record.snapshot)) is None:
            if record == (record := self.get(id)):  # It was not just replaced by a newer one.
                raise damaged(id)
        return record, data if record.snapshot else None

    def read(self, record: JobRecord, file: str) -> memoryview | None:
        try:
            return checksums.get(self._blobs, file_key(record.name, file))
        except DamagedError:
            raise damaged(record.id) from None

    def write(self, record: JobRecord, file: str, data: Payload) -> None:
        checksums.put(self._blobs, file_key(record.name, file), memoryview(data))

    def discard(self, record: JobRecord, file: str) -> None:
        checksums.delete(self._blobs, file_key(record.name, file))

    def tidy(self, name: str) -> None:
        """Removes what a finished or deleted job no longer needs."""
        kept = None
        if (record := self.find(id_of(name))) and record.name == name:
            if not record.finished:
                return
            kept = record.snapshot and file_key(name, record.snapshot)
        for blob in self._blobs.list(f"{DATA}/{name}"):
            if blob.key != kept:
                checksums.delete(self._blobs, blob.key)
        self._blobs.prune(f"{DATA}/{name}")
        for ref in self._held_by(name):
            self._holds.release(ref, name)
        self._blobs.delete(f"{ACTIVE}/{name}")

    def _held_by(self, name: str) -> list[str]:
        try:
            return list(json.loads(bytes(self._blobs.get(f"{ACTIVE}/{name}") or b"[]")))
        except ValueError:  # The list is damaged, and only a search of all holds can tell.
            return self._holds.taken_by(name)


def missing(id: str) -> Error:
    return Error("not_found", f"No job has the id {id!r:.80}. /v1/jobs lists them.")


def damaged(id: str) -> DamagedError:
    return DamagedError(f"The job {id}", "Delete it.")


def _decode(id: str, text: bytes | memoryview) -> JobRecord:
    if (record := records.decode(JobRecord, text)) is None or record.id != id:
        raise damaged(id)
    return record
