"""A job as its routes show it."""

from typing import Any

from gradpipe_service.jobs.record import JobRecord
from gradpipe_service.jobs.snapshot import RESULTS, read_fields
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
        job |= {
            name: fields["state"][name].tolist() for name in ("history", "history_stride") if name in fields["state"]
        }
        if record.finished:
            job |= {field: fields[field] for field in RESULTS if fields[field]} | fields["extras"]
            for key, array in fields["summary"].items():
                name, _, statistic = key.partition("/")
                job.setdefault("summary", {}).setdefault(name, {})[statistic] = array
            arrays = [array for field, named in fields.items() if field != "state" for array in named.values()]
    return json_reply(settings, job, arrays, encoding)
