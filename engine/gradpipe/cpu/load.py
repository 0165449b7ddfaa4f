"""Whether other processes crowd the cores. A kernel would then wait whole time slices for its other threads to run."""

import os
from functools import lru_cache
from pathlib import Path
from time import monotonic

LOAD = Path("/proc/loadavg")
LOOKS_A_SECOND = 20
CROWDED = 3  # threads that are ready to run, for each core


def is_crowded() -> bool:
    return _was_crowded(int(monotonic() * LOOKS_A_SECOND))


@lru_cache(1)
def _was_crowded(moment: int) -> bool:
    """Only Linux says how many threads are ready now."""
    return LOAD.exists() and int(LOAD.read_text().split()[3].partition("/")[0]) > CROWDED * (os.cpu_count() or 1)
