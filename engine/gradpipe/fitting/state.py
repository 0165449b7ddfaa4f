"""Where a fit stands after a step: enough to report it, and to go on from it in another process."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from gradpipe.fitting.objectives import Vector
from gradpipe.results import Arrays

LONGEST_HISTORY = 16_384


def _empty() -> Vector:
    return np.empty(0)


@dataclass(frozen=True)
class State:
    """`State(point)` is a start. Solvers never change a state's arrays, so a callback may keep them.

    Adam resumes exactly. The other methods resume from the point, and learn its curvature again.
    `moments` has two rows: Adam's mean gradient and mean square, or the constraints' multipliers and weights.
    """

    point: Vector
    step: int = 0
    loss: float = np.nan
    history: Vector = field(default_factory=_empty)
    history_stride: int = 1
    moments: Vector = field(default_factory=_empty)

    def advanced(self, point: Vector, loss: float, moments: Vector | None = None) -> "State":
        step, history, stride = self.step + 1, self.history, self.history_stride
        if step % stride == 0:
            history = np.append(history, loss)
        if len(history) > LONGEST_HISTORY:
            history, stride = history[::2].copy(), 2 * stride
        return State(point, step, loss, history, stride, self.moments if moments is None else moments)

    def to_arrays(self) -> Arrays:
        """As tensors, for `gradpipe.wire` or `numpy.savez`."""
        return {part.name: np.asarray(getattr(self, part.name)) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        parts: dict[str, Any] = {name: array.copy() if array.ndim else array.item() for name, array in arrays.items()}
        return cls(**parts)
