"""The methods. Each takes steps until its descent ends it, or returns when it can find no lower point.

SciPy's own tests of convergence are turned off: they are absolute, so they stop a small loss at its start.
"""

from collections.abc import Callable
from itertools import count

import numpy as np
import scipy  # loads `optimize` on first use, which a client never reaches

from gradpipe.fitting.descent import Descent, Finished
from gradpipe.fitting.job import Method
from gradpipe.fitting.objectives import FLOAT64_EPSILON, Matrix, Residuals, Vector, is_finite

UNLIMITED = 2**31 - 1
ADAM_DECAY = np.array([[0.9], [0.999]])
ADAM_EPSILON = 1e-8


def lbfgs(descent: Descent) -> None:
    """L-BFGS-B. It stops short when the unknowns differ widely in size, so it restarts with each as its own unit."""
    _lbfgs_in_units(descent, np.ones_like(descent.state.point))
    while True:
        before = descent.state
        _lbfgs_in_units(descent, np.exp2(np.round(np.log2(descent.sizes()))))  # powers of two scale exactly
        if not descent.gained_on(before):
            return


def _lbfgs_in_units(descent: Descent, units: Vector) -> None:
    evaluate, box = descent.objective.value_and_gradient, descent.box
    _, gradient = evaluate(descent.state.point)

    def finite_everywhere(scaled: Vector) -> tuple[float, Vector]:
        """SciPy's line search gives up at a NaN. Show it a hill there instead, and it backs off."""
        point = scaled * units
        loss, slope = evaluate(point)
        if not is_finite(loss, slope):
            loss, slope = descent.state.loss + abs(float(gradient @ (point - descent.state.point))), -gradient
        return loss, slope * units

    def accept(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
        nonlocal gradient
        if not intermediate_result.fun < descent.state.loss:
            raise StopIteration
        point = intermediate_result.x * units
        loss, gradient = evaluate(point)
        descent.accept(point, loss)

    scipy.optimize.minimize(
        finite_everywhere,
        descent.state.point / units,
        method="L-BFGS-B",
        jac=True,
        bounds=scipy.optimize.Bounds(box.lower / units, box.upper / units) if box.is_bounded else None,
        callback=accept,
        options={"ftol": 0, "gtol": 0, "maxiter": UNLIMITED, "maxfun": UNLIMITED},
    )


def least_squares(descent: Descent) -> None:
    residuals, start, box = descent.objective, descent.state.point, descent.box
    if not isinstance(residuals, Residuals):
        raise TypeError("least_squares needs Residuals, not a Loss")
    free = box.lower < box.upper  # SciPy refuses equal bounds

    def whole(part: Vector) -> Vector:
        point = start.copy()
        point[free] = part
        return point

    def jacobian(part: Vector) -> Matrix:
        matrix = residuals.jacobian(whole(part))[:, free]
        if not np.isfinite(matrix).all():
            raise Finished("diverged")
        return matrix

    def accept(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
        if intermediate_result.cost < descent.state.loss:
            descent.accept(whole(intermediate_result.x), float(intermediate_result.cost))

    def values(part: Vector) -> Vector:
        if not np.isfinite(part).all():  # where the gradient is exactly 0, SciPy's step is 0 / 0
            raise Finished("converged" if descent.at_minimum() else "stalled")
        return residuals.values(whole(part))

    scipy.optimize.least_squares(
        values,
        start[free],
        jacobian,
        bounds=(box.lower[free], box.upper[free]),
        x_scale="jac",
        ftol=None,
        gtol=None,
        xtol=FLOAT64_EPSILON,
        max_nfev=UNLIMITED,
        callback=accept,
    )


def adam(descent: Descent) -> None:
    """Kingma and Ba's Adam, with each step clipped to the bounds."""
    evaluate, point, moments = descent.objective.value_and_gradient, descent.state.point, descent.state.moments
    if not moments.size:
        moments = np.zeros((2, point.size))
    _, gradient = evaluate(point)
    for step in count(descent.state.step + 1):
        moments = ADAM_DECAY * moments + (1 - ADAM_DECAY) * (gradient, gradient**2)
        mean, mean_square = moments / (1 - ADAM_DECAY**step)
        point = descent.box.clip(point - descent.options.learning_rate * mean / (np.sqrt(mean_square) + ADAM_EPSILON))
        loss, gradient = evaluate(point)
        if not is_finite(loss, gradient):
            raise Finished("diverged")
        descent.accept(point, loss, moments)


METHODS: dict[Method, Callable[[Descent], None]] = {"lbfgs": lbfgs, "least_squares": least_squares, "adam": adam}
