"""Where sampling stands: enough to report it, and to go on from it in another process."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gradpipe.results import Arrays


@dataclass(frozen=True)
class Progress:
    """`step` counts the draws of all chains, with their warm-up. `chains` holds the arrays of each finished chain.

    A chain follows from its seed, so one that was interrupted starts again, and gives the draws that it would have.
    """

    step: int = 0
    chains: dict[int, Arrays] = field(default_factory=dict)

    def to_arrays(self) -> Arrays:
        parts = {f"{number}/{name}": array for number, chain in self.chains.items() for name, array in chain.items()}
        return {"step": np.asarray(self.step), **parts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        chains: dict[int, Arrays] = {}
        for key, array in arrays.items():
            number, _, name = key.partition("/")
            if name:
                chains.setdefault(int(number), {})[name] = array
        return cls(int(arrays["step"]), chains)
