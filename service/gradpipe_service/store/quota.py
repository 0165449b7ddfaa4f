"""A limit on the bytes that one space holds."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradpipe.errors import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store.blobs import Blob, Blobs

SPACES = "spaces"


class Quota:
    """Counts this process's writes as they happen, and everyone else's at each `measure`."""

    def __init__(self, blobs: Blobs, settings: Settings) -> None:
        self._blobs = blobs
        self._settings = settings
        self._used: int | None = None
        self._lock = threading.Lock()

    @property
    def used(self) -> int:
        """As far as it is known without asking the store."""
        return self._used or 0

    def measure(self) -> None:
        self._used = sum(blob.size for blob in self.list("") if not blob.key.startswith(f"{SPACES}/"))

    def require_room(self, size: int) -> None:
        if self._used is None:
            self.measure()
        if size > 0 and self.used + size > self._settings.max_store_bytes:
            raise Error(
                "storage_full",
                f"The store holds {self.used} bytes and has no room for {size} more "
                f"({self._settings.cite('max_store_bytes')}). Delete tensors or pipelines.",
            )

    def get(self, key: str) -> memoryview | None:
        return self._blobs.get(key)

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        return self._blobs.read(key, offset, size)

    def size(self, key: str) -> int | None:
        return self._blobs.size(key)

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._reserve(len(data) - (self.size(key) or 0)):
            self._blobs.put(key, data)

    def put_if_absent(self, key: str, data: bytes | memoryview) -> bool:
        if self.size(key) is not None:
            return False
        with self._reserve(len(data)):
            made = self._blobs.put_if_absent(key, data)
        if not made:
            self._count(-len(data))
        return made

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        """Never refused, so that a job can end in a full store."""
        old_size = 0

        def noting_the_size(old: bytes) -> bytes:
            nonlocal old_size
            old_size = len(old)
            return change(old)

        if (new := self._blobs.update(key, noting_the_size)) is not None:
            self._count(len(new) - old_size)
        return new

    def delete(self, key: str) -> None:
        size = self.size(key) or 0
        self._blobs.delete(key)
        self._count(-size)

    def prune(self, folder: str) -> None:
        self._blobs.prune(folder)

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        return self._blobs.list(folder, after)

    def _count(self, size: int) -> None:
        with self._lock:
            if self._used is not None:
                self._used += size

    @contextmanager
    def _reserve(self, size: int) -> Iterator[None]:
        with self._lock:
            self.require_room(size)
            self._used = self.used + size
        try:
            yield
        except BaseException:
            self._count(-size)
            raise
