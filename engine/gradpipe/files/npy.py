"""NumPy's `.npy` files. Only numbers are read, so a pickle is never loaded."""

import io
import math
from tokenize import TokenError

import numpy as np

from gradpipe.errors import Error

MAX_HEADER_BYTES = 2**16


def read(file: memoryview) -> np.ndarray:
    """A view of the file: `numpy.load` would allocate whatever the header announces."""
    start = io.BytesIO(file[:MAX_HEADER_BYTES])
    try:
        major, _ = np.lib.format.read_magic(start)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(start)
        if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
            raise Error("invalid_request", f"The file holds {dtype!s:.80}; a tensor holds numbers of up to 64 bits.")
        data = file[start.tell() :]
        if len(data) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"its header announces {dtype} of shape {list(shape)}, but {len(data)} bytes follow")
        array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as reason:
        raise Error("invalid_request", f"This is not a valid .npy file: {reason!s:.200}.") from None
    return array.view(np.uint8) != 0 if dtype.kind == "b" else array


def write(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
