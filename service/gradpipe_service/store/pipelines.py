"""Pipelines by id. A record is the JSON that `GET /v1/pipelines/{id}` answers with."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from gradpipe.errors import Error
from gradpipe.language.identity import pipeline_id
from gradpipe.language.models import parse_pipeline
from gradpipe_service.store import records
from gradpipe_service.store.blobs import CONTENT_HASH, Blob, Blobs, DamagedError
from gradpipe_service.store.holds import Holds
from gradpipe_service.store.pins import Pins
from gradpipe_service.store.versions import Version

FOLDER = "pipelines"


class StoredPipeline(NamedTuple):
    id: str
    record: bytes
    model: Version | None = None
    """The version that it was asked for as."""


class PipelineStore:
    def __init__(self, blobs: Blobs, holds: Holds, pins: Pins) -> None:
        self._blobs = blobs
        self._holds = holds
        self._pins = pins

    def save(self, pipeline: StoredPipeline) -> None:
        key, sealed = f"{FOLDER}/{pipeline.id}", records.seal(pipeline.record)
        try:
            if self._record(pipeline.id) is None:
                self._blobs.put_if_absent(key, sealed)
        except DamagedError:
            self._blobs.put(key, sealed)

    def get(self, id: str) -> StoredPipeline:
        if (record := self._record(id)) is None:
            raise Error("not_found", f"No pipeline has the id {id!r:.80}. Post it to /v1/pipelines first.")
        return StoredPipeline(id, record)

    def delete(self, id: str) -> None:
        with suppress(DamagedError):
            self.get(id)
        with self._holds.removal(id):
            self._pins.require_unused(id, "pipeline")
            self._blobs.delete(f"{FOLDER}/{id}")
            self._pins.forget(id)

    def ids(self) -> list[str]:
        names = (blob.key.removeprefix(f"{FOLDER}/") for blob in self._blobs.list(FOLDER))
        return [name for name in names if CONTENT_HASH.fullmatch(name)]

    def page(
        self, cursor: str | None, limit: int, wanted: Callable[[str | None], bool]
    ) -> records.Page[dict[str, Any]]:
        def summary(id: str, blob: Blob) -> dict[str, Any] | None:
            if (text := self._record(id)) is None:
                return None
            record = json.loads(text)
            if not wanted(name := record["pipeline"].get("name")):
                return None
            created_at = record.get("created_at", blob.modified_at)
            return {"id": id, "target": record["target"], "name": name, "created_at": created_at}

        return records.read_page(self._blobs, FOLDER, summary, cursor, limit)

    def _record(self, id: str) -> bytes | None:
        if not CONTENT_HASH.fullmatch(id) or (data := self._blobs.get(f"{FOLDER}/{id}")) is None:
            return None
        with suppress(ValueError, LookupError, TypeError, Error):
            text = records.unseal(bytes(data))
            if len(text) < len(data) or _id_in(text) == id:
                return text
        raise DamagedError(f"The pipeline {id}", "Post it again, or delete it.")


@lru_cache(64)
def _id_in(record: bytes) -> str:
    """What a record without a checksum is tested by."""
    fields = json.loads(record)
    return pipeline_id(parse_pipeline(fields["pipeline"]), fields["target"])
