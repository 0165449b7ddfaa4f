"""The normal equations of a sparse Jacobian."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from gradpipe.fitting.sparse.cholesky import Factor, Layout, Vector, with_values

MOST_WORK = 3e10  # sparse multiplications in a factorisation, which take some tens of seconds
MOST_ITERATIONS = 1000  # of conjugate gradients, for a step
ACCURACY = 1e-4  # what they may leave of the gradient


def units_of(jacobian: csr_array, free: NDArray[np.bool]) -> Vector:
    """What scales each column to length 1, or 0 for one that is held or empty."""
    lengths = np.sqrt(np.ones(jacobian.shape[0]) @ with_values(jacobian, jacobian.data**2))
    units: Vector = np.divide(1, lengths, out=np.zeros(free.size), where=free & (lengths > 0))
    return units


def layout_within(jacobian: csr_array, memory: int) -> Layout | None:
    """None if a factor would take too long, or more bytes."""
    lengths = np.diff(jacobian.indptr).astype(float)
    if lengths @ lengths > MOST_WORK or lengths.max(initial=0) ** 2 > memory / 64:  # even to order it would
        return None
    layout = Layout(jacobian, min(memory // 4, 2**31 - 1))
    return layout if layout.work <= MOST_WORK and layout.bytes <= memory else None


class Solver:
    """Conjugate gradients, for as long as they have cost less than a factorisation, and from then on that."""

    def __init__(self, memory: int) -> None:
        self.memory, self.is_direct = memory, False
        self._known: tuple[Vector, Vector, Layout | None] | None = None

    def layout(self, jacobian: csr_array) -> Layout | None:
        pattern = jacobian.indptr, jacobian.indices
        if not (self._known and all(map(np.array_equal, self._known[:2], pattern))):
            self._known = *pattern, layout_within(jacobian, self.memory)
        return self._known[-1]

    def solve(self, jacobian: csr_array, units: Vector, damping: float, right: Vector) -> Vector | None:
        """In these units, with J'J plus the damping on its diagonal. None if rounding has made that singular."""
        layout, transposed = self.layout(jacobian), jacobian.T

        def product(x: Vector) -> Vector:
            return np.asarray(units * (transposed @ (jacobian @ (units * x))) + damping * x)

        if not (layout and self.is_direct):
            most = min(1 + layout.work // (jacobian.nnz + 1), MOST_ITERATIONS) if layout else MOST_ITERATIONS
            matrix = LinearOperator((right.size, right.size), product, dtype=float)
            solution, unfinished = cg(matrix, right, rtol=ACCURACY, maxiter=int(most))
            if not (layout and unfinished):
                return np.asarray(solution)
            self.is_direct = True
        factor = Factor.of(layout, jacobian, units, np.full(right.size, damping))
        return factor.solve(right) if factor else None
