"""A limit on the bytes that any blobs hold."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradpipe.errors import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store.blobs import Blob, Blobs


class Quota:
    """Counts this process's writes as they happen, and everyone else's at each `measure`."""

    def __init__(self, blobs: Blobs, settings: Settings) -> None:
        self.used = 0
        self._blobs = blobs
        self._settings = settings
        self._lock = threading.Lock()

    def measure(self) -> None:
        self.used = sum(blob.size for blob in self._blobs.list(""))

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
            self._charge(-len(data))
        return made

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        """Never refused, so that a job can end in a full store. `measure` counts the few bytes."""
        return self._blobs.update(key, change)

    def delete(self, key: str) -> None:
        size = self.size(key) or 0
        self._blobs.delete(key)
        self._charge(-size)

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        return self._blobs.list(folder, after)

    def _charge(self, size: int) -> None:
        with self._lock:
            if size > 0 and self.used + size > self._settings.max_store_bytes:
                raise Error(
                    "storage_full",
                    f"The store holds {self.used} bytes and has no room for {size} more "
                    f"({self._settings.cite('max_store_bytes')}). Delete tensors or pipelines.",
                )
            self.used += size

    @contextmanager
    def _reserve(self, size: int) -> Iterator[None]:
        self._charge(size)
        try:
            yield
        except BaseException:
            with self._lock:
                self.used -= size
            raise
