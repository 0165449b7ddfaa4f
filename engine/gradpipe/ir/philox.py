"""The definition of `uniform(seed, n)` and `normal(seed, n)`. Users rely on these streams: never change them.

Both read one block of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
1, 2, 3"). With `seed` and `n` as 64-bit two's complement, the key is (seed's low word, seed's high word) and the
counter is (n's low word, n's high word, 0, 0). Of the block's words w0 to w3:

- `uniform` is the top 53 bits (float64) or 24 bits (float32) of w0 * 2^32 + w1, as a binary fraction.
- `normal` is the standard normal quantile of (k + 1/2) / 2^52, where k is the top 52 bits of w2 * 2^32 + w3.

So the two are independent even for the same arguments, and each is the same in both widths up to rounding.
"""

from statistics import NormalDist

import numpy as np

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
WORD = 0xFFFFFFFF

Block = tuple[int, int, int, int]


def philox(counter: Block, key: tuple[int, int]) -> Block:
    a, b, c, d = counter
    key_low, key_high = key
    for _ in range(ROUNDS):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ key_low, second & WORD, (first >> 32) ^ d ^ key_high, first & WORD
        key_low, key_high = (key_low + KEY_STEPS[0]) & WORD, (key_high + KEY_STEPS[1]) & WORD
    return a, b, c, d


def uniform(seed: int, n: int, dtype: str) -> float:
    high, low, _, _ = _block(int(seed), int(n))
    precision = {"float32": 24, "float64": 53}[dtype]
    return ((high << 32 | low) >> (64 - precision)) * 2.0**-precision


def normal(seed: int, n: int, dtype: str) -> float:
    _, _, high, low = _block(int(seed), int(n))
    probability = (((high << 32 | low) >> 12) + 0.5) * 2.0**-52
    return float(np.dtype(dtype).type(NormalDist().inv_cdf(probability)))


def _block(seed: int, n: int) -> Block:
    return philox((n & WORD, n >> 32 & WORD, 0, 0), (seed & WORD, seed >> 32 & WORD))
