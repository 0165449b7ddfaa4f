"""Which models use a pipeline or a tensor.

pins/HASH-NAME     empty; written before the model's record, which has the last word, and removed with the thing itself
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from gradpipe.errors import Error
from gradpipe_service.store import versions
from gradpipe_service.store.blobs import Blobs, DamagedError, keys_from
from gradpipe_service.store.holds import Holds

FOLDER = "pins"
PUBLISHING = "publishing"


class Pins:
    def __init__(self, blobs: Blobs, holds: Holds) -> None:
        self._blobs = blobs
        self._holds = holds

    @contextmanager
    def pinning(self, name: str, hashes: Collection[str]) -> Iterator[None]:
        """Within the block, those that exist stay, and the model's record may come to use them."""
        with self._holds.during(hashes, PUBLISHING):
            for hash in hashes:
                self._holds.outwait_removal(hash)
                self._blobs.put(_prefix(hash) + versions.file_name(name), b"")
            yield

    def user(self, hash: str) -> str | None:
        """A version that uses it, as NAME@VERSION."""
        for key in keys_from(self._blobs, _prefix(hash)):
            name = versions.model_name(key.removeprefix(_prefix(hash)))
            try:
                record = versions.find(self._blobs, name)
            except DamagedError:
                return name
            for version in record.versions if record else ():
                if hash in version.uses:
                    return version.label
        return None

    def require_unused(self, hash: str, kind: str) -> None:
        """Only within a removal does the answer last."""
        if self._holds.is_held(hash, PUBLISHING):
            raise Error("in_use", f"A model that uses this {kind} is being published.")
        if user := self.user(hash):
            raise Error("in_use", f"The model {user} uses this {kind}. Delete that first.")

    def forget(self, hash: str) -> None:
        for key in keys_from(self._blobs, _prefix(hash)):
            self._blobs.delete(key)


def _prefix(hash: str) -> str:
    return f"{FOLDER}/{hash}-"
