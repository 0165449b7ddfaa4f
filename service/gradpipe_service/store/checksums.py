"""Large blobs that never change, kept with a checksum for each block, so that any part can be read and trusted.

checksums/KEY     a CRC-32 for each block of the blob KEY, whose slashes are dots here. Release 0.1 wrote none
"""

import struct
import zlib

from gradpipe_service.store.blobs import Blobs, DamagedError

FOLDER = "checksums"
BLOCK_BYTES = 2**18
COMPARE_BYTES = 2**24
CHECKSUM = struct.Struct("<I")


def put(blobs: Blobs, key: str, data: memoryview) -> None:
    blobs.put(key, data)
    blobs.put(_key(key), _checksums(data))


def holds(blobs: Blobs, key: str, data: memoryview) -> bool:
    """Whether `put` would change nothing."""
    if blobs.size(key) != len(data) or bytes(blobs.get(_key(key)) or b"") != _checksums(data):
        return False
    starts = range(0, len(data), COMPARE_BYTES)
    return all(
        bytes(blobs.read(key, at, COMPARE_BYTES) or b"") == bytes(data[at : at + COMPARE_BYTES]) for at in starts
    )


def get(blobs: Blobs, key: str) -> memoryview | None:
    checksums = blobs.get(_key(key))
    if (data := blobs.get(key)) is not None and checksums is not None and checksums != _checksums(data):
        raise damaged(key)
    return data


def read(blobs: Blobs, key: str, offset: int, size: int) -> memoryview:
    first, last = offset // BLOCK_BYTES, (offset + size - 1) // BLOCK_BYTES
    count, skipped = last - first + 1, offset - first * BLOCK_BYTES
    blocks = blobs.read(key, first * BLOCK_BYTES, count * BLOCK_BYTES)
    if blocks is None or len(blocks) < skipped + size:
        raise damaged(key)
    checksums = blobs.read(_key(key), first * CHECKSUM.size, count * CHECKSUM.size)
    if checksums is not None and checksums != _checksums(blocks):
        raise damaged(key)
    return blocks[skipped : skipped + size]


def delete(blobs: Blobs, key: str) -> None:
    blobs.delete(_key(key))
    blobs.delete(key)


def damaged(key: str) -> DamagedError:
    return DamagedError(f"The file {key}", "Upload its tensor again, or delete its job.")


def _key(key: str) -> str:
    return f"{FOLDER}/{key.replace('/', '.')}"


def _checksums(data: memoryview) -> bytes:
    return b"".join(CHECKSUM.pack(zlib.crc32(data[at : at + BLOCK_BYTES])) for at in range(0, len(data), BLOCK_BYTES))
