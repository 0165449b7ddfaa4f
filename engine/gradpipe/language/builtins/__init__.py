"""The built-in functions of whole arrays. Each is a Python function with NumPy's signature: see `table`."""

from gradpipe.language.builtins import (
    along,
    checks,
    densities,
    derivatives,
    linear,
    making,
    ordering,
    products,
    shaping,
    transforms,
)
from gradpipe.language.builtins.table import BUILTINS

__all__ = [
    "BUILTINS",
    "along",
    "checks",
    "densities",
    "derivatives",
    "linear",
    "making",
    "ordering",
    "products",
    "shaping",
    "transforms",
]
