"""Bytes that cross between processes: small ones as they are, large ones in shared memory.

The shared memory has no name, and lives only as long as some process holds its descriptor.
So nothing is left to clean up, however a process ends.
"""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pickle import PickleBuffer
from typing import IO, Any, Self, SupportsIndex

INLINE_BYTES = 64 * 1024
SLOW_TO_FREE_BYTES = 64 * 2**20
UNMAP_SECONDS = 0.5


class Segment(mmap.mmap):
    """A read-only map of an anonymous file. It takes over `descriptor`."""

    descriptor: int

    def __new__(cls, descriptor: int) -> Self:
        try:
            segment = super().__new__(cls, descriptor, 0, access=mmap.ACCESS_READ)
        except OSError:
            os.close(descriptor)
            raise
        segment.descriptor = descriptor
        close = os.close if len(segment) < SLOW_TO_FREE_BYTES else _close_aside
        weakref.finalize(segment, close, descriptor).atexit = False
        return segment

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # An out-of-band buffer, which a channel sends as the descriptor.
        return _as_received, (PickleBuffer(self),)


Payload = bytes | Segment


class Spool:
    """Collects a payload, piece by piece."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: list[bytes | memoryview] = []
        self._file: IO[bytes] | None = None

    def write(self, piece: bytes | memoryview) -> None:
        self.size += len(piece)
        self._pieces.append(piece)
        if self.size > INLINE_BYTES:
            self._file = self._file or _anonymous_file()
            self._file.writelines(self._pieces)
            self._pieces.clear()

    def finish(self) -> Payload:
        if self._file is None:
            return b"".join(self._pieces)
        self._file.flush()
        with self._file:
            return Segment(os.dup(self._file.fileno()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()


def join(pieces: Iterable[bytes | memoryview]) -> Payload:
    with Spool() as spool:
        for piece in pieces:
            spool.write(piece)
        return spool.finish()


def _anonymous_file() -> IO[bytes]:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("gradpipe"), "r+b")
    return tempfile.TemporaryFile()


def _close_aside(descriptor: int) -> None:
    """Whoever lets go last frees the pages, about 0.1 s for each GiB. That must not be an event loop."""
    threading.Timer(UNMAP_SECONDS, os.close, [descriptor]).start()


def _as_received(buffer: Payload) -> Payload:
    return buffer
