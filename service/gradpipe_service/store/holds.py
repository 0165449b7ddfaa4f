"""Marks that keep a tensor's data in the store while a job or a run reads it, or a replica saves it.

holds/REF-UNTIL-HOLDER     empty; UNTIL is in milliseconds, for a holder that may die without a word

A removal leaves a mark too. Each side writes its own before it looks for the other's, so at least one sees the other.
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
REMOVAL, LONGEST_REMOVAL_SECONDS = "removal", 120
PAUSES = 0.01, 0.1, 1


class Holds:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def take(self, ref: str, holder: str, until: int = FOR_EVER) -> None:
        self._blobs.put(_key(ref, until, holder), b"")

    def release(self, ref: str, holder: str, until: int = FOR_EVER) -> None:
        self._blobs.delete(_key(ref, until, holder))

    @contextmanager
    def during(self, ref: str, seconds: float, purpose: str = "use") -> Iterator[None]:
        holder, until = f"{purpose}-{uuid.uuid4().hex}", min(int((time.time() + seconds) * 1000), FOR_EVER)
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

    @contextmanager
    def removal(self, ref: str) -> Iterator[bool]:
        """Whether the data may be removed within the block."""
        with self.during(ref, LONGEST_REMOVAL_SECONDS, REMOVAL):
            yield all(holder.startswith(REMOVAL) for holder in self._holders(ref))

    def outwait_removal(self, ref: str) -> None:
        """For a holder: once this returns, what it finds or puts in the store stays there."""
        for pause in PAUSES:
            if not any(holder.startswith(REMOVAL) for holder in self._holders(ref)):
                return
            time.sleep(pause)
        raise Error("overloaded", "Another replica is removing an earlier copy of this tensor. Try again soon.")

    def sweep(self) -> None:
        for blob in self._blobs.list(FOLDER):
            if _has_lapsed(blob.key):
                self._blobs.delete(blob.key)

    def _holders(self, ref: str) -> list[str]:
        prefix = f"{FOLDER}/{ref}"
        keys = takewhile(lambda key: key.startswith(prefix), (blob.key for blob in self._blobs.list(FOLDER, prefix)))
        return [key.split("-", 2)[2] for key in keys if not _has_lapsed(key)]


def _key(ref: str, until: int, holder: str) -> str:
    return f"{FOLDER}/{ref}-{until:015}-{holder}"


def _has_lapsed(key: str) -> bool:
    return int(key.split("-")[1]) < time.time() * 1000
