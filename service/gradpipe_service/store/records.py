"""Small JSON blobs that describe what is stored, one by one and in pages.

A record ends with its own checksum. One without is taken as it is: release 0.1 wrote none.
"""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pydantic import BaseModel

from gradpipe_service.store.blobs import Blob, Blobs, DamagedError

T = TypeVar("T")
Record = TypeVar("Record", bound=BaseModel)
SEAL, SEAL_BYTES = re.compile(rb',"crc32":"(.{8})"\}', re.DOTALL), len(',"crc32":"01234567"}')


def seal(text: bytes) -> bytes:
    return text[:-1] + b',"crc32":"%08x"}' % zlib.crc32(text)


def unseal(data: bytes) -> bytes:
    """Raises ValueError if the checksum is wrong."""
    if not SEAL.fullmatch(data[-SEAL_BYTES:]):
        return data
    if seal(text := data[:-SEAL_BYTES] + b"}") != data:
        raise ValueError("the checksum is wrong")
    return text


def encode(record: BaseModel) -> bytes:
    return seal(record.model_dump_json(exclude_none=True).encode())


def decode(kind: type[Record], data: bytes | memoryview) -> Record | None:
    """None if it is damaged."""
    try:
        return kind.model_validate_json(unseal(bytes(data)))
    except ValueError:
        return None


@dataclass
class Page(Generic[T]):
    items: list[T] = field(default_factory=list)
    next_cursor: str | None = None
    damaged: list[str] | None = None


def read_page(
    blobs: Blobs, folder: str, read: Callable[[str, Blob], T | None], cursor: str | None, limit: int
) -> Page[T]:
    """Up to `limit` items of a folder. `read` gets each blob's name, and gives None for one to leave out."""
    page = Page[T]()
    for blob in blobs.list(folder, after=f"{folder}/{cursor}" if cursor else ""):
        name = blob.key.removeprefix(f"{folder}/")
        try:
            if (item := read(name, blob)) is None:
                continue
        except DamagedError:
            item = None
        if len(page.items) == limit:
            page.next_cursor = cursor
            break
        if item is None:
            page.damaged = [*(page.damaged or ()), name]
        else:
            page.items.append(item)
        cursor = name
    return page
