"""A threading layer starts once in a process, so each test has a process of its own."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, threading
import numba, numpy as np, psutil
import gradpipe

program = gradpipe.compile({
    "inputs": [{"name": "x", "shape": ["N"]}], "stages": [{"name": "y", "expr": "sin(x)"}], "outputs": ["y"]
}, "cpu")

def run(size):
    assert np.allclose(program.forward({"x": np.ones(size, "float32")}).outputs["y"], np.sin(1))

@numba.njit(parallel=True)
def halves(x):
    for i in numba.prange(len(x)):
        x[i] /= 2
    return x

def in_child(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


def passes(script, **variables):
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"} | variables
    run = subprocess.run([sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]


@forks
def test_a_child_runs_parallel_code_of_its_own_until_threads_start_and_ours_after():
    passes("run(10); in_child(lambda: halves(np.ones(9))); run(10**6); in_child(lambda: run(10**6))")


def test_other_code_on_the_same_threads_keeps_its_subnormals():
    passes("run(10**6); assert halves(np.full(9, np.finfo(float).tiny)).all()")
