"""Tensors in the files that people have: `.npy`, safetensors, PNG, CSV and blank-separated text."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from gradpipe import wire
from gradpipe.dtypes import TENSOR_TYPES, part_type
from gradpipe.errors import Error
from gradpipe.files import npy, png, text

__all__ = ["load_tensor", "read_tensor", "write_tensor"]

Format = Literal["npy", "safetensors", "png", "csv", "text"]
Order = Literal["C", "F"]

MAX_PIXELS = 64_000_000
WIDER = {"float16": "float32", "uint64": "int64"}


def read_tensor(
    data: bytes | memoryview,
    format: Format | None = None,
    dtype: str | None = None,
    shape: Sequence[int] | None = None,
    order: Order = "C",
    max_pixels: int = MAX_PIXELS,
) -> np.ndarray:
    """The tensor in a file's bytes, which may be a read-only view of them.

    Without `format`, the first bytes tell. `shape` is filled in `order`: with `F`, the first index runs fastest.
    """
    file = memoryview(data)
    if dtype is not None and dtype not in TENSOR_TYPES:
        raise Error("invalid_request", f"{dtype!r:.40} is not a dtype. Choose from {', '.join(TENSOR_TYPES)}.")
    match format or _recognise(file):
        case "npy":
            array = npy.read(file)
        case "safetensors":
            array = _only_tensor(file)
        case "png":
            array = png.read(file, max_pixels)
        case "csv" | "text" if not file and shape is not None:
            array = np.empty(0)
        case "csv" | "text":
            array = text.read(file, dtype and part_type(dtype), wrapped=shape is not None)
            array = array.T if order == "F" else array
        case unknown:
            raise _unknown_format(unknown)
    if shape is not None:
        array = _reshape(array, shape, order)
    return _convert(array, dtype or WIDER.get(array.dtype.name, array.dtype.name))


def load_tensor(
    path: str | Path, dtype: str | None = None, shape: Sequence[int] | None = None, order: Order = "C"
) -> np.ndarray:
    """The tensor in a file, whose content tells its format."""
    try:
        return read_tensor(Path(path).read_bytes(), None, dtype, shape, order)
    except OSError as failure:
        raise Error("invalid_request", f"{path}: {failure.strerror}.") from None
    except Error as error:
        raise Error(error.code, f"{path}: {error.detail}") from None


def write_tensor(array: np.ndarray, format: Format = "npy", order: Order = "C") -> bytes:
    """A file that holds every value exactly. `order` lays out text and `.npy`."""
    if array.dtype.kind == "c" and format not in ("npy", "safetensors"):
        raise Error("invalid_request", f"A {format} file can't hold complex numbers. Choose npy or safetensors.")
    match format:
        case "npy":
            return npy.write(np.asarray(array, order=order))
        case "safetensors":
            return b"".join(wire.encode({"tensor": array}))
        case "png":
            return png.write(array)
        case "csv" | "text":
            return text.write(array.T if order == "F" else array, "," if format == "csv" else " ")
    raise _unknown_format(format)


def _recognise(file: memoryview) -> Format:
    start = bytes(file[:9])
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return "npy"
    if start.startswith(png.SIGNATURE):
        return "png"
    if start[4:] == b"\0\0\0\0{":  # The high bytes of the header's length, and the header's first.
        return "safetensors"
    return "text"


def _only_tensor(file: memoryview) -> np.ndarray:
    tensors = wire.decode(file).tensors
    if len(tensors) != 1:
        raise Error("invalid_request", f"The file holds {len(tensors)} tensors. Save one in each file.")
    return tensors.popitem()[1]


def _reshape(array: np.ndarray, shape: Sequence[int], order: Order) -> np.ndarray:
    try:
        if min(shape, default=0) < 0:
            raise ValueError("an extent can't be negative")
        if math.prod(shape) != array.size:
            raise ValueError(f"the file holds {array.size} values")
        return array.reshape(shape, order=order)
    except ValueError as reason:
        raise Error("shape_mismatch", f"The shape {list(shape)!s:.200} doesn't fit: {reason}.") from None


def _convert(array: np.ndarray, dtype: str) -> np.ndarray:
    """Floats are rounded; any other dtype must hold each value exactly."""
    if array.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise Error("invalid_request", f"The file holds complex numbers, which {dtype} can't. Choose a complex dtype.")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = np.asarray(array, dtype, order="C")
    if converted.dtype.kind not in "fc" and converted.dtype != array.dtype and (changed := converted != array).any():
        where = [int(index) for index in np.unravel_index(changed.argmax(), array.shape)]
        raise Error("invalid_request", f"{array[*where]} at {where} is not a value of {dtype}. Choose another dtype.")
    return converted


def _unknown_format(format: str) -> Error:
    return Error("invalid_request", f"{format!r:.40} is not a format. Choose from {', '.join(get_args(Format))}.")
