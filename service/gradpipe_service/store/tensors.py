"""Tensors by content hash.

tensors/REF          dtype, shape and expiry, in JSON; the tensor exists once this does
tensor-data/REF      a safetensors file
reviews/TIME-REF     empty; from that time on, a sweep removes the tensor if it expired or is half-written
"""

import math
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from gradpipe import wire
from gradpipe.errors import Error
from gradpipe_service.payloads import Payload, join
from gradpipe_service.store import checksums, records
from gradpipe_service.store.arrays import StoredArray, damaged_tensor, ref_of
from gradpipe_service.store.blobs import CONTENT_HASH, Blob, Blobs, DamagedError
from gradpipe_service.store.holds import LEASE_SECONDS, Holds
from gradpipe_service.store.pins import Pins
from gradpipe_service.store.versions import TensorType

RECORDS, DATA, REVIEWS = "tensors", "tensor-data", "reviews"
REVIEW = re.compile(rf"{REVIEWS}/(?P<due>\d{{15}})-(?P<ref>{CONTENT_HASH.pattern})")


class TensorRecord(TensorType):
    created_at: float | None = None
    expires_at: float | None = None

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
    dtype, shape = array.dtype.name, list(array.shape)
    record = TensorRecord(ref=ref_of(dtype, shape, [data]), dtype=dtype, shape=shape)
    return PackedTensor(record, join([header, data]), ttl_seconds)


class TensorStore:
    def __init__(self, blobs: Blobs, holds: Holds, pins: Pins) -> None:
        self._blobs = blobs
        self._holds = holds
        self._pins = pins
        self._locks = [threading.Lock() for _ in range(64)]

    def save(self, tensor: PackedTensor) -> TensorRecord:
        """Saving a tensor again can only lengthen its life, and mend it."""
        try:
            return self._save(tensor)
        except Error as error:
            if error.code != "storage_full" or not self.sweep():
                raise
        return self._save(tensor)

    def describe(self, ref: str) -> TensorRecord:
        if (record := self._live_record(ref)) is None:
            raise Error("not_found", f"No tensor has the ref {ref!r:.80}. It may have expired; upload it again.")
        return record

    def load(self, ref: str) -> np.ndarray:
        """The tensor, read-only."""
        return self.read(self.describe(ref))

    def read(self, tensor: TensorType) -> np.ndarray:
        file = self._blobs.get(f"{DATA}/{tensor.ref}") or memoryview(b"")
        elements = file[max(0, len(file) - tensor.nbytes) :]
        if ref_of(tensor.dtype, tensor.shape, [elements]) != tensor.ref:
            self.describe(tensor.ref)  # It may have been deleted just now.
            raise damaged_tensor(tensor.ref)
        return np.frombuffer(elements, tensor.dtype).reshape(tensor.shape)

    def locate(self, ref: str) -> StoredArray:
        """Where its elements are. They stay there only while it is held, or isn't deleted."""
        record, key = self.describe(ref), f"{DATA}/{ref}"
        if (size := self._blobs.size(key) or 0) <= record.nbytes:
            raise damaged_tensor(ref)
        return StoredArray(key, size - record.nbytes, record.dtype, tuple(record.shape), ref)

    def delete(self, ref: str) -> None:
        with suppress(DamagedError):
            self.describe(ref)
        with self._lock(ref), self._holds.removal(ref):
            self._pins.require_unused(ref, "tensor")
            with suppress(Error):  # Deleting must work on a disk too full even for an empty file.
                self._review(ref, time.time())
            self._blobs.delete(f"{RECORDS}/{ref}")
            self._remove_remains(ref)

    @contextmanager
    def releasing(self, refs: Collection[str]) -> Iterator[None]:
        """For a block in which a model lets go of them: those that only it kept from expiring are then removed."""
        with suppress(Error):
            for ref in refs:
                self._review(ref, time.time() + LEASE_SECONDS)
        yield
        with suppress(Error):  # The reviews would do it later.
            for ref in refs:
                with self._lock(ref):
                    self._collect(ref)

    def page(self, cursor: str | None, limit: int) -> records.Page[TensorRecord]:
        def dated(ref: str, blob: Blob) -> TensorRecord | None:
            if record := self._live_record(ref):
                record.created_at = record.created_at or blob.modified_at
            return record

        return records.read_page(self._blobs, RECORDS, dated, cursor, limit)

    def sweep(self) -> int:
        """Acts on the reviews that are due, and counts the tensors that it finds gone or removes."""
        removed = 0
        self._holds.sweep()
        for review in filter(None, (REVIEW.fullmatch(blob.key) for blob in self._blobs.list(REVIEWS))):
            if int(review["due"]) > time.time() * 1000:
                break
            with self._lock(review["ref"]):
                removed += self._collect(review["ref"])
                self._blobs.delete(review[0])
        return removed

    def _save(self, tensor: PackedTensor) -> TensorRecord:
        ref = tensor.record.ref
        with self._lock(ref):
            try:
                with self._holds.during([ref]):
                    self._holds.outwait_removal(ref)
                    return self._write(tensor)
            except Error:
                with suppress(Error):  # Data without a record would take up room that no user can free.
                    self._collect(ref)
                raise

    def _write(self, tensor: PackedTensor) -> TensorRecord:
        ref, now, file = tensor.record.ref, time.time(), memoryview(tensor.file)
        expires_at = None if tensor.ttl_seconds is None else now + tensor.ttl_seconds
        if not checksums.holds(self._blobs, f"{DATA}/{ref}", file):
            self._review(ref, now + LEASE_SECONDS)
            checksums.put(self._blobs, f"{DATA}/{ref}", file)
        if expires_at:
            self._review(ref, expires_at)
        return self._publish(tensor.record.model_copy(update={"created_at": now, "expires_at": expires_at}))

    def _publish(self, record: TensorRecord) -> TensorRecord:
        """Of two that save one tensor, the one that gives it the longer life wins."""

        def longer_lived(text: bytes) -> bytes:
            old = records.decode(TensorRecord, text)
            if not old or (old.ref, old.dtype, old.shape) != (record.ref, record.dtype, record.shape):
                return records.encode(record)
            if old.end >= record.end:
                return text
            is_the_same_life = old.end > time.time()
            return records.encode(
                old.model_copy(update={"expires_at": record.expires_at}) if is_the_same_life else record
            )

        key = f"{RECORDS}/{record.ref}"
        if self._blobs.put_if_absent(key, records.encode(record)):
            return record
        return records.decode(TensorRecord, self._blobs.update(key, longer_lived) or b"") or record

    def _review(self, ref: str, when: float) -> None:
        self._blobs.put(f"{REVIEWS}/{math.ceil(when * 1000):015}-{ref}", b"")

    def _collect(self, ref: str) -> bool:
        if self._exists(ref):
            return False
        with self._holds.removal(ref):
            return self._remove_remains(ref)

    def _remove_remains(self, ref: str) -> bool:
        """Removes what is left of a tensor that is deleted, expired or half-written, or has that done later."""
        if self._holds.is_held(ref):
            self._review(ref, time.time() + 1)
            return False
        if self._exists(ref):
            return False
        self._blobs.delete(f"{RECORDS}/{ref}")
        checksums.delete(self._blobs, f"{DATA}/{ref}")
        self._pins.forget(ref)
        return True

    def _exists(self, ref: str) -> bool:
        """A damaged one does, until someone decides what becomes of it."""
        try:
            return self._live_record(ref) is not None
        except DamagedError:
            return True

    def _live_record(self, ref: str) -> TensorRecord | None:
        if not CONTENT_HASH.fullmatch(ref) or (text := self._blobs.get(f"{RECORDS}/{ref}")) is None:
            return None
        record = records.decode(TensorRecord, text)
        if not record or record.ref != ref:
            raise damaged_tensor(ref)
        if record.end > time.time():
            return record
        return record.model_copy(update={"expires_at": None}) if self._pins.user(ref) else None

    def _lock(self, ref: str) -> threading.Lock:
        return self._locks[hash(ref) % len(self._locks)]
