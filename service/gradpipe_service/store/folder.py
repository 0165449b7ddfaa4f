"""Blobs as files in a local folder.

.drafts/     files that are being written, each locked by its writer
.reserve/    room that is given up when the disk is full, so that jobs can still end and things be deleted
"""

import errno
import fcntl
import mmap
import os
import time
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from posixpath import dirname

from gradpipe.errors import Error
from gradpipe_service.store.blobs import FORMAT_KEY, Blob
from gradpipe_service.store.listings import Listings

DISK_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
MAP_FROM_BYTES = 2**20
DRAFTS, RESERVE = ".drafts", ".reserve"
UNLOCKED_DRAFT_SECONDS = 10  # A new draft is unlocked for a moment.
RESERVE_FILES, RESERVE_FILE_BYTES = 16, 2**14

Descriptor = int


class Folder:
    """A blob is written as a draft, synced, and only then given its name. So a file never changes.

    Each call opens the folder, sees `format.json` in it, and works through that descriptor. So the empty directory
    that an unmounted store leaves is never written to, nor taken for a store that has lost everything.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings = Listings()

    def get(self, key: str) -> memoryview | None:
        with self._mounted() as root, suppress(FileNotFoundError):
            return _contents(root, key)
        return None

    def read(self, key: str, offset: int, size: int) -> memoryview | None:
        return None if (data := self.get(key)) is None else data[offset : offset + size]

    def size(self, key: str) -> int | None:
        with self._mounted() as root, suppress(FileNotFoundError):
            return os.stat(key, dir_fd=root).st_size
        return None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._mounted() as root:
            if data:
                _fill_reserve(root)
                _write(root, key, data, os.replace)
            else:  # Such marks are part of every deletion.
                _replace_at_any_cost(root, key, b"")

    def put_if_absent(self, key: str, data: bytes | memoryview) -> bool:
        with self._mounted(is_new=key == FORMAT_KEY) as root, suppress(FileExistsError):
            if not os.access(key, os.F_OK, dir_fd=root):
                _fill_reserve(root)
                _write(root, key, data, os.link)
                return True
        return False

    def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes | None:
        with self._mounted() as root, suppress(FileNotFoundError), _locked(root, dirname(key)):
            old = bytes(_contents(root, key))
            if (new := change(old)) != old:
                _replace_at_any_cost(root, key, new)
            return new
        return None

    def delete(self, key: str) -> None:
        with self._mounted() as root, suppress(FileNotFoundError):
            with _locked(root, dirname(key)):
                os.unlink(key, dir_fd=root)
            _sync(root, dirname(key))

    def prune(self, folder: str) -> None:
        with self._mounted() as root, suppress(OSError):
            os.rmdir(folder, dir_fd=root)

    def list(self, folder: str, after: str = "") -> Iterator[Blob]:
        with self._mounted() as root:
            yield from self._walk(root, folder and f"{folder}/", after)

    def folders(self, folder: str) -> Iterator[str]:
        with self._mounted() as root, suppress(FileNotFoundError), _opened(root, folder) as directory:
            yield from (name[:-1] for name in self._listings.names(f"{folder}/", directory) if name.endswith("/"))

    def require_writable(self) -> None:
        with self._mounted() as root:
            _write(root, f"{DRAFTS}/probe", b"", lambda *_, **__: None)

    def remove_abandoned_writes(self) -> None:
        with self._mounted() as root:
            for draft in self._walk(root, f"{DRAFTS}/", ""):
                if draft.modified_at < time.time() - UNLOCKED_DRAFT_SECONDS:
                    with suppress(FileNotFoundError, BlockingIOError), _opened(root, draft.key, os.O_WRONLY) as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        os.unlink(draft.key, dir_fd=root)

    def _walk(self, root: Descriptor, prefix: str, after: str) -> Iterator[Blob]:
        try:
            with _opened(root, prefix) as directory:
                names = self._listings.names(prefix, directory)
        except (FileNotFoundError, NotADirectoryError):
            return
        # The name just before `after` may be the folder that holds it.
        for position in range(max(0, bisect_right(names, after, key=prefix.__add__) - 1), len(names)):
            key = prefix + names[position]
            if key.endswith("/"):
                if key not in (f"{DRAFTS}/", f"{RESERVE}/", "lost+found/"):
                    yield from self._walk(root, key, after)
            elif key > after:
                with suppress(FileNotFoundError):
                    status = os.stat(key, dir_fd=root)
                    yield Blob(key, status.st_size, status.st_mtime)

    @contextmanager
    def _mounted(self, is_new: bool = False) -> Iterator[Descriptor]:
        try:
            if is_new:
                self.root.mkdir(parents=True, exist_ok=True)
            with _opened(None, str(self.root)) as root:
                if not (is_new or os.access(FORMAT_KEY, os.F_OK, dir_fd=root)):
                    raise Error("overloaded", f"The store (GRADPIPE_STORE) has no {FORMAT_KEY}. Is it mounted?")
                yield root
        except OSError as error:
            if error.errno in DISK_FULL:
                raise Error("storage_full", "The store's disk is full. Delete tensors or pipelines.") from error
            raise Error("overloaded", f"The store (GRADPIPE_STORE) can't be used: {error.strerror}.") from error


def _contents(root: Descriptor, key: str) -> memoryview:
    with open(key, "rb", opener=partial(os.open, dir_fd=root)) as file:
        if os.fstat(file.fileno()).st_size < MAP_FROM_BYTES:
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _write(root: Descriptor, key: str, data: bytes | memoryview, give_name: Callable[..., None]) -> None:
    draft = f"{DRAFTS}/{uuid.uuid4().hex}"
    _make(root, DRAFTS)
    _make(root, dirname(key))
    try:
        with open(draft, "wb", opener=partial(os.open, mode=0o666, dir_fd=root)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(data)
            file.flush()
            os.fsync(file)
            give_name(draft, key, src_dir_fd=root, dst_dir_fd=root)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=root)
    _sync(root, dirname(key))


def _replace_at_any_cost(root: Descriptor, key: str, data: bytes) -> None:
    """On a full disk it frees a file of the reserve, and another if someone else takes that room first."""
    for number in range(RESERVE_FILES):
        try:
            return _write(root, key, data, os.replace)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        with suppress(FileNotFoundError):
            os.unlink(f"{RESERVE}/{number}", dir_fd=root)
    return _write(root, key, data, os.replace)


def _fill_reserve(root: Descriptor) -> None:
    """It is used from the first file on and filled from the last, so it is full if the first is there."""
    if not os.access(f"{RESERVE}/0", os.F_OK, dir_fd=root):
        for key in (f"{RESERVE}/{number}" for number in reversed(range(RESERVE_FILES))):
            if not os.access(key, os.F_OK, dir_fd=root):
                _write(root, key, os.urandom(RESERVE_FILE_BYTES), os.replace)  # Zeros might be compressed.


def _make(root: Descriptor, folder: str) -> None:
    if folder and not os.access(folder, os.F_OK, dir_fd=root):
        _make(root, dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, dir_fd=root)
        _sync(root, dirname(folder))


def _sync(root: Descriptor, folder: str) -> None:
    with _opened(root, folder) as directory:
        os.fsync(directory)


@contextmanager
def _locked(root: Descriptor, folder: str) -> Iterator[None]:
    with _opened(root, folder) as directory:
        fcntl.flock(directory, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(root: Descriptor | None, path: str, flags: int = os.O_RDONLY | os.O_DIRECTORY) -> Iterator[Descriptor]:
    descriptor = os.open(path or ".", flags, dir_fd=root)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
