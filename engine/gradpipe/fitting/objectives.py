"""What the solvers lower: functions of one float64 vector, within a box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
FLOAT64_EPSILON = 2.0**-52


@dataclass(frozen=True)
class Loss:
    """For `lbfgs` and `adam`. `epsilon` is that of the narrowest float that the loss is computed in."""

    value_and_gradient: Callable[[Vector], tuple[float, Vector]]
    epsilon: float = FLOAT64_EPSILON


@dataclass(frozen=True)
class Residuals:
    """For any method. The loss is half the sum of their squares; the Jacobian has a row for each."""

    values: Callable[[Vector], Vector]
    jacobian: Callable[[Vector], Matrix]
    epsilon: float = FLOAT64_EPSILON

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        residuals = self.values(point)
        return float(residuals @ residuals) / 2, residuals @ self.jacobian(point)


Objective = Loss | Residuals


@dataclass(frozen=True)
class Box:
    """Bounds on each element, infinite where there is none."""

    lower: Vector
    upper: Vector

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def clip(self, point: Vector) -> Vector:
        return np.clip(point, self.lower, self.upper)


def is_finite(loss: float, derivative: Vector) -> bool:
    return bool(np.isfinite(loss) and np.isfinite(derivative).all())
