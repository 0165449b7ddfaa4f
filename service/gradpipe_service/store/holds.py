"""Marks that keep a tensor's data in the store while a job or a run reads it, though the tensor is deleted.

holds/REF-UNTIL-HOLDER     empty; UNTIL is in milliseconds, for a holder that may die without a word
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

from gradpipe.errors import Error
from gradpipe_service.store.blobs import Blobs

FOLDER = "holds"
FOR_EVER = 10**15 - 1


class Holds:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def take(self, ref: str, holder: str, until: int = FOR_EVER) -> None:
        self._blobs.put(_key(ref, until, holder), b"")

    def release(self, ref: str, holder: str, until: int = FOR_EVER) -> None:
        self._blobs.delete(_key(ref, until, holder))

    @contextmanager
    def during(self, ref: str, seconds: float) -> Iterator[None]:
        holder, until = uuid.uuid4().hex, min(int((time.time() + seconds) * 1000), FOR_EVER)
        try:
            self.take(ref, holder, until)
        except Error as error:
            if error.code != "storage_full":  # Runs and deletions must work on a full disk.
                raise
        try:
            yield
        finally:
            with suppress(Error):  # It lapses by itself.
                self.release(ref, holder, until)

    def on(self, ref: str) -> list[str]:
        """The holders."""
        prefix = f"{FOLDER}/{ref}"
        keys = takewhile(lambda key: key.startswith(prefix), (blob.key for blob in self._blobs.list(FOLDER, prefix)))
        return [key.split("-", 2)[2] for key in keys if not _has_lapsed(key)]

    def sweep(self) -> None:
        for blob in self._blobs.list(FOLDER):
            if _has_lapsed(blob.key):
                self._blobs.delete(blob.key)


def _key(ref: str, until: int, holder: str) -> str:
    return f"{FOLDER}/{ref}-{until:015}-{holder}"


def _has_lapsed(key: str) -> bool:
    return int(key.split("-")[1]) < time.time() * 1000
