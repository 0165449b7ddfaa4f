"""Compiled code on disk. It is only a cache: an entry that is missing, damaged or unwritable is built again."""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, Protocol

SUFFIX = ".artifact"


@cache
def generator_version() -> str:
    """A hash of the engine's source, so that no change to the compiler can meet stale code."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def artifact_key(*parts: object) -> str:
    return hashlib.sha256(repr((generator_version(), parts)).encode()).hexdigest()


def seal(key: str, artifact: bytes) -> bytes:
    """The checksum covers the key too, so an entry under another's name is refused."""
    return hashlib.sha256(key.encode() + artifact).digest() + artifact


def unseal(key: str, entry: bytes) -> bytes | None:
    artifact = entry[hashlib.sha256().digest_size :]
    return artifact if seal(key, artifact) == entry else None


class Shelf(Protocol):
    """Artifacts that other machines share. It answers for their integrity, and never raises."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, artifact: bytes) -> None: ...


@dataclass(frozen=True)
class ArtifactCache:
    folder: Path
    max_bytes: int
    shared: ClassVar[Shelf | None] = None  # A service's worker may set it, for all that its process compiles.

    def get(self, key: str) -> bytes | None:
        artifact = self._read(key)
        if artifact is None and self.shared and (artifact := self.shared.get(key)) is not None:
            self._write(key, artifact)
        return artifact

    def put(self, key: str, artifact: bytes) -> None:
        self._write(key, artifact)
        if self.shared:
            self.shared.put(key, artifact)

    def _read(self, key: str) -> bytes | None:
        path = self.folder / (key + SUFFIX)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # the least recently used go first
        return unseal(key, entry)

    def _write(self, key: str, artifact: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(SUFFIX, "draft-", self.folder)
            with os.fdopen(handle, "wb") as file:
                file.write(seal(key, artifact))
            Path(draft).replace(self.folder / (key + SUFFIX))
        with suppress(OSError):
            self.evict()

    def evict(self) -> None:
        entries = [(entry.stat(), entry.path) for entry in os.scandir(self.folder) if entry.name.endswith(SUFFIX)]
        excess = sum(status.st_size for status, _ in entries) - self.max_bytes
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= status.st_size
