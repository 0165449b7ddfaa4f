"""The built-in functions of whole arrays. Each is a Python function with NumPy's signature: see `table`."""

from gradpipe.language.builtins import along, making, products, shaping
from gradpipe.language.builtins.table import BUILTINS

__all__ = ["BUILTINS", "along", "making", "products", "shaping"]
