"""Races gradpipe against JAX and torch.compile on a GPU, with the data already there. Run it on an idle one."""

import argparse
import os
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from benchmarks.measuring import compare, print_header, print_row, run_fresh
from benchmarks.race.contestants import CONTESTANTS, Call, agree
from benchmarks.race.workloads import WORKLOADS, Workload

import gradpipe
from gradpipe.results import Arrays

PEERS = ["jax", "torch.compile"]


def with_gradpipe(workload: Workload, inputs: Arrays, cotangents: Arrays) -> Call:
    import torch

    compiled = gradpipe.compile(workload.pipeline, "cuda")
    given, seeds = (
        {name: torch.tensor(x) if x.ndim else x for name, x in each.items()} for each in (inputs, cotangents)
    )

    def call() -> Sequence[Any]:
        result = compiled.gradient(given, seeds)
        return result.outputs[workload.output], *(result.gradients[name] for name in workload.wrt)

    return call


def race(name: str, scale: float) -> dict[str, float]:
    """Each contestant's median seconds. All multiply matrices in full `float32`, not in TensorFloat-32."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the three share the device
    import jax
    import torch

    if jax.default_backend() != "gpu" or not torch.cuda.is_available():
        raise SystemExit("The race needs a GPU, and the CUDA builds of JAX and PyTorch.")
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.set_default_device("cuda")

    workload = WORKLOADS[name]
    data = workload, *workload.draw(scale)
    queue = CONTESTANTS["torch.compile"](*data)

    def with_torch() -> Sequence[Any]:
        answer = queue()
        torch.cuda.synchronize()
        return answer

    calls = {"gradpipe": with_gradpipe(*data), "jax": CONTESTANTS["jax"](*data), "torch.compile": with_torch}
    answers = {who: [np.asarray(x.cpu() if torch.is_tensor(x) else x) for x in call()] for who, call in calls.items()}
    if differing := [peer for peer in PEERS if not agree(answers[peer], answers["gradpipe"])]:
        raise SystemExit(f"{name}: gradpipe disagrees with {' and '.join(differing)}.")
    return compare(**calls)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_race", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--scale", type=float, default=4, help="times the sizes of the race on the CPU; default: 4")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}")

    speed_ups = []
    print_header("milliseconds", "gradpipe", *PEERS, "speed-up over the fastest peer")
    for name in options.names or WORKLOADS:
        times = run_fresh(race, name, options.scale)
        speed_ups.append(min(times[peer] for peer in PEERS) / times["gradpipe"])
        print_row(name, *(1e3 * seconds for seconds in times.values()), speed_ups[-1])
    print_row("geometric mean", "", *[""] * len(PEERS), statistics.geometric_mean(speed_ups))


if __name__ == "__main__":
    main()
