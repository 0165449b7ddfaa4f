"""numba reads these settings once, so each needs a process of its own."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from gradpipe.cpu.host import host

TESTS = Path(__file__).parents[1]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"NUMBA_CPU_NAME": "generic", "NUMBA_NUM_THREADS": "1"}, id="generic, one thread"),
        pytest.param(
            AVX2 | {"NUMBA_NUM_THREADS": "3", "NUMBA_THREADING_LAYER": "workqueue"},
            id="AVX2, three threads of the workqueue layer",
            marks=pytest.mark.skipif("avx2" not in host().features, reason=f"this {platform.machine()} has no AVX2"),
        ),
    ],
)
def test_results_hold_on_other_processors(variables):
    chosen = [TESTS / "engine" / "test_memory.py", TESTS / "pipelines" / "test_regressions.py"]
    chosen += [f"{TESTS}/engine/test_calls.py::test_calls_from_many_threads_keep_apart"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]
