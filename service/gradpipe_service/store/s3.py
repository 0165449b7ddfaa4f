"""Blobs as objects in an S3 bucket. The endpoint, the region and the keys come from the usual `AWS_*` variables."""

import math
import mmap
import random
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import RawIOBase
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from gradpipe.errors import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store.blobs import FORMAT_KEY, Blob

CONNECTIONS = 64
CHUNK_BYTES = 2**20
PART_BYTES, MOST_PARTS, PARTS_AT_ONCE = 64 * 2**20, 10_000, 4
# After a failure, calls are refused at once for this long. Else they would queue up for threads to time out in.
REST_SECONDS = 1
MOST_RACES = 20
ABANDONED_UPLOAD_SECONDS = 300
NO_VERSION = f'"{"0" * 32}"'
WRITE_TAG = "gradpipe-write"

ABSENT = {"NoSuchKey", "404"}
NO_UPLOAD, PAST_THE_END, REFUSED = {"NoSuchUpload"}, {"InvalidRange"}, {"AccessDenied", "NotImplemented"}
OVERTAKEN, IN_CONFLICT = {"PreconditionFailed"}, {"ConditionalRequestConflict"}
FULL = {"QuotaExceeded", "XMinioStorageFull", "InsufficientCapacity"}


class Bucket:
    """The server must honour `If-None-Match` and `If-Match` on writes: see `require_conditional_writes`."""

    def __init__(self, settings: Settings) -> None:
        self._name, _, folder = settings.store.removeprefix("s3://").partition("/")
        self._prefix = f"{folder.strip('/')}/".lstrip("/")
        self._failure, self._failed_at = "", -math.inf
        config = Config(
            connect_timeout=settings.max_store_seconds,
            read_timeout=settings.max_store_seconds,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=CONNECTIONS,
            # Many servers other than Amazon's refuse the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._s3 = botocore.session.get_session().create_client("s3", config=config)
        except (BotoCoreError, ValueError) as error:
            raise Error("overloaded", f"The AWS_* settings for GRADPIPE_STORE are not valid: {error}") from None

    def get(self, key: str) -> memoryview | None:
        return self._download(key)[0]

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        return self._download(key, Range=f"bytes={offset}-{offset + size - 1}")[0]

    def size(self, key: str) -> int | None:
        with self._translated(expected=ABSENT):
            return int(self._s3.head_object(**self._at(key))["ContentLength"])
        return None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._translated():
            self._upload(key, data)

    def put_if_absent(self, key: str, data: bytes | memoryview) -> bool:
        for _ in _races():
            with self._translated(expected=OVERTAKEN | IN_CONFLICT):
                self._upload(key, data, IfNoneMatch="*")
                return True
            if self.size(key) is not None:
                break
        return False

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        for _ in _races():
            old, version = self._download(key)
            if old is None or (new := change(bytes(old))) == old:
                break
            with self._translated(expected=OVERTAKEN | IN_CONFLICT | ABSENT):
                self._upload(key, new, IfMatch=version)
                return new
        return None if old is None else bytes(old)

    def delete(self, key: str) -> None:
        with self._translated(expected=ABSENT):
            self._s3.delete_object(**self._at(key))

    def prune(self, folder: str) -> None:
        """A bucket has no folders."""

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        start = {"StartAfter": self._prefix + after} if after else {}
        for entry in self._entries(folder, "Contents", **start):
            if not entry["Key"].endswith("/"):  # Consoles, and some servers, make objects for folders.
                yield Blob(entry["Key"].removeprefix(self._prefix), entry["Size"], entry["LastModified"].timestamp())

    def folders(self, folder: str) -> Iterator[str]:
        return (entry["Prefix"].split("/")[-2] for entry in self._entries(folder, "CommonPrefixes", Delimiter="/"))

    def require_writable(self) -> None:
        """A server looks at the right to write before it looks at the condition."""
        with self._translated(expected=OVERTAKEN | IN_CONFLICT):
            self._upload(FORMAT_KEY, self.get(FORMAT_KEY) or b"", IfMatch=NO_VERSION)

    def remove_abandoned_writes(self) -> None:
        """Uploads in parts that have had no new part for minutes. Without the right to, it leaves them."""
        with self._translated(expected=NO_UPLOAD | REFUSED):
            for upload in self._s3.list_multipart_uploads(Bucket=self._name, Prefix=self._prefix).get("Uploads", ()):
                name = {"Bucket": self._name, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                parts = self._s3.get_paginator("list_parts").paginate(**name).search("Parts[]")
                times = [upload.get("Initiated"), *(part["LastModified"] for part in parts if part)]
                if any(times) and max(filter(None, times)).timestamp() < time.time() - ABANDONED_UPLOAD_SECONDS:
                    self._s3.abort_multipart_upload(**name)

    def require_conditional_writes(self) -> None:
        """Some servers ignore the conditions, and there two replicas could both hold a lease."""
        data = self.get(FORMAT_KEY) or b""
        for condition in {"IfNoneMatch": "*"}, {"IfMatch": NO_VERSION}:
            with self._translated(expected=OVERTAKEN | IN_CONFLICT):
                self._upload(FORMAT_KEY, data, **condition)
                detail = "The S3 server ignores conditional writes (If-Match, If-None-Match), which jobs depend on."
                raise Error("overloaded", f"{detail} Upgrade it, or use another.")

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    def _entries(self, folder: str, kind: str, **options: str) -> Iterator[dict[str, Any]]:
        prefix = self._prefix + f"{folder}/".lstrip("/")
        with self._translated():
            for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix, **options):
                yield from page.get(kind, ())

    def _download(self, key: str, **options: str) -> tuple[memoryview | None, str]:
        """The data, read-only, and its version."""
        with self._translated(expected=ABSENT):
            try:
                reply = self._s3.get_object(**self._at(key), **options)
            except ClientError as error:
                if _code(error) in PAST_THE_END:
                    return memoryview(b""), ""
                raise
            if reply["ContentLength"] <= CHUNK_BYTES:
                return memoryview(reply["Body"].read()), reply["ETag"]
            pages = mmap.mmap(-1, reply["ContentLength"])  # Aligned, and given back to the system once dropped.
            for chunk in reply["Body"].iter_chunks(CHUNK_BYTES):
                pages.write(chunk)
            return memoryview(pages).toreadonly(), reply["ETag"]
        return None, ""

    def _upload(self, key: str, data: bytes | memoryview, **condition: str) -> None:
        """When a reply is lost, the second try is refused because of the first. A tag tells that from a rival."""
        tag = {WRITE_TAG: uuid.uuid4().hex}
        try:
            if len(data) <= PART_BYTES:
                self._s3.put_object(**self._at(key), Body=Reader(data), Metadata=tag, **condition)
            else:
                self._upload_in_parts(key, data, tag, condition)
        except ClientError as error:
            was_retried = error.response["ResponseMetadata"].get("RetryAttempts")
            if not (was_retried and _code(error) in OVERTAKEN | IN_CONFLICT | NO_UPLOAD and self._has_tag(key, tag)):
                raise

    def _has_tag(self, key: str, tag: dict[str, str]) -> bool:
        with self._translated(expected=ABSENT):
            metadata = self._s3.head_object(**self._at(key))["Metadata"]
            return {name.lower(): value for name, value in metadata.items()} == tag
        return False

    def _upload_in_parts(
        self, key: str, data: bytes | memoryview, tag: dict[str, str], condition: dict[str, str]
    ) -> None:
        begun = self._s3.create_multipart_upload(**self._at(key), Metadata=tag)
        upload = self._at(key) | {"UploadId": begun["UploadId"]}
        size = max(PART_BYTES, math.ceil(len(data) / MOST_PARTS))

        def send(number: int) -> dict[str, Any]:
            part = Reader(memoryview(data)[(number - 1) * size : number * size])
            return {"PartNumber": number, "ETag": self._s3.upload_part(**upload, PartNumber=number, Body=part)["ETag"]}

        try:
            with ThreadPoolExecutor(PARTS_AT_ONCE) as senders:
                parts = [*senders.map(send, range(1, math.ceil(len(data) / size) + 1))]
            self._s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, **condition)
        except BaseException:
            with suppress(BotoCoreError, ClientError):
                self._s3.abort_multipart_upload(**upload)
            raise

    @contextmanager
    def _translated(self, expected: set[str] | None = None) -> Iterator[None]:
        """An expected answer just ends the block."""
        if time.monotonic() - self._failed_at < REST_SECONDS:
            raise Error("overloaded", self._failure)
        try:
            yield
        except ClientError as error:
            code = _code(error)
            if code in FULL:
                raise Error("storage_full", "The store's bucket is full. Delete tensors or pipelines.") from error
            if code not in (expected or ()):
                raise Error("overloaded", f"The store (GRADPIPE_STORE) can't be used: {error}") from error
        except BotoCoreError as error:
            self._failure, self._failed_at = f"The store (GRADPIPE_STORE) can't be reached: {error}", time.monotonic()
            raise Error("overloaded", self._failure) from error


class Reader(RawIOBase):
    """A buffer as a file. `BytesIO` would copy it."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self._position = 0

    def readinto(self, buffer: Any) -> int:
        piece = self._data[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, len(self._data))[whence] + offset
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _code(error: ClientError) -> str:
    return str(error.response["Error"].get("Code"))


def _races() -> Iterator[int]:
    """The tries at a conditional write, with pauses that set rivals apart."""
    for lost in range(MOST_RACES):
        time.sleep(random.uniform(0, 0.01 * lost))
        yield lost
    raise Error("overloaded", "Too many replicas write one record of the store at once. Try again.")
