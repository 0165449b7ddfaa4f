"""Draws programs until the time or the count is up, or one fails. That one is shrunk, and its pass named."""

import argparse
import faulthandler
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path
from time import monotonic

from fuzz.shrinking import shrunk
from fuzz.trials import drawn

NOTATION_EVERY = 500  # programs


def report(seed, trial, culprit, seconds):
    trial = shrunk(trial, culprit, seconds)
    print(f"\nSeed {seed} fails in {culprit}, on the {trial.route} route.\n{trial.failure()[1]}")
    print(
        f"sizes {trial.case.sizes}, tape_bytes {trial.tape_bytes}, without {trial.without}, {trial.machine or 'CUDA'}"
    )
    print(json.dumps(trial.case.pipeline), flush=True)


def notation_agrees_with_numpy(seed):
    """The Hypothesis tests that are marked `fuzz`. They shrink their own failures."""
    options = "-m", "fuzz", "--quiet", "--hypothesis-profile=fresh", f"--hypothesis-seed={seed}"
    return not subprocess.run(
        [sys.executable, "-m", "pytest", Path(__file__).parents[1] / "language", *options]
    ).returncode


def main():
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, help="default: 10, unless --programs is given")
    parser.add_argument("--programs", type=int)
    parser.add_argument("--seed", type=int, default=secrets.randbits(40), help="of the first program; default: fresh")
    parser.add_argument("--shrink", type=float, default=120, metavar="SECONDS", help="for each failure; default: 120")
    parser.add_argument("--keep-going", action="store_true", help="after a failure")
    options = parser.parse_args()
    deadline = monotonic() + 60 * (options.minutes or (float("inf") if options.programs else 10))
    routes, failed = Counter(), 0
    faulthandler.enable()
    for seed in count(options.seed):
        if monotonic() > deadline or routes.total() == options.programs or (failed and not options.keep_going):
            break
        print(f"\r{routes.total()} programs; at seed {seed}", end="", file=sys.stderr, flush=True)  # for a crash
        routes[(trial := drawn(seed)).route] += 1
        if failure := trial.failure():
            failed += 1
            report(seed, trial, failure[0], options.shrink)
        if routes.total() % NOTATION_EVERY == 0:
            failed += not notation_agrees_with_numpy(seed)
    print(f"\nFrom seed {options.seed}: {dict(routes)}\n{routes.total() - failed} passed, {failed} failed")
    return int(failed > 0)


with tempfile.TemporaryDirectory() as os.environ["GRADPIPE_CACHE_DIR"]:
    status = main()
sys.exit(status)
