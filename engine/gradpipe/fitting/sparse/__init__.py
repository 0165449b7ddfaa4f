"""Least squares on a sparse Jacobian. It imports numba, so it is itself imported only when a fit needs it."""
