"""One workload's race, with each contestant in a process of its own."""

from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.measuring import alternate, call_megabytes, fresh_process, seconds, take_turn
from benchmarks.race.contestants import CONTESTANTS, Call, agree
from benchmarks.race.workloads import Workload
from numpy.typing import NDArray

from gradpipe.results import Arrays

_call: Call  # in a contestant's process


@dataclass(frozen=True)
class Score:
    seconds: float
    compile_seconds: float
    megabytes: float


def race(workload: Workload, contestants: list[str], cache: Path) -> dict[str, Score]:
    """Stops the program if any answer differs from the first contestant's."""
    inputs, cotangents = workload.draw()
    with ExitStack() as stack:
        processes = {name: stack.enter_context(fresh_process(cache)) for name in contestants}
        for loading in [processes[name].submit(_load, name, workload, inputs, cotangents) for name in contestants]:
            loading.result()
        compiles = {name: process.submit(_first_call).result() for name, process in processes.items()}
        memory = {name: process.submit(_memory).result() for name, process in processes.items()}
        answers = {name: process.submit(_answer).result() for name, process in processes.items()}
        if differing := [name for name in contestants if not agree(answers[name], answers[contestants[0]])]:
            raise SystemExit(f"{workload.name}: {contestants[0]} disagrees with {' and '.join(differing)}.")
        times = alternate({name: partial(_turn_in, process) for name, process in processes.items()})
    return {name: Score(times[name], compiles[name], memory[name]) for name in contestants}


def speed_up(scores: dict[str, Score]) -> float:
    """The fastest peer's time over gradpipe's."""
    return min(score.seconds for name, score in scores.items() if name != "gradpipe") / scores["gradpipe"].seconds


def _turn_in(process: Executor) -> list[float]:
    return process.submit(_turn).result()


def _load(contestant: str, workload: Workload, inputs: Arrays, cotangents: Arrays) -> None:
    global _call
    _call = CONTESTANTS[contestant](workload, inputs, cotangents)


def _first_call() -> float:
    return seconds(_call)


def _memory() -> float:
    return call_megabytes(_call)


def _answer() -> list[NDArray[Any]]:
    return [np.asarray(x) for x in _call()]


def _turn() -> list[float]:
    return take_turn(_call)
