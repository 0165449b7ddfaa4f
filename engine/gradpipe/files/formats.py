"""Telling a file's format by its first bytes, and handing it to that format's reader, which is imported only then."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from gradpipe.errors import Error
from gradpipe.files import archives, images, npy
from gradpipe.files.grid import Labelled
from gradpipe.files.reading import Reading
from gradpipe.files.tables import matches
from gradpipe.results import Arrays

SIGNATURES = {
    "safetensors": rb"(?s).{4}\0{4}\{",  # the header's length, and its first byte
    "npy": rb"\x93NUMPY",
    "png": rb"\x89PNG\r\n\x1a\n",
    "tiff": rb"II\*\0|MM\0\*",
    "jpeg": rb"\xff\xd8\xff",
    "mat": rb"MATLAB \d\.\d MAT",
    "MatrixMarket": rb"(?i)(\xef\xbb\xbf)?\s*%%?MatrixMarket",
    "Parquet": rb"PAR1\x15",
    "zip": rb"PK\x03\x04",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ\0",
}
UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zip": archives.only_member,
}
ARCHIVES = "npz", "mat", "safetensors"
WORKBOOK_PARTS = {"[Content_Types].xml", "content.xml"}  # of Excel's, and of OpenDocument's


@dataclass
class Source:
    file: IO[bytes]
    view: memoryview | None
    format: str
    reading: Reading

    @property
    def is_text(self) -> bool:
        return self.format in ("csv", "text", "xlsx")

    @property
    def is_table(self) -> bool:
        """Whether it holds only matrices, so that one row or column may be meant as a vector."""
        return self.is_text or self.format in ("Parquet", "mat")

    def tensor(self, dtype: str | None, wraps: bool) -> np.ndarray:
        if self.is_text:
            from gradpipe.files import text

            if wraps and not self.file.read(1):
                return np.empty(0)
            self.file.seek(0)
            return text.read(self._text(), self.reading, wraps=wraps).tensor(dtype, self.reading)
        if self.format in images.OPENERS:
            return images.read(self.file, self.format, self.reading)
        if self.format == "npy":
            return npy.read(self._bytes())
        if self.format == "MatrixMarket":
            return archives.read_matrix_market(self.file, self.reading)
        named = self.named(None)
        if self.format == "Parquet" and named:
            for name in (name for name, (_, labels) in named.items() if labels is not None):
                self.reading.warn(f"Column {name!r:.80} holds text, read as codes from 0 in sorted order.")
            return np.column_stack([column for column, _ in named.values()])
        if len(named) != 1:
            remedy = "Save one in each file, or read it as a table." if named else ""
            raise Error("invalid_request", " ".join([f"The file holds {len(named)} tensors.", remedy]).strip())
        return named.popitem()[1][0]

    def named(self, wanted: Collection[str] | None) -> dict[str, Labelled]:
        def choose(names: list[str]) -> dict[str, int]:
            return matches(names, dict.fromkeys(filter(None, names)) if wanted is None else wanted)

        if self.is_text:
            from gradpipe.files import text

            grid = text.read(self._text(), self.reading, wanted or ())
            if not grid.names:
                detail = f"No header names the {grid.width} column(s) of the table that starts on line {grid.lines[0]}."
                raise Error("invalid_request", f"{detail} Put a row of names above it.")
            return {name: grid.column(position, self.reading) for name, position in choose(grid.names).items()}
        if self.format == "Parquet":
            from gradpipe.files.columns import read_parquet

            return read_parquet(self.file, self.reading, choose)
        if self.format not in ARCHIVES:
            detail = f"A {self.format} file holds one tensor, with no names. Read it as a tensor."
            raise Error("invalid_request", detail)
        tensors = list(self._archive().items())
        return {name: (tensors[position][1], None) for name, position in choose([name for name, _ in tensors]).items()}

    def _archive(self) -> Arrays:
        if self.format == "safetensors":
            return archives.read_safetensors(self._bytes())
        return (archives.read_npz if self.format == "npz" else archives.read_mat)(self.file, self.reading)

    def _text(self) -> IO[bytes]:
        if self.format != "xlsx":
            return self.file
        from gradpipe.files.columns import workbook_as_text

        return workbook_as_text(self.file, self.reading)

    def _bytes(self) -> memoryview:
        return memoryview(self.file.read()) if self.view is None else self.view


class _Viewed(io.RawIOBase):
    """Bytes as a file. `BytesIO` would copy a view."""

    def __init__(self, view: memoryview) -> None:
        self._view, self._position = view.cast("B") if view.nbytes else memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, len(self._view))[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._view[self._position : self._position + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


@contextmanager
def opened(data: bytes | memoryview | IO[bytes], format: str | None, reading: Reading) -> Iterator[Source]:
    """Whatever a library raises for a damaged file becomes an `Error`."""
    view = memoryview(data) if isinstance(data, bytes | bytearray | memoryview) else None
    file: Any = data if view is None else io.BufferedReader(_Viewed(view))
    found = "zip"
    try:
        if (found := _recognise(file)) in UNPACKERS and format not in ("npy", "safetensors"):
            file, view = _unpacked(UNPACKERS[found](file), reading), None
            found = _recognise(file)
        if found in UNPACKERS and not format:
            raise Error("invalid_request", "The file is compressed twice. Unpack it first.")
        yield Source(file, view, found := format or found, reading)
    except (Error, MemoryError, Warning):
        raise
    except Exception as reason:
        name = found.upper() if found in images.OPENERS else found
        raise Error("invalid_request", f"This is not a valid {name} file: {str(reason).rstrip('.'):.200}.") from reason


def _recognise(file: IO[bytes]) -> str:
    start = file.read(32)
    format = next((format for format, signature in SIGNATURES.items() if re.match(signature, start)), "text")
    if format == "zip":
        members = zipfile.ZipFile(file).namelist()
        if any(name.endswith(".npy") for name in members):
            format = "npz"
        elif WORKBOOK_PARTS.intersection(members):
            format = "xlsx"
    file.seek(0)
    return format


def _unpacked(packed: IO[bytes], reading: Reading) -> IO[bytes]:
    file = io.BytesIO()
    while piece := packed.read(2**20):
        reading.require(file.tell() + len(piece), "Unpacked, the file")
        file.write(piece)
    file.seek(0)
    return file
