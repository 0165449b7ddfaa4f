"""The stopping rules that all methods share. None depends on the units of the loss."""

from collections.abc import Callable

import numpy as np

from gradpipe.fitting.job import Options, StopReason
from gradpipe.fitting.objectives import Box, Objective, Vector, is_finite
from gradpipe.fitting.state import State

OnStep = Callable[[State], bool | None]

PATIENCE = 3  # one step that gains nothing is common in a narrow valley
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
        self._idle_steps = 0

    def accept(self, point: Vector, loss: float, moments: Vector | None = None) -> None:
        before, self.state = self.state, self.state.advanced(point, loss, moments)
        self._idle_steps = 0 if self.gained_on(before) else self._idle_steps + 1
        if self.on_step(self.state):
            raise Finished("cancelled")
        if self._idle_steps >= PATIENCE and self.at_minimum():
            raise Finished("converged")
        if self.state.step >= self.options.max_steps:
            raise Finished("max_steps")

    def gained_on(self, earlier: State) -> bool:
        return abs(earlier.loss - self.state.loss) > self._negligible(self.tolerance)

    def sizes(self) -> Vector:
        """The unknowns' magnitudes, kept above 0."""
        size = np.abs(self.state.point)
        floor: float = self.objective.epsilon**0.5 * (size.max(initial=0) or 1)
        return size + floor

    def at_minimum(self) -> bool:
        """Whether going straight downhill would gain no more than the tolerance, or than rounding hides.

        Steps also get small at a kink, beside a NaN, or with a wrong derivative or learning rate. To tell those
        apart, this measures the curvature along the gradient, and predicts the gain from a parabola.
        """
        point, size, epsilon = self.state.point, self.sizes(), self.objective.epsilon
        _, gradient = self.objective.value_and_gradient(point)
        room = np.where(gradient > 0, point - self.box.lower, self.box.upper - point)
        downhill = np.where(room > epsilon**0.75 * size, -gradient * size, 0)
        if not downhill.any():
            return True
        trial = self.box.clip(point + epsilon**0.5 * size * (downhill / np.abs(downhill).max()))
        trial_loss, trial_gradient = self.objective.value_and_gradient(trial)
        slope, curvature = gradient @ (trial - point), (trial_gradient - gradient) @ (trial - point)
        negligible = self._negligible(max(self.tolerance, ROUNDING_NOISE * epsilon))
        if not is_finite(trial_loss, trial_gradient):
            return False
        if curvature <= 0:  # no parabola, so judge by a move as large as the point itself
            return bool(-slope <= negligible * epsilon**0.5)
        distance = -slope / curvature * epsilon**0.5  # to the parabola's lowest point, relative to `size`
        return bool(slope**2 / (2 * curvature) <= negligible or distance <= ROUNDING_NOISE * epsilon)

    def _negligible(self, share: float) -> float:
        """That share of the loss, with a floor for a loss that tends to 0."""
        floor = self.objective.epsilon**2 * min(abs(float(self.state.history[0])), 1)
        return max(share * abs(self.state.loss), floor)
