"""A fit under way: its state, and what counts as a gain. Nothing here depends on the units of the loss."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gradpipe.fitting.job import Options, StopReason
from gradpipe.fitting.objectives import FLOAT64_EPSILON, Box, Objective, Vector
from gradpipe.fitting.state import State

OnStep = Callable[[State], bool | None]

PATIENCE = 3  # one step that gains nothing is common in a narrow valley


class Finished(Exception):  # noqa: N818
    """Ends a fit, from however deep in SciPy's callbacks."""

    def __init__(self, reason: StopReason, warning: str | None = None) -> None:
        self.reason, self.warning = reason, warning


class Path:
    """Where the unknowns have been: their start, the greatest magnitude of each, and the loss as that grew."""

    def __init__(self, start: State) -> None:
        self.start, self._first_loss = start.point, start.loss
        self.reach = np.abs(start.point)
        self._doubled = self.reach.copy()
        self._losses = np.full((2, start.point.size), np.inf)  # at the last two doublings

    def extend(self, state: State) -> None:
        np.maximum(self.reach, np.abs(state.point), out=self.reach)
        if (grown := np.flatnonzero(self.reach > 2 * self._doubled)).size:
            self._doubled[grown] = self.reach[grown]
            self._losses[0, grown], self._losses[1, grown] = self._losses[1, grown], state.loss

    def runaways(self, state: State) -> NDArray[np.bool]:
        """The unknowns that are as far out as they have been, though doubling them gained next to nothing.

        Had it gained nothing at all, they would only be adrift among equal minima.
        """
        next_to_nothing = 1e-7 * min(abs(state.loss), self._first_loss - state.loss)
        earlier, later = self._losses
        is_creeping = (earlier - later > 1e-13 * abs(state.loss)) & (earlier - state.loss < next_to_nothing)
        runaways: NDArray[np.bool] = is_creeping & (np.abs(state.point) >= self._doubled)
        return runaways


class Descent:
    """A method proposes steps; this records them, and ends the fit when it is cancelled or out of steps."""

    def __init__(self, objective: Objective, state: State, box: Box, options: Options, on_step: OnStep) -> None:
        self.objective, self.state, self.box, self.options, self.on_step = objective, state, box, options, on_step
        self.precision = max(objective.epsilon, 1e-14)
        self.tolerance = self.precision if options.tolerance is None else options.tolerance
        self.path = Path(state)
        self.rounds = 0
        self._idle_steps = 0
        # A loss that tends to 0 never stops gaining, but a method hands over below this.
        self._as_good_as_zero = objective.epsilon**2 * min(abs(state.loss), 1)
        narrowest = np.finfo(np.float64 if objective.epsilon <= FLOAT64_EPSILON else np.float32)
        self._underflow = float(narrowest.tiny / narrowest.eps)

    @property
    def is_idle(self) -> bool:
        return self._idle_steps >= PATIENCE

    def accept(self, point: Vector, loss: float, moments: Vector | None = None) -> None:
        gain, self.state = self.state.loss - loss, self.state.advanced(point, loss, moments)
        has_gained = abs(gain) > max(self.negligible(self.tolerance), self._as_good_as_zero)
        self._idle_steps = 0 if has_gained else self._idle_steps + 1
        if self.options.minibatch is None:
            self.path.extend(self.state)
        if self.on_step(self.state):
            raise Finished("cancelled")
        if self.state.step >= self.options.max_steps:
            raise Finished("max_steps")

    def next_round(self) -> None:
        self.rounds, self._idle_steps = self.rounds + 1, 0

    def negligible(self, share: float | None = None) -> float:
        """That share of the loss; by default, what its precision hides."""
        return max((self.precision if share is None else share) * abs(self.state.loss), self._underflow)

    def sizes(self) -> Vector:
        return sizes(self.state.point, self.objective.epsilon)


def sizes(point: Vector, epsilon: float) -> Vector:
    """The unknowns' magnitudes, kept above 0."""
    size = np.abs(point)
    floor: float = epsilon**0.5 * size.max(initial=0) or 1
    return size + floor
