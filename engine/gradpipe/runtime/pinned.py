"""A run that native code repeats by itself, on one thread, with new values in the same arrays."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.cpu.frame import Word
from gradpipe.cpu.threads import Pool
from gradpipe.runtime import buffers
from gradpipe.runtime.native import NativeRunner


class PinnedRun:
    """`entry(frame)` runs it. Then the frame's first word is 0 unless it failed, and `slots[2 * k]` points to result k.

    `flags` holds the notices of the last run.
    """

    def __init__(self, runner: NativeRunner, arguments: Sequence[NDArray[Any]]) -> None:
        layout = runner.layout
        self._runner, self._arguments = runner, arguments
        slots = layout.shared_slots + layout.thread_slots
        self._workspace = buffers.Workspace(slots, len(layout.output_ranks), runner.memory_limit, layout.calls)
        self._frame = runner.frame(self._workspace, arguments, Pool(threads=1))
        self.entry = ctypes.cast(runner.executable.run, ctypes.c_void_p).value  # type: ignore[arg-type]
        self.frame, self.slots = ctypes.addressof(self._frame), ctypes.addressof(self._workspace.table)
        self.flags = np.ctypeslib.as_array(self._frame)[layout.output_words[-1] :]
        self.notices = layout.notices

    def raise_any_fault(self) -> None:
        if self._frame[Word.FAULT]:
            raise self._runner.failure(self._frame, self._workspace)
