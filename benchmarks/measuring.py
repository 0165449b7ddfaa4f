"""Fresh processes, alternating timings, peak memory and tables. Memory is read from /proc, so this needs Linux."""

import ctypes
import gc
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from gradpipe.runtime.buffers import release_idle

ROUNDS = 4
TURN_SECONDS = 0.15
PAUSE_SECONDS = 0.05  # a contestant's threads spin for a while after its turn
# Keep freed memory in the process. Otherwise the peers, which allocate on each call, would pay for page faults.
MALLOC = {"mmap_max": 0, "trim_threshold": 2**40, "arena_max": 1, "hugetlb": 1}

T = TypeVar("T")
Turn = Callable[[], list[float]]


@contextmanager
def fresh_process(cache: Path | None = None) -> Iterator[ProcessPoolExecutor]:
    """A new interpreter, whose compilers find no code but what `cache` holds."""
    os.environ["GLIBC_TUNABLES"] = ":".join(f"glibc.malloc.{name}={value}" for name, value in MALLOC.items())
    with (
        tempfile.TemporaryDirectory() as empty,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_cache, (str(cache or empty),)) as process,
    ):
        yield process


def run_fresh(task: Callable[..., T], *arguments: object, cache: Path | None = None) -> T:
    with fresh_process(cache) as process:
        return process.submit(task, *arguments).result()


def use_cache(folder: str) -> None:
    os.environ["GRADPIPE_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def take_turn(call: Callable[[], object]) -> list[float]:
    """The seconds of each of several calls, after one that fills the processor's caches."""
    call()
    end = time.perf_counter() + TURN_SECONDS
    times = [seconds(call)]
    while time.perf_counter() < end:
        times.append(seconds(call))
    return times


def alternate(turns: Mapping[str, Turn]) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a change in the machine's speed affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(ROUNDS):
        for name, turn in turns.items():
            time.sleep(PAUSE_SECONDS)
            times[name] += turn()
    return {name: statistics.median(times[name]) for name in turns}


def compare(**calls: Callable[[], object]) -> dict[str, float]:
    """The median seconds of calls in this process."""
    return alternate({name: partial(take_turn, call) for name, call in calls.items()})


def resident_megabytes(field: str) -> float:
    """`VmRSS` is the present figure, and `VmHWM` its peak."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def call_megabytes(call: Callable[[], object]) -> float:
    """How far a call raises resident memory, when neither gradpipe nor malloc has kept any for it."""
    gc.collect()
    release_idle()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    call()
    return resident_megabytes("VmHWM") - before


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_row(*cells: str | float) -> None:
    """A row of a Markdown table."""
    print("|", " | ".join(cell if isinstance(cell, str) else three_digits(cell) for cell in cells), "|", flush=True)


def three_digits(number: float) -> str:
    decimals = 0 if number >= 100 else 1 if number >= 10 else 2
    return f"{number:,.{decimals}f}"
