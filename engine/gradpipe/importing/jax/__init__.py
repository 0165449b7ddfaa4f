"""JAX functions, by their jaxprs. Importing a module here adds its primitives to the table."""

from gradpipe.importing.jax import algebra, calls, elementwise, random, shaping, subscripts, windows
from gradpipe.importing.jax.tracing import import_function

__all__ = ["import_function"]

AREAS = algebra, calls, elementwise, random, shaping, subscripts, windows
