"""Pipelines by id. A record is the JSON that `GET /v1/pipelines/{id}` answers with."""

import json
from typing import Any, NamedTuple

from gradpipe.errors import Error
from gradpipe_service.store.blobs import CONTENT_HASH, Blobs, read_page

FOLDER = "pipelines"


class StoredPipeline(NamedTuple):
    id: str
    record: bytes


class PipelineStore:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def save(self, pipeline: StoredPipeline) -> None:
        self._blobs.put_if_absent(f"{FOLDER}/{pipeline.id}", pipeline.record)

    def get(self, id: str) -> StoredPipeline:
        if (record := self._record(id)) is None:
            raise Error("not_found", f"No pipeline has the id {id!r:.80}. Post it to /v1/pipelines first.")
        return StoredPipeline(id, record)

    def delete(self, id: str) -> None:
        self._blobs.delete(f"{FOLDER}/{self.get(id).id}")

    def ids(self) -> list[str]:
        return [blob.key.removeprefix(f"{FOLDER}/") for blob in self._blobs.list(FOLDER)]

    def page(self, cursor: str | None, limit: int) -> tuple[list[dict[str, Any]], str | None]:
        return read_page(self._blobs, FOLDER, self._summary, cursor, limit)

    def _record(self, id: str) -> bytes | None:
        data = self._blobs.get(f"{FOLDER}/{id}") if CONTENT_HASH.fullmatch(id) else None
        return None if data is None else bytes(data)

    def _summary(self, id: str) -> dict[str, Any] | None:
        if (text := self._record(id)) is None:
            return None
        record = json.loads(text)
        return {"id": id, "target": record["target"], "name": record["pipeline"].get("name")}
