"""Stored arrays, read within a worker's memory."""

from collections import OrderedDict
from collections.abc import Mapping

import numpy as np

from gradpipe.results import Arrays
from gradpipe_service.settings import Settings
from gradpipe_service.store.arrays import Source, StoredArray
from gradpipe_service.store.blobs import Blobs


class Loader:
    """What it keeps takes up to half of the worker's memory, and is never stale, since blobs don't change."""

    def __init__(self, blobs: Blobs, settings: Settings) -> None:
        self._blobs = blobs
        self._settings = settings
        self._kept: OrderedDict[StoredArray, np.ndarray] = OrderedDict()
        self._kept_bytes = 0

    def load(self, sources: Mapping[str, Source], keep: bool = False) -> Arrays:
        stored = {source for source in sources.values() if isinstance(source, StoredArray)}
        if (size := sum(each.nbytes for each in stored)) > self._settings.max_memory_bytes:
            what = f"The stored tensors that one run needs take {size} bytes"
            raise self._settings.too_large(what, "max_memory_bytes", "Use smaller ones, or name the large in `batch`.")
        arrays = {each: self._kept[each] if each in self._kept else each.load(self._blobs) for each in stored}
        if keep:
            for each, array in arrays.items():
                self._keep(each, array)
        return {name: arrays[each] if isinstance(each, StoredArray) else each for name, each in sources.items()}

    def _keep(self, source: StoredArray, array: np.ndarray) -> None:
        if self._kept.pop(source, None) is None:
            self._kept_bytes += array.nbytes
        self._kept[source] = array
        while self._kept_bytes > self._settings.max_memory_bytes // 2:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
