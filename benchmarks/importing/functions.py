"""The race's JAX forms, imported, against JAX itself: `python -m benchmarks.importing.functions [NAME...]`."""

import statistics
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from benchmarks.measuring import compare, print_header, print_row, run_fresh
from benchmarks.race import jax_forms
from benchmarks.race.contestants import agree, counts, with_jax
from benchmarks.race.workloads import WORKLOADS

import gradpipe
from gradpipe.bridges.jax import from_jax


def measure(names: Sequence[str]) -> None:
    speed_ups = []
    for name in names:
        times = compare(**contestants(name))
        speed_ups.append(times["jax"] / times["imported"])
        print_row(name, 1000 * times["imported"], 1000 * times["jax"], speed_ups[-1])
    print_row("geometric mean", "", "", statistics.geometric_mean(speed_ups))


def contestants(name: str) -> dict[str, Any]:
    workload = WORKLOADS[name]
    inputs, cotangents = workload.draw()
    arrays, cotangent = {key: x for key, x in inputs.items() if key not in counts(inputs)}, cotangents[workload.output]
    with jax.enable_x64(cotangent.dtype == np.float64):
        pipeline, weights = from_jax(partial(getattr(jax_forms, name), **counts(inputs)), **arrays)
    compiled, theirs = gradpipe.compile(pipeline, "cpu"), with_jax(workload, inputs, cotangents)

    def ours() -> Sequence[Any]:
        result = compiled.gradient(weights | arrays, {"out": cotangent}, workload.wrt)
        return result.outputs["out"], *(result.gradients[key] for key in workload.wrt)

    assert agree(ours(), theirs()), name
    return {"imported": ours, "jax": theirs}


if __name__ == "__main__":
    print_header("milliseconds", "imported", "jax", "speed-up")
    run_fresh(measure, sys.argv[1:] or list(WORKLOADS))
