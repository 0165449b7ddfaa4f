"""The uncertainty of a solution."""

import numpy as np

from gradpipe.fitting import curvature
from gradpipe.fitting.constraints import Constraints
from gradpipe.fitting.curvature import Modes
from gradpipe.fitting.objectives import Box, Matrix, Objective, Residuals, Vector
from gradpipe.fitting.state import State

AGREEMENT = 0.05  # between two measurements of one curvature


def covariance(objective: Objective, state: State, box: Box, constraints: Constraints | None) -> Matrix:
    """Of residuals, inverse(J'J) times their variance; of a negative log likelihood, the inverse of its Hessian.

    It is 0 in the directions that equal bounds or binding constraints hold still, and inf if another is undetermined.
    """
    free = box.lower < box.upper
    across = None if constraints is None else constraints.binding(state)[:, free]
    if isinstance(objective, Residuals):
        jacobian = objective.jacobian(state.point)[:, free]
        modes = curvature.modes_of_jacobian(jacobian, across)
        spare = len(jacobian) - len(modes.curvatures) if modes else 0
        variance = 2 * state.loss / spare if spare else np.inf
        is_curved = modes and not modes.are_rounding(objective.epsilon).any()
    else:
        lagrangian = objective if constraints is None else constraints.penalised(objective, state.moments)
        product = curvature.hessian_product(lagrangian, state.point, box, free)
        modes, variance = curvature.modes_of_hessian(product, int(free.sum()), objective.epsilon, across), 1
        is_curved = _is_curved(modes, lagrangian, state.point, box)
    is_determined = modes and is_curved and np.isfinite(variance)
    matrix = np.zeros((free.size, free.size))
    matrix[np.ix_(free, free)] = variance * modes.inverse() if modes and is_determined else np.inf
    return matrix


def _is_curved(modes: Modes, loss: Objective, point: Vector, box: Box) -> bool:
    """Whether the loss curves upward in every direction.

    Data far from the origin makes a curvature as slight as those that rounding, or a last trace of the gradient,
    gives to a flat valley. Only the first stays the same a Newton's step further on, where the rounding differs.
    """
    if not (modes.are_positive(loss.epsilon) and np.isfinite(modes.units).all()):
        return False
    free, is_slight = box.lower < box.upper, modes.curvatures < loss.epsilon**0.5
    firm = Modes(modes.units, modes.directions[:, ~is_slight], modes.curvatures[~is_slight])
    nudge = np.random.default_rng(0).normal(0, curvature.ROUNDING * loss.epsilon, free.sum())
    nearby = point.copy()
    nearby[free] += nudge * point[free] - firm.inverse() @ loss.value_and_gradient(point)[1][free]
    product = curvature.hessian_product(loss, box.clip(nearby), box, free)
    slight = modes.units * (modes.directions / np.sqrt(modes.curvatures)).T[is_slight]
    return all(abs(direction @ product(direction) - 1) < AGREEMENT for direction in slight)


def sparse_covariance(
    residuals: Residuals, state: State, box: Box, constraints: Constraints | None, is_whole: bool
) -> Matrix | Vector:
    """The same from a sparse Jacobian, or only its diagonal. Raises `MemoryError` if that is out of reach."""
    from gradpipe.fitting.sparse.errors import inverse

    assert residuals.sparse
    free, jacobian = box.lower < box.upper, residuals.jacobian(state.point)
    across = np.empty((0, free.size)) if constraints is None else constraints.binding(state)
    found = inverse(jacobian, free, across, (4 * residuals.epsilon) ** 2, residuals.sparse, is_whole)
    if found and (spare := jacobian.shape[0] - found[1]) > 0:
        return found[0] * float(2 * state.loss / spare)
    return np.where(np.outer(free, free) if is_whole else free, np.inf, 0)
