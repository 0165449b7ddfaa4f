"""Stored arrays, read within a worker's memory."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping

import numpy as np

from gradpipe.results import Arrays
from gradpipe_service.settings import Settings
from gradpipe_service.store.arrays import Source, StoredArray
from gradpipe_service.store.space import Space
from gradpipe_service.store.versions import TensorType


class Kept:
    """The arrays that a worker has used last, of any space. None is ever stale, since blobs don't change."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._arrays: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._bytes = 0

    def find(self, key: Hashable) -> np.ndarray | None:
        if key in self._arrays:
            self._arrays.move_to_end(key)
        return self._arrays.get(key)

    def add(self, key: Hashable, array: np.ndarray) -> None:
        self._arrays[key] = array
        self._bytes += array.nbytes
        while self._bytes > self.most_bytes:
            self._bytes -= self._arrays.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._arrays.clear()
        self._bytes = 0


class Loader:
    def __init__(self, space: Space, kept: Kept, settings: Settings) -> None:
        self._space = space
        self._kept = kept
        self._settings = settings

    def load(self, sources: Mapping[str, Source], keep: bool = False) -> Arrays:
        stored = {source for source in sources.values() if isinstance(source, StoredArray)}
        if (size := sum(each.nbytes for each in stored)) > self._settings.max_memory_bytes:
            what = f"The stored tensors that one run needs take {size} bytes"
            raise self._settings.too_large(what, "max_memory_bytes", "Use smaller ones, or name the large in `batch`.")
        arrays = {each: self._rows(each, keep) for each in stored}
        return {name: arrays[each] if isinstance(each, StoredArray) else each for name, each in sources.items()}

    def tensor(self, tensor: TensorType, keep: bool) -> np.ndarray:
        """What is kept is a copy, so that it need not be hashed again: a mapped file could change."""
        key = self._space.name, tensor.ref
        if (array := self._kept.find(key)) is None:
            array = self._space.tensors.read(tensor)
            if keep and tensor.nbytes <= self._kept.most_bytes:
                array = array.copy()
                array.flags.writeable = False
                self._kept.add(key, array)
        return array

    def _rows(self, source: StoredArray, keep: bool) -> np.ndarray:
        key = self._space.name, source
        if (array := self._kept.find(key)) is None:
            array = source.load(self._space.blobs)
            if keep:
                self._kept.add(key, array)
        return array
