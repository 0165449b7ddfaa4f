"""Element types, by their NumPy names."""

import numpy as np

BOOL, INT, FLOAT32, FLOAT64 = "bool", "int64", "float32", "float64"
FLOATS = (FLOAT32, FLOAT64)
INTEGERS = ("int8", "int16", "int32", INT, "uint8", "uint16", "uint32")
DTYPES = (BOOL, *INTEGERS, *FLOATS)

BYTES = {dtype: np.dtype(dtype).itemsize for dtype in DTYPES}
RANGES = {BOOL: (0, 1)} | {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in INTEGERS}
NO_OVERFLOW = 2**61  # integers below this can be added and subtracted freely
MAX_EXTENT = 2**40

Number = bool | int | float


def convert(value: Number, dtype: str) -> Number:
    """The language's cast: integers wrap; floats round to a float and saturate to an integer."""
    if dtype == BOOL:
        return bool(value)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return float(np.array(value).astype(dtype))
    low, high = RANGES[dtype]
    if isinstance(value, float):
        return 0 if value != value else int(min(max(value, low), high))
    return (value - low) % (high - low + 1) + low


def identity(combine: str, dtype: str) -> Number:
    """The value of an empty reduction."""
    low, high = RANGES.get(dtype, (-np.inf, np.inf))
    return convert({"add": 0, "mul": 1, "min": high, "max": low}[combine], dtype)
