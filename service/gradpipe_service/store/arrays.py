"""Arrays that stay in the store until someone needs their rows."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gradpipe_service.store import checksums
from gradpipe_service.store.blobs import Blobs, DamagedError


@dataclass(frozen=True)
class StoredArray:
    """Row-major elements, from `offset` in a blob that never changes. The whole of a stored tensor has its `ref`."""

    key: str
    offset: int
    element: str
    shape: tuple[int, ...]
    ref: str | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.element)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(self.shape[0])
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, offset=self.offset + start * row_bytes, shape=(stop - start, *self.shape[1:]), ref=None)

    def load(self, blobs: Blobs) -> np.ndarray:
        """Read-only, and never with a changed byte."""
        if not self.nbytes:
            data = memoryview(b"")
        elif self.ref is None:
            data = checksums.read(blobs, self.key, self.offset, self.nbytes)
        else:
            data = blobs.read(self.key, self.offset, self.nbytes) or memoryview(b"")
        if self.ref and self.ref != ref_of(self.element, self.shape, [data]):
            raise damaged_tensor(self.ref)
        return np.frombuffer(data, self.dtype).reshape(self.shape)


Source = np.ndarray | StoredArray


def ref_of(dtype: str, shape: Sequence[int], elements: Iterable[memoryview]) -> str:
    digest = hashlib.sha256(f"{dtype}{list(shape)}".encode())
    for piece in elements:
        digest.update(piece)
    return digest.hexdigest()


def damaged_tensor(ref: str) -> DamagedError:
    return DamagedError(f"The tensor {ref}", "Upload it again, or delete it.")
