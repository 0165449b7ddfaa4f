"""Tensors that are too large for a request, or for memory."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gradpipe.errors import Error
from gradpipe_service.json_tensors import DTYPE_NAMES
from gradpipe_service.payloads import Segment
from gradpipe_service.store.tensors import PackedTensor, pack


def pack_file(path: Path) -> PackedTensor:
    """The tensor is only ever mapped from disk: first from its own file, then from a temporary one."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise Error("invalid_request", f"{path} is not a .npy file of numbers: {error}") from None
    if array.dtype not in DTYPE_NAMES:
        raise Error("invalid_request", f"Pipelines have no dtype {array.dtype}. Convert {path} to one.")
    if not array.flags.c_contiguous:
        raise Error("invalid_request", f"{path} is in Fortran order, so its rows can't be read alone. Save it in C's.")
    return pack(array, join=_join_on_disk)


def _join_on_disk(pieces: Iterable[memoryview]) -> Segment:
    with tempfile.TemporaryFile() as file:
        file.writelines(pieces)
        file.flush()
        return Segment(os.dup(file.fileno()))
