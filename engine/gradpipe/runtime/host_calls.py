"""Where native code comes for the operations that NumPy and SciPy do for it."""

import ctypes
from collections.abc import Iterator
from itertools import count
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir.calls import compute
from gradpipe.ir.dtypes import BYTES
from gradpipe.runtime.buffers import workspace_of


def wrapped(words: Iterator[int], dtype: str, rank: int) -> NDArray[Any]:
    address, shape = next(words), [next(words) for _ in range(rank)]
    memory = (ctypes.c_char * (prod(shape) * BYTES[dtype])).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))


def _call(owner: int, number: int, passed: Any) -> int:
    workspace, words = workspace_of(owner), map(passed.__getitem__, count())
    callee, arguments, results = workspace.calls[number]
    try:
        compute(callee, *([wrapped(words, *kind) for kind in group] for group in (arguments, results)))
    except BaseException as error:  # ctypes would swallow it
        workspace.failure = error
        return 0
    return 1


_callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))(_call)
CALL = ctypes.cast(_callback, ctypes.c_void_p).value or 0
