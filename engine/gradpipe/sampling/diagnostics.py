"""Effective sample sizes and R-hat, as defined by Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

They are ArviZ's numbers, but for all elements at once: one at a time takes longer than the sampling.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special, stats

from gradpipe.results import Arrays

Chains = NDArray[Any]  # by element, chain and draw
STATISTICS = "mean", "sd", "ess_bulk", "ess_tail", "r_hat"
VALUES_AT_ONCE = 2**18


@np.errstate(all="ignore")
def summarise(draws: NDArray[Any]) -> Arrays:
    """From `[chains, draws, ...]`. An element that never varies has NaN for its sizes and its R-hat."""
    chains, length, *shape = draws.shape
    elements, count = draws.reshape(chains, length, -1), max(VALUES_AT_ONCE // (chains * length), 1)
    table = np.empty((len(STATISTICS), elements.shape[2]))
    for start in range(0, elements.shape[2], count):
        part = np.moveaxis(elements[:, :, start : start + count], 2, 0)
        table[:, start : start + count] = _statistics(np.ascontiguousarray(part, np.float64))
    return {name: row.reshape(shape) for name, row in zip(STATISTICS, table, strict=True)}


def _statistics(chains: Chains) -> list[NDArray[Any]]:
    half, pooled = chains.shape[2] // 2, (1, 2)
    halves = np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)
    low, high = np.quantile(chains, (0.05, 0.95), pooled, keepdims=True)
    scores, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves, pooled, keepdims=True)))
    tail = np.fmin(_effective_size(halves <= low), _effective_size(halves <= high))
    r_hat = np.fmax(_r_hat(scores), _r_hat(folded))
    return [chains.mean(pooled), chains.std(pooled, ddof=1), _effective_size(scores), tail, r_hat]


def _normal_scores(chains: Chains) -> Chains:
    ranks = stats.rankdata(chains.reshape(len(chains), -1), axis=1)
    scores: Chains = special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(chains.shape)
    return scores


def _variances(chains: Chains) -> tuple[NDArray[Any], NDArray[Any]]:
    """Within the chains, and in all."""
    within, length = chains.var(2, ddof=1).mean(1), chains.shape[2]
    return within, within * (length - 1) / length + chains.mean(2).var(1, ddof=1)


def _r_hat(chains: Chains) -> NDArray[Any]:
    within, total = _variances(chains)
    ratio: NDArray[Any] = np.sqrt(total / within)
    return ratio


def _effective_size(chains: Chains) -> NDArray[Any]:
    """Correlations are summed in pairs of lags, for as long as those are positive and falling (Geyer, 1992)."""
    _, count, length = chains.shape
    within, total = (each[:, None] for each in _variances(chains))
    padded = fft.next_fast_len(2 * length, real=True)
    power = np.abs(fft.rfft(chains - chains.mean(2, keepdims=True), padded)) ** 2
    correlation = 1 - (within - fft.irfft(power.mean(1), padded)[:, :length] / length) / total
    correlation[:, 0] = 1
    even, odd = correlation[:, 0 : length - 1 : 2], correlation[:, 1::2]
    counts = np.logical_and.accumulate(even + odd > 0, axis=1)
    counts[:, -1] = False
    following = np.take_along_axis(even, counts.sum(1, keepdims=True), 1)[:, 0]
    time = 2 * np.sum(np.minimum.accumulate(even + odd, axis=1), axis=1, where=counts) - 1 + np.maximum(following, 0)
    return np.where(total[:, 0] > 0, count * length / np.maximum(time, 1 / np.log10(count * length)), np.nan)
