"""What the solvers lower: functions of one float64 vector, within a box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from gradpipe.fitting.sparse.normal import Solver

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
T = TypeVar("T")
FLOAT64_EPSILON = 2.0**-52


@dataclass(frozen=True)
class Loss:
    """For `lbfgs` and `adam`. `epsilon` is that of the narrowest float that the loss is computed in.

    `curvature(point, direction)` is the Hessian's product. Without it, differences of gradients stand in.
    `on_minibatch(point, step)` is the value and gradient on that step's share of the data.
    """

    value_and_gradient: Callable[[Vector], tuple[float, Vector]]
    epsilon: float = FLOAT64_EPSILON
    curvature: Callable[[Vector, Vector], Vector] | None = None
    on_minibatch: Callable[[Vector, int], tuple[float, Vector]] | None = None

    def value(self, point: Vector) -> float:
        return self.value_and_gradient(point)[0]

    def remembering(self) -> "Loss":
        """The methods and the stopping rules ask about the same point in turn; one evaluation answers them all."""
        return replace(self, value_and_gradient=_remember_last(self.value_and_gradient))


@dataclass(frozen=True)
class Residuals:
    """For any method. The loss is half the sum of their squares; the Jacobian has a row for each.

    `weighted_curvature(point, weights, direction)` is the product with the Hessian of their weighted sum.
    With a `sparse` solver for its normal equations, the Jacobian is a SciPy `csr_array`.
    """

    values: Callable[[Vector], Vector]
    jacobian: Callable[[Vector], Any]
    epsilon: float = FLOAT64_EPSILON
    weighted_curvature: Callable[[Vector, Vector, Vector], Vector] | None = None
    sparse: "Solver | None" = None

    def value(self, point: Vector) -> float:
        residuals = self.values(point)
        return float(residuals @ residuals) / 2

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        return self.value(point), self.values(point) @ self.jacobian(point)

    @property
    def curvature(self) -> Callable[[Vector, Vector], Vector] | None:
        if not (weighted := self.weighted_curvature):
            return None
        return lambda point, direction: (
            self.jacobian(point) @ direction @ self.jacobian(point) + weighted(point, self.values(point), direction)
        )

    def remembering(self) -> "Residuals":
        return replace(self, values=_remember_last(self.values), jacobian=_remember_last(self.jacobian))


Objective = Loss | Residuals


@dataclass(frozen=True)
class Box:
    """Bounds on each element, infinite where there is none."""

    lower: Vector
    upper: Vector

    @staticmethod
    def joining(boxes: Sequence["Box"]) -> "Box":
        return Box(np.concatenate([box.lower for box in boxes]), np.concatenate([box.upper for box in boxes]))

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def clip(self, point: Vector) -> Vector:
        return np.clip(point, self.lower, self.upper) if self.is_bounded else point


def is_finite(loss: float, derivative: Vector) -> bool:
    return bool(np.isfinite(loss) and np.isfinite(derivative).all())


def _remember_last(function: Callable[[Vector], T]) -> Callable[[Vector], T]:
    last: tuple[Vector, T] | None = None

    def remembered(point: Vector) -> T:
        nonlocal last
        if last is None or not np.array_equal(last[0], point):
            last = None  # so that two large results are never held at once
            last = point.copy(), function(point)
        return last[1]

    return remembered
