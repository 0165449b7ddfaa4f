"""Levenberg and Marquardt's method, with Nielsen's rule for the damping."""

import numpy as np

from gradpipe.fitting.curvature import Forecast, Mask
from gradpipe.fitting.descent import Descent, Finished
from gradpipe.fitting.objectives import Residuals, Vector
from gradpipe.fitting.sparse.normal import Solver, units_of

FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-4, 1e-15, 1e15
FLAT = 1e-10  # a damping that keeps rounding from moving along what the residuals leave open


def marquardt(descent: Descent, residuals: Residuals, solver: Solver) -> None:
    """Unknowns that press on a bound are held for a step, and the step is clipped."""
    box, damping = descent.box, FIRST_DAMPING
    while not descent.is_idle:
        point, (loss, gradient) = descent.state.point, residuals.value_and_gradient(descent.state.point)
        if not np.isfinite(gradient).all():
            raise Finished("diverged")
        jacobian = residuals.jacobian(point)
        units = units_of(jacobian, np.where(gradient > 0, point > box.lower, point < box.upper))
        growth, trial = 2, None
        while trial is None:
            if (step := solver.solve(jacobian, units, damping, -units * gradient)) is not None:
                if -(gradient * units) @ step <= descent.negligible():
                    return
                trial = box.clip(point + units * step)
                gain = loss - residuals.value(trial)
            if trial is None or not gain > 0:
                damping, growth, trial = damping * growth, 2 * growth, None
            if damping > MOST_DAMPING:
                return
        expected = -gradient @ (trial - point) - np.sum((jacobian @ (trial - point)) ** 2) / 2
        damping = max(damping * np.clip(1 - (2 * gain / expected - 1) ** 3, 0.1, 2), LEAST_DAMPING)
        del jacobian  # before the next is made
        descent.accept(trial, residuals.value(trial))


def gauss_newton(residuals: Residuals, point: Vector, free: Mask) -> Forecast | None:
    """For the free unknowns. None if a column happens to be 0 here."""
    assert residuals.sparse
    jacobian, (_, gradient) = residuals.jacobian(point), residuals.value_and_gradient(point)
    units, is_read = units_of(jacobian, free), np.zeros_like(free)
    is_read[jacobian.indices] = True
    if (free & is_read & ~(units > 0)).any():
        return None
    if (step := residuals.sparse.solve(jacobian, units, FLAT, -units * gradient)) is None:
        return None
    return Forecast((units * step)[free], -float(gradient @ (units * step)) / 2, np.where(is_read, units, 1)[free])
