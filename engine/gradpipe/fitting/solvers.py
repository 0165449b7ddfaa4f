"""Runs a method on an objective, and says how it ended."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gradpipe.errors import Error
from gradpipe.fitting.descent import Descent, Finished, OnStep
from gradpipe.fitting.job import Job, Options, StopReason
from gradpipe.fitting.methods import METHODS
from gradpipe.fitting.objectives import Box, Loss, Matrix, Objective, Residuals, Vector, is_finite
from gradpipe.fitting.state import State
from gradpipe.fitting.unknowns import Unknowns

T = TypeVar("T")

FAILURES: dict[StopReason, str] = {
    "not_finite_at_start": "the loss or its derivative is NaN or infinite at the start: start from another point",
    "diverged": "the loss or its derivative became NaN or infinite: add bounds, or lower adam's learning_rate",
}
WARNINGS: dict[StopReason, str] = {
    "max_steps": "the fit had not converged after max_steps steps: raise it, or start again from the solution",
    "stalled": "the fit did not converge: no step lowers the loss, though its gradient says that one should. "
    "Look for a kink or a NaN near the solution, and run check to test the derivatives",
}
NO_COVARIANCE = "the covariance is infinite: the residuals are too few, or don't determine every unknown"


@dataclass(frozen=True)
class Outcome:
    state: State
    stop_reason: StopReason
    covariance: Matrix | None = None
    warnings: list[str] = field(default_factory=list)

    def job(self, id: str, unknowns: Unknowns) -> Job:
        state, reason = self.state, self.stop_reason
        return Job(
            id=id,
            status="failed" if reason in FAILURES else "cancelled" if reason == "cancelled" else "succeeded",
            step=state.step,
            loss=state.loss if np.isfinite(state.loss) else None,
            history=state.history.tolist(),
            history_stride=state.history_stride,
            stop_reason=reason,
            solution=unknowns.unflatten(state.point),
            covariance=self.covariance,
            error=Error("arithmetic_error", FAILURES[reason]) if reason in FAILURES else None,
            warnings=self.warnings,
        )


@np.errstate(all="ignore")  # a trial point may overflow; the methods look for that themselves
def solve(objective: Objective, start: State, box: Box, options: Options, on_step: OnStep = lambda _: None) -> Outcome:
    """Lowers the objective from `start`, which is first moved into the box.

    `on_step` gets the state after each step, and cancels the fit by returning True. `max_steps` counts the steps
    that `start` has behind it. Whatever the objective or `on_step` raises passes through.
    """
    objective = _remembering(objective)
    point = box.clip(start.point)
    loss, gradient = objective.value_and_gradient(point)
    if not (is_finite(loss, gradient) and np.isfinite(point).all()):
        return Outcome(replace(start, point=point, loss=loss), "not_finite_at_start")
    history = start.history if start.history.size else np.array([loss])
    descent = Descent(objective, replace(start, point=point, loss=loss, history=history), box, options, on_step)
    reason = _descend(descent, gradient)

    warnings = [WARNINGS[reason]] if reason in WARNINGS else []
    if options.method != "least_squares" or reason in FAILURES or reason == "cancelled":
        return Outcome(descent.state, reason, warnings=warnings)
    assert isinstance(objective, Residuals)
    covariance = _covariance(objective, descent.state, box.lower < box.upper)
    return Outcome(descent.state, reason, covariance, warnings + [NO_COVARIANCE] * bool(np.isinf(covariance).any()))


def _descend(descent: Descent, gradient: Vector) -> StopReason:
    if not gradient[descent.box.lower < descent.box.upper].any():
        return "converged"
    if descent.state.step >= descent.options.max_steps:
        return "max_steps"
    try:
        METHODS[descent.options.method](descent)
    except Finished as end:
        return end.reason
    return "converged" if descent.at_minimum() else "stalled"


def _covariance(residuals: Residuals, state: State, free: NDArray[np.bool]) -> Matrix:
    """inverse(J'J) times the residual variance; 0 for an unknown that equal bounds hold still."""
    jacobian = residuals.jacobian(state.point)[:, free]
    count, unknowns = jacobian.shape
    lengths = np.linalg.norm(jacobian, axis=0)
    block = np.full((unknowns, unknowns), np.inf)
    if count > unknowns > 0 and lengths.all():
        # With unit columns, the rank doesn't depend on the unknowns' units.
        _, singular, directions = np.linalg.svd(jacobian / lengths, full_matrices=False)
        if singular[-1] > 4 * residuals.epsilon * singular[0]:
            root = directions / singular[:, None] / lengths
            block = root.T @ root * (2 * state.loss / (count - unknowns))
    covariance = np.zeros((free.size, free.size))
    covariance[np.ix_(free, free)] = block
    return covariance


def _remembering(objective: Objective) -> Objective:
    """The methods and the stopping rules ask about the same point in turn; one evaluation answers them all."""
    if isinstance(objective, Loss):
        return replace(objective, value_and_gradient=_remember_last(objective.value_and_gradient))
    return replace(objective, values=_remember_last(objective.values), jacobian=_remember_last(objective.jacobian))


def _remember_last(function: Callable[[Vector], T]) -> Callable[[Vector], T]:
    last: tuple[Vector, T] | None = None

    def remembered(point: Vector) -> T:
        nonlocal last
        if last is None or not np.array_equal(last[0], point):
            last = point.copy(), function(point)
        return last[1]

    return remembered
