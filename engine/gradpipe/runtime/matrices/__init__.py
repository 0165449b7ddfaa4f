"""Jacobians and Hessians, dense and sparse, put together from their products with a few directions at a time."""
