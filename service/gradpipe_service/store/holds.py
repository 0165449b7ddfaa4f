"""Marks that keep a thing in the store while a job or a run reads it, or a replica saves or publishes it.

holds/HASH-UNTIL-HOLDER     empty; UNTIL is in milliseconds, for a holder that may die without a word

A removal leaves a mark too. Each side writes its own before it looks for the other's, so at least one sees the other.
"""

import re
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from gradpipe.errors import Error
from gradpipe_service.store.blobs import CONTENT_HASH, Blobs, keys_from

FOLDER = "holds"
KEY = re.compile(rf"{FOLDER}/(?P<hash>{CONTENT_HASH.pattern})-(?P<until>\d{{15}})-(?P<holder>.+)")
FOR_EVER = 10**15 - 1
LEASE_SECONDS, RENEWALS_PER_LEASE = 60, 4
REMOVAL = "removal"
PAUSES = 0.01, 0.1, 1


class Holds:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def take(self, hash: str, holder: str) -> None:
        self._blobs.put(_key(hash, FOR_EVER, holder), b"")

    def release(self, hash: str, holder: str) -> None:
        self._blobs.delete(_key(hash, FOR_EVER, holder))

    def taken_by(self, holder: str) -> list[str]:
        marks = (KEY.fullmatch(blob.key) for blob in self._blobs.list(FOLDER))
        return [mark["hash"] for mark in marks if mark and mark["holder"] == holder]

    @contextmanager
    def during(self, hashes: Collection[str], purpose: str = "use") -> Iterator[None]:
        """A thread renews the marks, so they last as long as the block, and a minute if its process is killed."""
        holder, marks, ended = f"{purpose}-{uuid.uuid4().hex}", list[str](), threading.Event()

        def mark() -> None:
            for hash in hashes:
                marks.append(key := _key(hash, int((time.time() + LEASE_SECONDS) * 1000), holder))
                try:
                    self._blobs.put(key, b"")
                except Error as error:
                    if error.code != "storage_full":  # Runs and deletions must work on a full disk.
                        raise

        def keep_marking() -> None:
            while not ended.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
                with suppress(Error):
                    mark()

        mark()
        threading.Thread(target=keep_marking, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with suppress(Error):  # They lapse by themselves.
                for key in marks:
                    self._blobs.delete(key)

    def removal(self, hash: str) -> AbstractContextManager[None]:
        """Within the block, a thing that isn't held may be removed."""
        return self.during([hash], REMOVAL)

    def is_held(self, hash: str, purpose: str = "") -> bool:
        return any(holder.startswith(purpose) and not holder.startswith(REMOVAL) for holder in self._holders(hash))

    def outwait_removal(self, hash: str) -> None:
        """For a holder: once this returns, what it finds or puts in the store stays there."""
        for pause in PAUSES:
            if not any(holder.startswith(REMOVAL) for holder in self._holders(hash)):
                return
            time.sleep(pause)
        raise Error("overloaded", f"Another replica is removing an earlier copy of {hash}. Try again soon.")

    def sweep(self) -> None:
        for blob in self._blobs.list(FOLDER):
            if (mark := KEY.fullmatch(blob.key)) and _has_lapsed(mark):
                self._blobs.delete(blob.key)

    def _holders(self, hash: str) -> list[str]:
        marks = map(KEY.fullmatch, keys_from(self._blobs, f"{FOLDER}/{hash}"))
        return [mark["holder"] for mark in marks if mark and not _has_lapsed(mark)]


def _key(hash: str, until: int, holder: str) -> str:
    return f"{FOLDER}/{hash}-{until:015}-{holder}"


def _has_lapsed(mark: re.Match[str]) -> bool:
    return int(mark["until"]) < time.time() * 1000
