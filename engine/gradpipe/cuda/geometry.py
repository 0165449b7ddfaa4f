"""The sizes that shape kernels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Geometry:
    """`block` is a power of four, so that a contraction's threads make a square.

    A loop of at most `short` steps isn't worth sharing out, and a reduction is split only while each thread keeps
    `grain` terms. In a contraction a thread holds `tile` by `tile` sums and takes `depth` terms between barriers.
    A `float32` sum starts afresh every `run` terms. Fewer threads are launched if their private tensors would
    pass `scratch_bytes`.
    """

    block: int = 256
    warp: int = 32
    short: int = 8
    grain: int = 16
    tile: int = 4
    depth: int = 16
    run: int = 256
    scratch_bytes: int = 128 * 2**20

    @property
    def levels(self) -> int:
        """Of a tree over a block's threads."""
        return self.block.bit_length() - 1


HARDWARE = Geometry()

# The simulator starts a Python thread for each of a block's. Tiny inputs still take every path.
SIMULATED = Geometry(block=4, warp=2, short=2, grain=2, tile=2, depth=4, run=4)
