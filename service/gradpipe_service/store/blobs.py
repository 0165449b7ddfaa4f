"""What the store needs of a folder or a bucket."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")
CONTENT_HASH = re.compile("[0-9a-f]{64}")


class Blob(NamedTuple):
    key: str
    size: int


class Blobs(Protocol):
    """Byte strings under keys like `pipelines/ID`. Methods block, and any thread may call them.

    A write is atomic, and durable once it returns. A failure is an Error: `storage_full` or `overloaded`.
    """

    def get(self, key: str) -> memoryview | None: ...

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        """Part of a blob, of at least one byte."""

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

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        """The blobs under `folder` (`""` for all) with keys after `after`, in order, fetched as needed."""


def read_page(
    blobs: Blobs, folder: str, read: Callable[[str], T | None], cursor: str | None, limit: int
) -> tuple[list[T], str | None]:
    """Up to `limit` items of a folder, by name, and the next page's cursor if there are more."""
    items: list[T] = []
    for blob in blobs.list(folder, after=f"{folder}/{cursor}" if cursor else ""):
        name = blob.key.removeprefix(f"{folder}/")
        if (item := read(name)) is None:
            continue
        if len(items) == limit:
            return items, cursor
        items.append(item)
        cursor = name
    return items, None
