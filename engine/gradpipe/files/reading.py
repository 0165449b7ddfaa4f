"""What every reader is given: the limits, and where its warnings go."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from gradpipe.errors import Error

MAX_PIXELS = 64_000_000
OnWarning = Callable[[str], object]


class FileWarning(UserWarning):
    """A file was read, but something in it was skipped, missing or open to doubt."""


def warn(text: str) -> None:
    warnings.warn(text, FileWarning, stacklevel=2)


@dataclass(frozen=True)
class Reading:
    max_bytes: int
    max_pixels: int
    warn: OnWarning

    def require(self, size: int, what: str) -> None:
        """Before the memory is taken: a small file can announce a large tensor."""
        if size > self.max_bytes:
            limit = f"{self.max_bytes:,} bytes (GRADPIPE_MAX_MEMORY_BYTES)"
            raise Error("too_large", f"{what} takes {size:,} bytes or more, over the limit of {limit}. Send a part.")
