"""The strict device catches what it is there to catch."""

import pytest

from gradpipe.cuda.geometry import SIMULATED
from gradpipe.cuda.kernels import Kernel

from .strict import RaceError, Strict


def launch(*lines, blocks=1):
    device = Strict(SIMULATED, 2)
    source = "".join(["def kernel(status, a):\n    t = cuda.threadIdx.x\n", *(f"    {line}\n" for line in lines)])
    memory = [device.allocate(64) for _ in range(2)]
    device.allocations[memory[0]][:] = 0
    device.load(Kernel(source, ("int64", "int64"), 4), b"")(blocks, memory)


def test_a_barrier_orders_a_block():
    launch("a[t] = t", "cuda.syncthreads()", "atomic_add(a, 4, a[3 - t])")


@pytest.mark.parametrize(
    ("lines", "blocks"),
    [
        (["a[0] = t"], 1),
        (["a[t] = a[3 - t] + t"], 1),
        (["a[t] = t", "cuda.syncthreads()", "x = a[3 - t]"], 2),
        (["a[t] = t", "cuda.syncthreads()", "x = fetch(a, t)"], 1),
        (["atomic_add(a, 0, 1)", "x = a[0]"], 1),
        (["if t: cuda.syncthreads()"], 1),
        (["if t: cuda.syncthreads()", "else: cuda.syncthreads()"], 1),
    ],
)
def test_a_race_is_refused(lines, blocks):
    with pytest.raises(RaceError):
        launch(*lines, blocks=blocks)
