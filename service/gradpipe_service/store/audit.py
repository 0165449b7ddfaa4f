"""Reads the whole of a space, to find what is damaged and what doesn't belong there."""

import re
from collections.abc import Callable, Iterator

from gradpipe.errors import Error
from gradpipe_service.store import checksums, code, holds, jobs, pins, pipelines, tensors, versions
from gradpipe_service.store.arrays import damaged_tensor, ref_of
from gradpipe_service.store.blobs import CONTENT_HASH, FORMAT_KEY, DamagedError
from gradpipe_service.store.quota import SPACES
from gradpipe_service.store.space import Space

READ_BYTES = 2**26
HASH, MODEL = CONTENT_HASH.pattern, "[a-z0-9!][a-z0-9!_.-]*"
# Read with the record that they belong to, or free of any content that could be wrong.
OTHER_FILES = re.compile(
    "|".join(
        [
            FORMAT_KEY,
            f"{SPACES}/[^/]+/.+",
            f"({tensors.DATA}|{code.FOLDER})/{HASH}",
            f"{pins.FOLDER}/{HASH}-{MODEL}",
            f"{jobs.ACTIVE}/{jobs.JOB_NAME.pattern}",
            rf"{jobs.DATA}/{jobs.JOB_NAME.pattern}/\w.*",
            rf"{checksums.FOLDER}/({tensors.DATA}|{jobs.DATA})\..+",
        ]
    )
)


def audit(space: Space) -> Iterator[str]:
    """A sentence for each fault. It changes nothing, so the service may be running."""
    for blob in space.blobs.list(""):
        folder, _, name = blob.key.partition("/")
        if folder in RECORDS and re.fullmatch(RECORDS[folder][0], name):
            try:
                RECORDS[folder][1](space, name)
            except DamagedError as error:
                yield error.detail
            except Error as error:
                if error.code != "not_found":  # It has expired, or was deleted just now.
                    raise
        elif not any(pattern.fullmatch(blob.key) for pattern in (OTHER_FILES, holds.KEY, tensors.REVIEW)):
            yield f"The file {blob.key!r} is not gradpipe's. It is ignored, and may be removed."


def _pipeline(space: Space, id: str) -> None:
    space.pipelines.get(id)


def _tensor(space: Space, ref: str) -> None:
    """In pieces, since it may be larger than memory."""
    stored = space.tensors.locate(ref)
    end = stored.offset + stored.nbytes
    pieces = (
        checksums.read(space.blobs, stored.key, start, min(READ_BYTES, end - start))[max(0, stored.offset - start) :]
        for start in range(0, end, READ_BYTES)
    )
    try:
        is_whole = ref_of(stored.element, stored.shape, pieces) == ref
    except DamagedError:
        is_whole = False
    if not is_whole:
        space.tensors.describe(ref)
        raise damaged_tensor(ref)


def _job(space: Space, id: str) -> None:
    record, _ = space.jobs.with_snapshot(id)
    for blob in space.blobs.list(f"{jobs.DATA}/{record.name}"):
        space.jobs.read(record, blob.key.rpartition("/")[2])


def _model(space: Space, file_name: str) -> None:
    for version in space.models.versions(versions.model_name(file_name)):
        needed = [f"{tensors.RECORDS}/{tensor.ref}" for tensor in version.inputs.values()]
        for key in f"{pipelines.FOLDER}/{version.pipeline}", *needed:
            if space.blobs.size(key) is None:
                raise DamagedError(f"The model {version.label}", f"It has lost {key}: send that again.")


RECORDS: dict[str, tuple[str, Callable[[Space, str], None]]] = {
    pipelines.FOLDER: (HASH, _pipeline),
    tensors.RECORDS: (HASH, _tensor),
    jobs.RECORDS: (jobs.JOB_ID.pattern, _job),
    versions.FOLDER: (MODEL, _model),
}
