"""The inverse of J'J, or its diagonal alone."""

import numpy as np
from scipy.sparse import csr_array, vstack

from gradpipe.fitting.curvature import Mask
from gradpipe.fitting.objectives import FLOAT64_EPSILON, Matrix, Vector
from gradpipe.fitting.sparse.cholesky import Factor
from gradpipe.fitting.sparse.normal import Solver, units_of

LEAST_CURVATURE = 16 * FLOAT64_EPSILON  # that J'J can hold, where its diagonal is 1


def inverse(
    jacobian: csr_array, free: Mask, across: Matrix, least: float, solver: Solver, is_whole: bool
) -> tuple[Matrix | Vector, int] | None:
    """Within the `free` directions that no row of `across` has a part in; and how many of those there are.

    None if the curvature in one of them is below the `least`. Those rows join J, which changes nothing in these
    directions, and determines the others. Raises `MemoryError` for a factor that is out of reach.
    """
    units = units_of(jacobian, free)
    if (free & (units == 0) & ~across.any(axis=0)).any():
        return None
    units[free & (units == 0)] = 1
    across = orthonormal(across * units)
    if len(across):
        jacobian = vstack([jacobian, csr_array(across / np.where(free, units, np.inf))], "csr")
    if not (layout := solver.layout(jacobian)):
        raise MemoryError
    if not (factor := Factor.of(layout, jacobian, units, (~free).astype(float))):
        return None

    flattest = free * np.random.default_rng(0).normal(size=free.size)
    for _ in range(3):
        flattest = factor.solve(flattest / np.linalg.norm(flattest))
    if not np.sum((jacobian @ (units * flattest)) ** 2) > max(least, LEAST_CURVATURE) * (flattest @ flattest):
        return None

    def solved(rows: Matrix) -> Matrix:
        return np.array([factor.solve(row) for row in rows]).reshape(rows.shape)

    images = solved(across)
    held = np.linalg.solve(np.linalg.cholesky(across @ images.T), images)
    count = int(free.sum()) - len(across)
    if is_whole:
        return (solved(np.eye(free.size)) - held.T @ held) * np.outer(units, units), count
    return (factor.into_inverse_diagonal() - np.sum(held**2, axis=0)) * units**2, count


def orthonormal(rows: Matrix) -> Matrix:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    _, singular, basis = np.linalg.svd(rows / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return np.asarray(basis[singular > 1e-10])
