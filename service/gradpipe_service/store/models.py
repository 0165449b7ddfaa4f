"""Models: names for pipelines with some of their inputs bound."""

import re
import sys
import time
import uuid
from collections.abc import Callable, Mapping

from gradpipe.errors import Error, pointer_to
from gradpipe_service.problems import pointing_at
from gradpipe_service.store import records, versions
from gradpipe_service.store.blobs import CONTENT_HASH, Blob, Blobs, DamagedError
from gradpipe_service.store.pins import Pins
from gradpipe_service.store.pipelines import PipelineStore, StoredPipeline
from gradpipe_service.store.tensors import TensorStore
from gradpipe_service.store.versions import FOLDER, NAME, ModelRecord, TensorType, Version

NAME_AND_VERSION = re.compile(rf"({NAME.pattern})(?:@([1-9][0-9]{{0,17}}))?")
MOST_VERSIONS = 1000


class ModelStore:
    """A `label` is NAME, or NAME@VERSION."""

    def __init__(self, blobs: Blobs, pins: Pins, pipelines: PipelineStore, tensors: TensorStore) -> None:
        self._blobs = blobs
        self._pins = pins
        self._pipelines = pipelines
        self._tensors = tensors

    def publish(self, name: str, pipeline: str, inputs: Mapping[str, TensorType], description: str | None) -> Version:
        draft = Version(
            name=name,
            version=0,
            pipeline=pipeline,
            inputs=dict(inputs),
            description=description,
            created_at=time.time(),
            token=uuid.uuid4().hex,
        )
        with self._pins.pinning(name, draft.uses):
            self._pipelines.get(pipeline)
            for input_name, tensor in inputs.items():
                with pointing_at(pointer_to("inputs", input_name)):
                    self._tensors.describe(tensor.ref)
            record = self._append(draft)
        return next(version for version in record.versions if version.token == draft.token)

    def versions(self, label: str) -> list[Version]:
        """Those that the label names: all of a NAME's."""
        name, number = _parse(label)
        record = versions.find(self._blobs, name)
        if not (record and record.versions):
            raise _missing(label)
        if not (named := [each for each in record.versions if number in (None, each.version)]):
            latest = record.versions[-1].version
            raise Error("not_found", f"The model {name} has no version {number}. Its latest is {latest}.")
        return named

    def resolve(self, id_or_label: str) -> StoredPipeline:
        if CONTENT_HASH.fullmatch(id_or_label):
            return self._pipelines.get(id_or_label)
        version = self.versions(id_or_label)[-1]
        return self._pipelines.get(version.pipeline)._replace(model=version)

    def delete(self, label: str) -> None:
        name, number = _parse(label)
        try:
            doomed = self.versions(label)
        except DamagedError:
            if number:
                raise
            doomed = []

        def without_it(old: bytes) -> bytes:
            record = versions.decode(name, old)
            record.versions = [each for each in record.versions if each.version != number]
            return records.encode(record)

        with self._tensors.releasing({tensor.ref for version in doomed for tensor in version.inputs.values()}):
            if number:
                self._blobs.update(versions.key_of(name), without_it)
            else:
                self._blobs.delete(versions.key_of(name))

    def names(self) -> list[str]:
        return [version.name for version in self.page(None, sys.maxsize, lambda _: True).items]

    def page(self, cursor: str | None, limit: int, wanted: Callable[[str], bool]) -> records.Page[Version]:
        """The latest version of each."""

        def latest(file_name: str, _: Blob) -> Version | None:
            name = versions.model_name(file_name)
            record = versions.find(self._blobs, name) if wanted(name) else None
            return record.versions[-1] if record and record.versions else None

        page = records.read_page(self._blobs, FOLDER, latest, cursor and versions.file_name(cursor), limit)
        page.next_cursor = page.next_cursor and versions.model_name(page.next_cursor)
        page.damaged = page.damaged and [versions.model_name(name) for name in page.damaged]
        return page

    def _append(self, draft: Version) -> ModelRecord:
        def extended(record: ModelRecord) -> bytes:
            if all(each.token != draft.token for each in record.versions):
                if len(record.versions) >= MOST_VERSIONS:
                    raise Error("too_large", f"A model may have {MOST_VERSIONS} versions at a time. Delete old ones.")
                record.published += 1
                record.versions.append(draft.model_copy(update={"version": record.published}))
            return records.encode(record)

        key, first = versions.key_of(draft.name), extended(ModelRecord(versions=[], published=0))
        while not self._blobs.put_if_absent(key, first):
            if text := self._blobs.update(key, lambda old: extended(versions.decode(draft.name, old))):
                return versions.decode(draft.name, text)
        return versions.decode(draft.name, first)


def _parse(label: str) -> tuple[str, int | None]:
    if not (parts := NAME_AND_VERSION.fullmatch(label)):
        raise _missing(label)
    return parts[1], int(parts[2]) if parts[2] else None


def _missing(label: str) -> Error:
    return Error("not_found", f"{label!r:.80} is neither a model's name nor a pipeline's id. /v1/models lists names.")
