"""The names in a directory, in order, without reading and sorting a large one again for each page of a list."""

import os
import time
from dataclasses import dataclass

WORTH_KEEPING = 256
# A directory's time has a grain: a few milliseconds, or up to 2 s where it has no fraction.
FINE_GRAIN_SECONDS, COARSE_GRAIN_SECONDS = 0.02, 2


@dataclass
class Listing:
    stamp: tuple[int, int, int]
    first_seen: float
    names: list[str] | None = None


class Listings:
    def __init__(self) -> None:
        self._kept: dict[str, Listing] = {}

    def names(self, path: str, directory: int) -> list[str]:
        """A folder's name ends in a slash, so that the order is that of whole keys."""
        status, now = os.fstat(directory), time.monotonic()
        stamp = status.st_dev, status.st_ino, status.st_ctime_ns
        if (listing := self._kept.get(path)) is None or listing.stamp != stamp:
            listing = Listing(stamp, now)
        if listing.names is not None:
            return listing.names
        with os.scandir(directory) as entries:
            names = sorted(entry.name + "/" * entry.is_dir() for entry in entries)
        # Only a change after the grain has passed is sure to change the stamp.
        if now - listing.first_seen > (FINE_GRAIN_SECONDS if status.st_ctime_ns % 10**9 else COARSE_GRAIN_SECONDS):
            listing.names = names
        if len(names) >= WORTH_KEEPING:
            self._kept[path] = listing
        else:
            self._kept.pop(path, None)
        return names
