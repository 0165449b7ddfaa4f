"""The methods. Each takes steps until they gain nothing, and leaves the verdict to `newton.finish`.

SciPy's own tests of convergence are turned off: they are absolute, so they stop a small loss at its start.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import scipy  # loads `optimize` on first use, which a client never reaches

from gradpipe.fitting.curvature import MOST_DENSE, flat_directions
from gradpipe.fitting.descent import Descent, Finished
from gradpipe.fitting.job import Method
from gradpipe.fitting.objectives import FLOAT64_EPSILON, Loss, Matrix, Residuals, Vector, is_finite

UNLIMITED = 2**31 - 1
SHORT_ROUND, LONG_ROUND = 500, 2000  # steps of L-BFGS before Newton's has a turn, which is cheap if unknowns are few
ADAM_DECAYS = 0.9, 0.999
ADAM_EPSILON = 1e-8


def lbfgs(descent: Descent) -> None:
    """L-BFGS-B. It stops short when the unknowns differ widely in size, so it restarts with each as its own unit."""
    units = np.exp2(np.round(np.log2(descent.sizes())))  # powers of two scale exactly
    _lbfgs_in_units(descent, units if descent.rounds else np.ones_like(units))


def _lbfgs_in_units(descent: Descent, units: Vector) -> None:
    evaluate, box = descent.objective.value_and_gradient, descent.box
    _, gradient = evaluate(descent.state.point)
    last_step = descent.state.step + (SHORT_ROUND if units.size <= MOST_DENSE else LONG_ROUND)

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
        if descent.is_idle or descent.state.step >= last_step:
            raise StopIteration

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
    if residuals.sparse:
        from gradpipe.fitting.sparse.marquardt import marquardt

        marquardt(descent, residuals, residuals.sparse)
        return
    free = box.lower < box.upper  # SciPy refuses equal bounds
    epsilon = residuals.epsilon

    def whole(part: Vector) -> Vector:
        point = start.copy()
        point[free] = part
        return point

    # SciPy's step fills its trust region, along a flat direction if there is one. Extra residuals of 0 prevent that.
    is_redundant = free.sum() <= MOST_DENSE and flat_directions(residuals.jacobian(start)[:, free], epsilon).any()

    def jacobian(part: Vector) -> Matrix:
        matrix: Matrix = residuals.jacobian(whole(part))[:, free]
        if not np.isfinite(matrix).all():
            raise Finished("diverged")
        return np.vstack([matrix, flat_directions(matrix, epsilon)]) if is_redundant else matrix

    def accept(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
        if intermediate_result.cost < descent.state.loss:
            descent.accept(whole(intermediate_result.x), float(intermediate_result.cost))
        if descent.is_idle:
            raise StopIteration

    def values(part: Vector) -> Vector:
        if not np.isfinite(part).all():  # where the gradient is exactly 0, SciPy's step is 0 / 0
            raise StopIteration
        return np.append(residuals.values(whole(part)), 0 * part) if is_redundant else residuals.values(whole(part))

    with suppress(StopIteration):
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
    """Kingma and Ba's Adam, with each step clipped to the bounds. On minibatches it runs to `max_steps`."""
    objective, box, point = descent.objective, descent.box, descent.state.point
    on_minibatch = objective.on_minibatch if isinstance(objective, Loss) else None
    evaluate = on_minibatch or (lambda point, step: objective.value_and_gradient(point))
    moments = descent.state.moments if descent.state.moments.size else np.zeros((2, point.size))
    _, gradient = evaluate(point, descent.state.step)
    while on_minibatch or not descent.is_idle:
        step = descent.state.step + 1
        point, moments = _adam_step(point, moments, gradient, step, descent.options.learning_rate)
        point = box.clip(point)
        loss, gradient = evaluate(point, step)
        if not is_finite(loss, gradient):
            raise Finished("diverged")
        descent.accept(point, loss, moments)


def _adam_step(point: Vector, moments: Matrix, gradient: Vector, step: int, rate: float) -> tuple[Vector, Matrix]:
    """With one temporary: on a small minibatch, this costs about as much as the gradient."""
    first, second = ADAM_DECAYS
    moments = moments * [[first], [second]]
    mean, mean_square = moments
    work = gradient * (1 - first)
    mean += work
    mean_square += np.multiply(np.square(gradient, out=work), 1 - second, out=work)
    unbias = (1 - second**step) ** 0.5
    np.sqrt(mean_square, out=work)
    work += ADAM_EPSILON * unbias
    np.divide(mean, work, out=work)
    work *= -rate * unbias / (1 - first**step)
    work += point
    return work, moments


METHODS: dict[Method, Callable[[Descent], None]] = {"lbfgs": lbfgs, "least_squares": least_squares, "adam": adam}
