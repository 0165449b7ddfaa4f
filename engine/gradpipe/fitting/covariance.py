"""The uncertainty of a solution."""

import numpy as np

from gradpipe.fitting import curvature
from gradpipe.fitting.constraints import Constraints
from gradpipe.fitting.objectives import Box, Matrix, Objective, Residuals, Vector
from gradpipe.fitting.state import State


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
        least = (4 * objective.epsilon) ** 2 * free.sum()
    else:
        lagrangian = objective if constraints is None else constraints.penalised(objective, state.moments)
        product = curvature.hessian_product(lagrangian, state.point, box, free)
        modes, variance = curvature.modes_of_hessian(product, int(free.sum()), objective.epsilon, across), 1
        least = 16 * objective.epsilon
    is_determined = modes and np.isfinite([variance, *modes.units]).all() and (modes.curvatures > least).all()
    matrix = np.zeros((free.size, free.size))
    matrix[np.ix_(free, free)] = variance * modes.inverse() if modes and is_determined else np.inf
    return matrix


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
