"""A job as its routes show it."""

from typing import Any

from gradpipe_service.jobs.record import JobRecord
from gradpipe_service.jobs.snapshot import read_fields
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.jobs import JobSummary
from gradpipe_service.schemas.tensors import Encoding
from gradpipe_service.settings import Settings
from gradpipe_service.store.jobs import JobStore
from gradpipe_service.tasks.tensors import json_reply


def summary(record: JobRecord) -> JobSummary:
    return JobSummary.model_validate(record, from_attributes=True)


def describe(settings: Settings, store: JobStore, id: str, encoding: Encoding) -> Payload:
    """Blocks."""
    record, snapshot = store.with_snapshot(id)
    job: dict[str, Any] = summary(record).model_dump(exclude_none=True) | {"history": [], "history_stride": 1}
    arrays = []
    if snapshot is not None:
        fields = read_fields(snapshot)
        job |= {name: fields["state"][name].tolist() for name in ("history", "history_stride")}
        if record.finished:
            job |= {"solution": fields["solution"], **fields["extras"]}
            arrays = [*fields["solution"].values(), *fields["extras"].values()]
    return json_reply(settings, job, arrays, encoding)
