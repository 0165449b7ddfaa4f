"""Random numbers as pure functions of two integers. `gradpipe.ir.philox` defines them."""

import math

from gradpipe.cpu.maths.formats import DOUBLE, Format
from gradpipe.cpu.maths.gaussian import erfinv_ratio
from gradpipe.cpu.maths.lanes import Real, Word
from gradpipe.ir.philox import KEY_STEPS, MULTIPLIERS, ROUNDS, WORD


def _philox(seed: Word, n: Word) -> tuple[Word, Word]:
    """Words 0 and 1, and words 2 and 3, each pair as 64 bits.

    A word lives in the low half of a lane. The high half is left as it falls, since a widening multiply ignores it.
    """
    a, b, c, d = n, n >> 32, n.like(0), n.like(0)
    key_low, key_high = seed, seed >> 32
    for _ in range(ROUNDS):
        first, second = (a & WORD) * MULTIPLIERS[0], (c & WORD) * MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ key_low, second, (first >> 32) ^ d ^ key_high, first
        key_low, key_high = key_low + KEY_STEPS[0], key_high + KEY_STEPS[1]
    return (a << 32) | (b & WORD), (c << 32) | (d & WORD)


def uniform(format: Format, seed: Word, n: Word) -> Real:
    bits, _ = _philox(seed, n)
    precision = format.fraction_bits + 1
    return (bits >> (64 - precision)).to(format) * 2.0**-precision


def normal(format: Format, seed: Word, n: Word) -> Real:
    _, bits = _philox(seed, n)
    x = ((bits >> 11) | 1).to(DOUBLE).fma(2.0**-52, -1)
    gap = (1 - x) * (1 + x)
    return (x * math.sqrt(2)).to(format) * erfinv_ratio(gap.to(format))
