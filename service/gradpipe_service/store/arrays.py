"""Arrays that stay in the store until someone needs their rows."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gradpipe.errors import Error
from gradpipe_service.store.blobs import Blobs


@dataclass(frozen=True)
class StoredArray:
    """Row-major elements, from `offset` in a blob that never changes."""

    key: str
    offset: int
    element: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.element)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> Self:
        start, stop, _ = rows.indices(self.shape[0])
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, offset=self.offset + start * row_bytes, shape=(stop - start, *self.shape[1:]))

    def load(self, blobs: Blobs) -> np.ndarray:
        data = blobs.read(self.key, self.offset, self.nbytes) if self.nbytes else b""
        if data is None or len(data) != self.nbytes:
            raise Error("not_found", f"The store (GRADPIPE_STORE) has lost {self.key}, or part of it.")
        return np.frombuffer(data, self.dtype).reshape(self.shape)


Source = np.ndarray | StoredArray
