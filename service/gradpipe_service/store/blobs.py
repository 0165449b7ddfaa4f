"""What the store needs of a folder or a bucket."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from gradpipe.errors import Error

CONTENT_HASH = re.compile("[0-9a-f]{64}")
FORMAT_KEY = "format.json"


class Blob(NamedTuple):
    key: str
    size: int
    modified_at: float


class Blobs(Protocol):
    """Byte strings under keys like `pipelines/ID`. Methods block, and any thread may call them.

    A write is atomic, and durable once it returns. A failure is an Error: `storage_full` or `overloaded`.
    """

    def get(self, key: str) -> memoryview | None: ...

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        """Part of a blob, of at least one byte. It ends early where the blob does."""

    def size(self, key: str) -> int | None: ...

    def put(self, key: str, data: bytes | memoryview) -> None: ...

    def put_if_absent(self, key: str, data: bytes | memoryview) -> bool:
        """Whether this call made the blob. Of several that race, in any processes, exactly one does."""

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        """Replaces a small blob with `change` of it, as if no other process wrote or deleted it meanwhile.

        Returns what it then holds, or None if it isn't there. `change` may be called more than once.
        """

    def delete(self, key: str) -> None:
        """Deleting what isn't there is not an error."""

    def prune(self, folder: str) -> None:
        """Removes a folder if it is empty. Nobody may be about to write in it."""

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        """The blobs under `folder` (`""` for all) with keys after `after`, in order, fetched as needed."""


class Volume(Blobs, Protocol):
    """The whole folder or bucket, of which each space has a part."""

    def folders(self, folder: str) -> Iterator[str]:
        """The names of those directly in it."""

    def require_writable(self) -> None:
        """Tries a write that changes nothing."""

    def remove_abandoned_writes(self) -> None:
        """Frees the room of writes whose process was killed."""


class Subfolder:
    """The blobs under one folder, with keys that leave it out."""

    def __init__(self, blobs: Blobs, folder: str) -> None:
        self._blobs = blobs
        self._prefix = f"{folder}/"

    def get(self, key: str) -> memoryview | None:
        return self._blobs.get(self._prefix + key)

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        return self._blobs.read(self._prefix + key, offset, size)

    def size(self, key: str) -> int | None:
        return self._blobs.size(self._prefix + key)

    def put(self, key: str, data: bytes | memoryview) -> None:
        self._blobs.put(self._prefix + key, data)

    def put_if_absent(self, key: str, data: bytes | memoryview) -> bool:
        return self._blobs.put_if_absent(self._prefix + key, data)

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        return self._blobs.update(self._prefix + key, change)

    def delete(self, key: str) -> None:
        self._blobs.delete(self._prefix + key)

    def prune(self, folder: str) -> None:
        self._blobs.prune(self._prefix + folder)

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        for blob in self._blobs.list((self._prefix + folder).rstrip("/"), after and self._prefix + after):
            yield blob._replace(key=blob.key.removeprefix(self._prefix))


class DamagedError(Error):
    """A `not_found`, since the remedy is the same: to send the thing again."""

    def __init__(self, what: str, remedy: str) -> None:
        super().__init__("not_found", f"{what} is damaged in the store. {remedy}")


def keys_from(blobs: Blobs, prefix: str) -> Iterator[str]:
    """The keys that go on from `prefix`, which is a folder and the beginning of a name."""
    for blob in blobs.list(prefix.partition("/")[0], after=prefix):
        if not blob.key.startswith(prefix):
            return
        yield blob.key
