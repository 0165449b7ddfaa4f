"""Blobs as files in a local folder."""

import errno
import fcntl
import mmap
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradpipe.errors import Error
from gradpipe_service.store.blobs import Blob

DISK_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
MAP_FROM_BYTES = 2**20
DRAFTS = ".drafts"
ABANDONED_DRAFT_SECONDS = 3600


class Folder:
    """A blob is written as a draft, synced, and only then given its name. So a file never changes."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get(self, key: str) -> memoryview | None:
        with _translated(), suppress(FileNotFoundError), (self.root / key).open("rb") as file:
            if os.fstat(file.fileno()).st_size < MAP_FROM_BYTES:
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return None

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        return None if (data := self.get(key)) is None else data[offset : offset + size]

    def size(self, key: str) -> int | None:
        with _translated(), suppress(FileNotFoundError):
            return (self.root / key).stat().st_size
        return None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._draft(key, data) as draft:
            draft.replace(self.root / key)

    def put_if_absent(self, key: str, data: bytes | memoryview) -> bool:
        if self.size(key) is not None:
            return False
        with self._draft(key, data) as draft, suppress(FileExistsError):
            (self.root / key).hardlink_to(draft)
            return True
        return False

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        with _translated(), suppress(FileNotFoundError), _locked((self.root / key).parent):
            old = (self.root / key).read_bytes()
            if (new := change(old)) != old:
                self.put(key, new)
            return new
        return None

    def delete(self, key: str) -> None:
        home = (self.root / key).parent
        with _translated(), suppress(FileNotFoundError):
            with _locked(home):
                (self.root / key).unlink()
            _sync(home)
        if key.count("/") > 1:  # Such a folder belongs to one job, and goes with its last file.
            with suppress(OSError):
                home.rmdir()

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        keys: list[str] = []
        for directory, _, names in os.walk(self.root / folder):
            prefix = "".join(f"{part}/" for part in Path(directory).relative_to(self.root).parts)
            keys += [prefix + name for name in names if not prefix.startswith(DRAFTS)]
        for key in sorted(keys):
            if key > after and (size := self.size(key)) is not None:
                yield Blob(key, size)

    def remove_abandoned_drafts(self) -> None:
        """Those of a server that was killed in mid-write."""
        for draft in (self.root / DRAFTS).glob("*"):
            with _translated(), suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - ABANDONED_DRAFT_SECONDS:
                    draft.unlink()

    @contextmanager
    def _draft(self, key: str, data: bytes | memoryview) -> Iterator[Path]:
        draft, home = self.root / DRAFTS / uuid.uuid4().hex, (self.root / key).parent
        with _translated():
            _make(draft.parent)
            _make(home)
            try:
                draft.write_bytes(data)
                _sync(draft)
                yield draft
            finally:
                draft.unlink(missing_ok=True)
                _sync(home)


def _make(folder: Path) -> None:
    if not folder.is_dir():
        _make(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise Error("storage_full", "The store's disk is full. Delete tensors or pipelines.") from error
        raise Error("overloaded", f"The store (GRADPIPE_STORE) can't be used: {error.strerror}.") from error
