"""What the service keeps: the truth, of which compiled code is only a cache."""

import json
from pathlib import Path

from gradpipe.errors import Error
from gradpipe_service.keys import DEFAULT_SPACE, SPACE_NAME
from gradpipe_service.settings import Settings
from gradpipe_service.store.blobs import FORMAT_KEY, Volume
from gradpipe_service.store.folder import Folder
from gradpipe_service.store.quota import SPACES, Quota
from gradpipe_service.store.space import Space, part_of

FORMAT = 1
MARKER = json.dumps({"format": FORMAT})


def open_volume(settings: Settings) -> Volume:
    if settings.store.startswith("s3://"):
        from gradpipe_service.store.s3 import Bucket

        return Bucket(settings)
    if "://" in settings.store:
        raise Error("invalid_request", "GRADPIPE_STORE must be a folder's path, or s3://BUCKET/PREFIX.")
    return Folder(Path(settings.store).expanduser().absolute())


class MeteredSpace(Space):
    blobs: Quota


class Store:
    """The spaces, for the one process that writes to them and keeps their quotas."""

    def __init__(self, settings: Settings, create: bool = True) -> None:
        self.volume = open_volume(settings)
        self._settings = settings
        self._spaces: dict[str, MeteredSpace] = {}
        if create:
            self.volume.put_if_absent(FORMAT_KEY, MARKER.encode())
        self._require_known_format()
        if create and hasattr(self.volume, "require_conditional_writes"):
            self.volume.require_conditional_writes()

    def space(self, name: str = DEFAULT_SPACE) -> MeteredSpace:
        """Never blocks."""
        if name not in self._spaces:
            self._spaces.setdefault(name, MeteredSpace(name, Quota(part_of(self.volume, name), self._settings)))
        return self._spaces[name]

    def spaces(self) -> list[MeteredSpace]:
        """All that hold anything, though no key may open them any longer."""
        names = {DEFAULT_SPACE, *filter(SPACE_NAME.fullmatch, self.volume.folders(SPACES))}
        return [self.space(name) for name in sorted(names)]

    def probe(self) -> None:
        """Raises unless the store can be read and written. A full one passes: calls and deletions go on there."""
        self._require_known_format()
        try:
            self.volume.require_writable()
        except Error as error:
            if error.code != "storage_full":
                raise

    def _require_known_format(self) -> None:
        if (marker := self.volume.get(FORMAT_KEY)) is None:
            raise Error("overloaded", f"The store (GRADPIPE_STORE) has no {FORMAT_KEY}.")
        try:
            found = json.loads(bytes(marker))["format"]
        except (ValueError, LookupError, TypeError):
            detail = (
                f"The store's {FORMAT_KEY} is damaged. If no later release has used the store, write {MARKER} there."
            )
            raise Error("overloaded", detail) from None
        if found != FORMAT:
            detail = f"The store has format {found}, and this release reads format {FORMAT}. Upgrade gradpipe."
            raise Error("overloaded", detail)
