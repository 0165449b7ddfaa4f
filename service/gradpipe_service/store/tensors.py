"""Tensors by content hash.

tensors/REF          dtype, shape and expiry, in JSON; the tensor exists once this does
tensor-data/REF      a safetensors file
reviews/TIME-REF     empty; from that time on, a sweep removes the tensor if it expired or is half-written
"""

import hashlib
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from gradpipe import wire
from gradpipe.errors import Error
from gradpipe_service.payloads import Payload, join
from gradpipe_service.store.arrays import StoredArray
from gradpipe_service.store.blobs import CONTENT_HASH, Blobs, read_page
from gradpipe_service.store.holds import Holds

RECORDS, DATA, REVIEWS = "tensors", "tensor-data", "reviews"
LONGEST_WRITE_SECONDS = 3600


class TensorRecord(BaseModel):
    ref: str
    dtype: str
    shape: list[int]
    expires_at: float | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def end(self) -> float:
        return math.inf if self.expires_at is None else self.expires_at


@dataclass(frozen=True)
class PackedTensor:
    """A tensor that a worker has hashed and encoded, for the HTTP process to save."""

    record: TensorRecord
    file: Payload
    ttl_seconds: float | None


def pack(
    array: np.ndarray, ttl_seconds: float | None = None, join: Callable[[list[memoryview]], Payload] = join
) -> PackedTensor:
    header, data = wire.encode({"tensor": array})
    digest = hashlib.sha256(f"{array.dtype.name}{list(array.shape)}".encode())
    digest.update(data)
    record = TensorRecord(ref=digest.hexdigest(), dtype=array.dtype.name, shape=list(array.shape))
    return PackedTensor(record, join([header, data]), ttl_seconds)


class TensorStore:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self.holds = Holds(blobs)
        self._locks = [threading.Lock() for _ in range(64)]

    def save(self, tensor: PackedTensor) -> TensorRecord:
        """Saving a tensor again can only lengthen its life."""
        try:
            return self._save(tensor)
        except Error as error:
            if error.code != "storage_full" or not self.sweep():
                raise
        return self._save(tensor)

    def describe(self, ref: str) -> TensorRecord:
        if (record := self._live_record(ref)) is None:
            raise _missing(ref)
        return record

    def load(self, ref: str) -> np.ndarray:
        """The tensor, read-only."""
        if (file := self._blobs.get(f"{DATA}/{self.describe(ref).ref}")) is None:
            raise _missing(ref)
        try:
            return wire.decode(file).tensors["tensor"]
        except Error:
            raise Error("not_found", f"The stored tensor {ref} is damaged. Upload it again.") from None

    def locate(self, ref: str) -> StoredArray:
        """Where its elements are. They stay there only while it is held, or isn't deleted."""
        record, key = self.describe(ref), f"{DATA}/{ref}"
        if (size := self._blobs.size(key) or 0) <= record.nbytes:
            raise _missing(ref)
        return StoredArray(key, size - record.nbytes, record.dtype, tuple(record.shape))

    def delete(self, ref: str) -> None:
        with self._lock(ref):
            self.describe(ref)
            with suppress(Error):  # Deleting must work on a disk too full even for an empty file.
                self._review(ref, time.time())
            self._blobs.delete(f"{RECORDS}/{ref}")
            self._collect(ref)

    def page(self, cursor: str | None, limit: int) -> tuple[list[TensorRecord], str | None]:
        return read_page(self._blobs, RECORDS, self._live_record, cursor, limit)

    def sweep(self) -> int:
        """Acts on the reviews that are due, and counts the tensors that it finds gone or removes."""
        removed = 0
        self.holds.sweep()
        for blob in self._blobs.list(REVIEWS):
            due, _, ref = blob.key.removeprefix(f"{REVIEWS}/").partition("-")
            if int(due) > time.time() * 1000:
                break
            with self._lock(ref):
                removed += self._live_record(ref) is None and self._collect(ref)
                self._blobs.delete(blob.key)
        return removed

    def _save(self, tensor: PackedTensor) -> TensorRecord:
        ref = tensor.record.ref
        with self._lock(ref):
            try:
                with self.holds.during(ref, LONGEST_WRITE_SECONDS):
                    self.holds.outwait_removal(ref)
                    return self._write(tensor)
            except Error:
                with suppress(Error):  # Data without a record would take up room that no user can free.
                    self._collect(ref)
                raise

    def _write(self, tensor: PackedTensor) -> TensorRecord:
        ref, ttl = tensor.record.ref, tensor.ttl_seconds
        record = tensor.record.model_copy(update={"expires_at": None if ttl is None else time.time() + ttl})
        kept = self._live_record(ref)
        if kept and kept.end >= record.end:
            record = kept
        else:
            self._review(ref, record.expires_at or time.time() + LONGEST_WRITE_SECONDS)
        if self._blobs.size(f"{DATA}/{ref}") != len(tensor.file):
            self._blobs.put(f"{DATA}/{ref}", memoryview(tensor.file))
        if record is not kept:
            self._publish(record)
        return record

    def _publish(self, record: TensorRecord) -> None:
        """Of two replicas that save one tensor at once, the one that gives it the longer life wins."""
        key, text = f"{RECORDS}/{record.ref}", record.model_dump_json(exclude_none=True).encode()
        if not self._blobs.put_if_absent(key, text):
            self._blobs.update(key, lambda old: text if TensorRecord.model_validate_json(old).end < record.end else old)

    def _review(self, ref: str, when: float) -> None:
        self._blobs.put(f"{REVIEWS}/{math.ceil(when * 1000):015}-{ref}", b"")

    def _collect(self, ref: str) -> bool:
        """Removes what is left of a tensor that is deleted, expired or half-written, or has that done later."""
        with self.holds.removal(ref) as is_free:
            if not is_free:
                self._review(ref, time.time() + 1)
                return False
            if self._live_record(ref):
                return False
            self._blobs.delete(f"{RECORDS}/{ref}")
            self._blobs.delete(f"{DATA}/{ref}")
            return True

    def _live_record(self, ref: str) -> TensorRecord | None:
        text = self._blobs.get(f"{RECORDS}/{ref}") if CONTENT_HASH.fullmatch(ref) else None
        record = None if text is None else TensorRecord.model_validate_json(bytes(text))
        return record if record and record.end > time.time() else None

    def _lock(self, ref: str) -> threading.Lock:
        return self._locks[hash(ref) % len(self._locks)]


def _missing(ref: str) -> Error:
    return Error("not_found", f"No tensor has the ref {ref!r:.80}. It may have expired; upload it again.")
