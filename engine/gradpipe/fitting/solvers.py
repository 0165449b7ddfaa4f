"""Runs a method on an objective, and says how it ended."""

from dataclasses import dataclass, field, replace

import numpy as np

from gradpipe.errors import Error
from gradpipe.fitting import newton
from gradpipe.fitting.constraints import Constraints, descend_within
from gradpipe.fitting.covariance import covariance, sparse_covariance
from gradpipe.fitting.descent import Descent, Finished, OnStep
from gradpipe.fitting.job import Job, Options, StopReason
from gradpipe.fitting.methods import METHODS
from gradpipe.fitting.objectives import Box, Matrix, Objective, Residuals, Vector, is_finite
from gradpipe.fitting.state import State
from gradpipe.fitting.unknowns import Unknowns

FAILURES: dict[StopReason, str] = {
    "not_finite_at_start": "the loss or its derivative is NaN or infinite at the start: start from another point",
    "diverged": "the loss or its derivative became NaN or infinite: add bounds, or lower adam's learning_rate",
    "infeasible": "no point that meets the constraints was found: loosen them, or start from another point",
}
WARNINGS: dict[StopReason, str] = {
    "max_steps": "the fit had not converged after max_steps steps: raise it, or start again from the solution",
    "stalled": "the fit did not converge: no step lowers the loss, though its gradient says that one should. "
    "Look for a kink or a NaN near the solution, and run check to test the derivatives",
}
TOO_FEW_RESIDUALS = "the covariance is infinite: the residuals are too few, or don't determine every unknown"
NOT_CURVED = "the covariance is infinite: the loss doesn't curve upward in every direction at the solution"
TOO_ENTANGLED = "there are no standard errors: the residuals tie so many unknowns together that J'J can't be factorised"
MOST_COVARIED = 4096  # unknowns of a sparse fit whose whole covariance is given unasked
MATRICES = 6  # copies of a dense Jacobian or a covariance that are held at once


@dataclass(frozen=True)
class Outcome:
    state: State
    stop_reason: StopReason
    covariance: Matrix | None = None
    warnings: list[str] = field(default_factory=list)
    violation: float | None = None
    standard_errors: Vector | None = None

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
            standard_errors={} if self.standard_errors is None else unknowns.unflatten(self.standard_errors),
            violation=self.violation,
            error=Error("arithmetic_error", FAILURES[reason]) if reason in FAILURES else None,
            warnings=self.warnings,
        )


@np.errstate(all="ignore")  # a trial point may overflow; the methods look for that themselves
def solve(
    objective: Objective,
    start: State,
    box: Box,
    options: Options,
    on_step: OnStep = lambda _: None,
    constraints: Constraints | None = None,
) -> Outcome:
    """Lowers the objective from `start`, which is first moved into the box.

    `on_step` gets the state after each step, and cancels the fit by returning True. `max_steps` counts the steps
    that `start` has behind it. Whatever the objective or `on_step` raises passes through.
    """
    objective = objective.remembering()
    point = box.clip(start.point)
    loss, gradient = objective.value_and_gradient(point)
    is_usable = constraints is None or is_finite(*constraints.outputs.value_and_gradient(point))
    if not (is_usable and is_finite(loss, gradient) and np.isfinite(point).all()):
        return Outcome(replace(start, point=point, loss=loss), "not_finite_at_start")
    history = start.history if start.history.size else np.array([loss])
    descent = Descent(objective, replace(start, point=point, loss=loss, history=history), box, options, on_step)
    end = descend_within(constraints, descent, _descend) if constraints else _descend(descent)

    state, reason = descent.state, end.reason
    warnings = [end.warning or WARNINGS[reason]] if reason in WARNINGS else []
    if options.minibatch:  # it has no other end, and its last loss was that of a few rows
        state, warnings = replace(state, loss=objective.value(state.point)), []
    outcome = Outcome(state, reason, None, warnings, constraints.violation(state.point) if constraints else None)
    if not options.gives_covariance or reason in FAILURES or reason == "cancelled":
        return outcome
    if isinstance(objective, Residuals) and objective.sparse:
        is_whole = options.covariance or point.size <= min(
            MOST_COVARIED, (objective.sparse.memory / 8 / MATRICES) ** 0.5
        )
        try:
            spread = sparse_covariance(objective, state, box, constraints, is_whole)
        except MemoryError:
            return replace(outcome, warnings=[*warnings, TOO_ENTANGLED])
    else:
        spread = covariance(objective, state, box, constraints)
    if np.isinf(spread).any():
        warnings.append(TOO_FEW_RESIDUALS if options.method == "least_squares" else NOT_CURVED)
    matrix, variances = (spread, np.diag(spread)) if spread.ndim == 2 else (None, spread)
    return replace(outcome, covariance=matrix, standard_errors=np.sqrt(np.maximum(variances, 0)))


def _descend(descent: Descent) -> Finished:
    """The method and Newton's take turns, until one of them ends the fit or a round gains nothing."""
    if descent.state.step >= descent.options.max_steps:
        return Finished("max_steps")
    try:
        while True:
            before = descent.state.loss
            _, gradient = descent.objective.value_and_gradient(descent.state.point)
            if descent.options.minibatch or gradient[descent.box.lower < descent.box.upper].any():
                METHODS[descent.options.method](descent)
            warning = newton.finish(descent)
            if descent.rounds and before - descent.state.loss <= 100 * descent.negligible():
                return Finished("stalled", warning)
            descent.next_round()
    except Finished as end:
        return end
