"""A matrix of derivatives, known by its products. A complex array counts as its `as_real` view."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.autodiff.directions import MOST_DIRECTIONS
from gradpipe.errors import Error
from gradpipe.results import Arrays

Integers = NDArray[Any]
Bits = NDArray[np.uint64]


@dataclass(frozen=True)
class Side:
    """The rows or the columns: the elements of arrays like these, numbered end to end."""

    arrays: Arrays

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = accumulate(array.size for array in self.arrays.values())
        return {name: slice(end - like.size, end) for (name, like), end in zip(self.arrays.items(), ends, strict=True)}

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())


@dataclass(frozen=True)
class Sweep:
    """The matrix, or its transpose. `run` takes a seed like each source, and gives a result like each target.

    Both have a last axis, of directions. `run_bits` is the same for `autodiff.reach`, without that axis.
    """

    sources: Side
    targets: Side
    run: Callable[[Sequence[NDArray[Any]]], Arrays]
    run_bits: Callable[[Sequence[NDArray[Any]]], Sequence[NDArray[Any]]]

    def along(self, colours: Integers, directions: range) -> Arrays:
        """By target, a matrix with a column for each direction. Direction k is 1 in the sources of colour k."""
        seeds = []
        for like, span in zip(self.sources.arrays.values(), self.sources.spans.values(), strict=True):
            own = colours[span] - directions.start
            (seeded,) = np.nonzero((own >= 0) & (own < len(directions)))
            seeds.append(seed := np.zeros((*like.shape, len(directions)), like.dtype))
            seed.reshape(-1)[seeded * len(directions) + own[seeded]] = 1
        try:
            results = self.run(seeds)
        except Error as error:
            if error.code != "too_large" or not (half := len(directions) // 2):
                raise
            first, second = self.along(colours, directions[:half]), self.along(colours, directions[half:])
            return {name: np.hstack([first[name], second[name]]) for name in first}
        return {name: np.asarray(result).reshape(-1, len(directions)) for name, result in results.items()}

    def reach(self, bits: Bits) -> Bits:
        """For each target, the union of the bits of the sources that it may depend on."""
        spans = self.sources.spans
        seeds = [bits[spans[name]].view(np.int64).reshape(like.shape) for name, like in self.sources.arrays.items()]
        return np.concatenate([result.ravel() for result in self.run_bits(seeds)]).view(np.uint64)


@dataclass(frozen=True)
class Matrix:
    name: str
    by_columns: Sweep
    by_rows: Sweep
    complex_names: Collection[str]

    @property
    def rows(self) -> Side:
        return self.by_columns.targets

    @property
    def columns(self) -> Side:
        return self.by_columns.sources


def batches(count: int) -> Iterator[range]:
    """Of directions. They have one length, so that one compiled program serves them; the last may pass the count."""
    if count:
        length = -(-count // -(-count // MOST_DIRECTIONS))
        yield from (range(start, start + length) for start in range(0, count, length))
