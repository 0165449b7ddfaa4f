"""The stopping rules that all methods share. None depends on the units of the loss."""

from collections.abc import Callable

import numpy as np

from gradpipe.fitting.job import Options, StopReason
from gradpipe.fitting.objectives import Box, Objective, Vector, is_finite
from gradpipe.fitting.state import State

OnStep = Callable[[State], bool | None]

ROUNDING_NOISE = 100  # a computed loss is good to about this many epsilons


class Finished(Exception):  # noqa: N818
    """Ends a method, from however deep in SciPy's callbacks."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Descent:
    """A fit under way. A method proposes steps; this records them, and ends the method when it is time."""

    def __init__(self, objective: Objective, state: State, box: Box, options: Options, on_step: OnStep) -> None:
        self.objective, self.state, self.box, self.options, self.on_step = objective, state, box, options, on_step
        self.tolerance = max(objective.epsilon, 1e-14) if options.tolerance is None else options.tolerance

    def accept(self, point: Vector, loss: float, moments: Vector | None = None) -> None:
        change = abs(self.state.loss - loss)
        self.state = self.state.advanced(point, loss, moments)
        if self.on_step(self.state):
            raise Finished("cancelled")
        if change < self.tolerance * self._loss_scale() and self.at_minimum():
            raise Finished("converged")
        if self.state.step >= self.options.max_steps:
            raise Finished("max_steps")

    def at_minimum(self) -> bool:
        """Whether going straight downhill would gain no more than the tolerance, or than rounding hides.

        Steps also get small at a kink, beside a NaN, or with a wrong derivative or learning rate. To tell those
        apart, this measures the curvature along the gradient, and predicts the gain from a parabola.
        """
        point, epsilon = self.state.point, self.objective.epsilon
        _, gradient = self.objective.value_and_gradient(point)
        size = np.abs(point) + epsilon**0.5 * (np.abs(point).max(initial=0) or 1)
        room = np.where(gradient > 0, point - self.box.lower, self.box.upper - point)
        downhill = np.where(room > epsilon**0.75 * size, -gradient * size, 0)
        if not downhill.any():
            return True
        trial = self.box.clip(point + epsilon**0.5 * size * (downhill / np.abs(downhill).max()))
        trial_loss, trial_gradient = self.objective.value_and_gradient(trial)
        slope, curvature = gradient @ (trial - point), (trial_gradient - gradient) @ (trial - point)
        negligible = max(self.tolerance, ROUNDING_NOISE * epsilon) * self._loss_scale()
        if not is_finite(trial_loss, trial_gradient):
            return False
        if curvature <= 0:  # no parabola, so judge by a move as large as the point itself
            return bool(-slope <= negligible * epsilon**0.5)
        distance = -slope / curvature * epsilon**0.5  # to the parabola's lowest point, relative to `size`
        return bool(slope**2 / (2 * curvature) <= negligible or distance <= ROUNDING_NOISE * epsilon)

    def _loss_scale(self) -> float:
        """The loss, with a floor for one that tends to 0."""
        return max(abs(self.state.loss), self.objective.epsilon**2 * min(abs(float(self.state.history[0])), 1))
