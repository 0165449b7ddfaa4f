"""Prints the table of docs/accuracy.md: each function's largest error, and its speed beside NumPy's or SciPy's.

python benchmarks/accuracy.py [--samples 40000] [FUNCTION ...]
"""

import argparse
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from maths_kernels import HOST, PROCESSORS, Kernel
from maths_reference import REFERENCES, Sample

DTYPES = "float32", "float64"
ELEMENTS = 32_768  # enough to hide the cost of a call, and few enough to stay in cache
LOOP_BYTES = 128 if "avx512f" in HOST else 64  # two registers
PEERS = {
    "sigmoid": special.expit,
    "lgamma": special.gammaln,
    **{f"polygamma{order}": partial(special.polygamma, order) for order in (1, 2, 3)},
}


def largest_error(name: str, dtype: str, samples: int) -> float:
    sample = Sample(name, dtype, samples)
    return max(sample.errors(Kernel(name, dtype, 8, each)(*sample.arguments)).max() for each in PROCESSORS)


def speedup(name: str, dtype: str) -> float:
    reference, random = REFERENCES[name], np.random.default_rng(0)
    low, high = reference.dense[0]
    x = random.uniform(low, high, ELEMENTS).astype(dtype)
    arguments, out = [x, x[::-1].copy()][: 2 if reference.second else 1], np.empty_like(x)
    kernel = Kernel(name, dtype, LOOP_BYTES // x.itemsize)
    ours = partial(kernel.run, x.ctypes.data, arguments[-1].ctypes.data, out.ctypes.data, ELEMENTS // kernel.lanes)
    theirs = partial(PEERS.get(name) or getattr(np, name, None) or getattr(special, name), *arguments)
    return min(timeit.repeat(theirs, number=3, repeat=20)) / min(timeit.repeat(ours, number=3, repeat=20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(REFERENCES))
    parser.add_argument("--samples", type=int, default=40_000)
    options = parser.parse_args()
    print("| function | ulp, `float32` | ulp, `float64` | speed-up, `float32` | speed-up, `float64` |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in options.functions:
        figures = [largest_error(name, dtype, options.samples) for dtype in DTYPES]
        figures += [speedup(name, dtype) for dtype in DTYPES]
        print(f"| `{name}` | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
