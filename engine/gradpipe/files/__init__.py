"""Tensors and tables in the files that people have. The names in `__all__` are the public surface."""

import io
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, get_args

import numpy as np

from gradpipe import wire
from gradpipe.dtypes import TENSOR_TYPES, part_type
from gradpipe.errors import Error
from gradpipe.files import formats, images, npy, printing
from gradpipe.files.reading import MAX_PIXELS, FileWarning, OnWarning, Reading, warn
from gradpipe.files.tables import Table
from gradpipe.settings import EngineSettings

__all__ = [
    "FileWarning",
    "Table",
    "load_table",
    "load_tensor",
    "read_table",
    "read_tensor",
    "with_rank",
    "write_tensor",
]

Format = Literal["npy", "safetensors", "png", "csv", "text"]
Order = Literal["C", "F"]

WIDER = {"float16": "float32", "uint64": "int64"}


def read_tensor(
    data: bytes | memoryview | IO[bytes],
    format: Format | None = None,
    dtype: str | None = None,
    shape: Sequence[int] | None = None,
    order: Order = "C",
    max_pixels: int = MAX_PIXELS,
    *,
    rank: int | None = None,
    max_bytes: int | None = None,
    on_warning: OnWarning = warn,
) -> np.ndarray:
    """The tensor in a file or in its bytes, of which it may be a read-only view.

    Without `format`, the first bytes tell. `shape` is filled in `order`: with `F`, the first index runs fastest.
    A table of one row or one column is a vector, unless another `rank` is asked for.
    """
    if dtype is not None and dtype not in TENSOR_TYPES:
        raise Error("invalid_request", f"{dtype!r:.40} is not a dtype. Choose from {', '.join(TENSOR_TYPES)}.")
    if format is not None and format not in get_args(Format):
        raise _unknown_format(format)
    reading = Reading(max_bytes or EngineSettings().max_memory_bytes, max_pixels, on_warning)
    with formats.opened(data, format, reading) as source:
        array = source.tensor(dtype and part_type(dtype), wraps=shape is not None)
        array = array.T if order == "F" and source.is_text else array
        if source.is_table and shape is None:
            array = with_rank(array, 1 if rank is None else rank)
    if shape is not None:
        array = _reshape(array, shape, order)
    return _convert(array, dtype or WIDER.get(array.dtype.name, array.dtype.name))


def load_tensor(
    path: str | Path,
    dtype: str | None = None,
    shape: Sequence[int] | None = None,
    order: Order = "C",
    *,
    rank: int | None = None,
    on_warning: OnWarning = warn,
) -> np.ndarray:
    """The tensor in a file, whose content tells its format."""
    with _named(path, on_warning) as (file, warn_by_name):
        return read_tensor(file, None, dtype, shape, order, rank=rank, on_warning=warn_by_name)


def read_table(
    data: bytes | memoryview | IO[bytes],
    columns: Collection[str] | None = None,
    *,
    max_bytes: int | None = None,
    on_warning: OnWarning = warn,
) -> Table:
    """The columns of a table, or the tensors of an archive, by name.

    With `columns`, it gives those of them that the file has in any letter case, and ignores the file's others.
    """
    table = Table()
    with formats.opened(
        data, None, Reading(max_bytes or EngineSettings().max_memory_bytes, MAX_PIXELS, table.warnings.append)
    ) as source:
        for name, (array, labels) in source.named(columns).items():
            array = with_rank(array, 0) if source.format == "mat" else array  # MATLAB has no scalars or vectors
            table[name] = _convert(array, WIDER.get(array.dtype.name, array.dtype.name))
            table.labels |= {} if labels is None else {name: labels}
    for warning in table.warnings:
        on_warning(warning)
    return table


def load_table(path: str | Path, columns: Collection[str] | None = None, *, on_warning: OnWarning = warn) -> Table:
    """The table in a file, whose content tells its format."""
    with _named(path, on_warning) as (file, warn_by_name):
        return read_table(file, columns, on_warning=warn_by_name)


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
            return images.write(array)
        case "csv" | "text":
            return printing.write(array.T if order == "F" else array, "," if format == "csv" else " ")
    raise _unknown_format(format)


def with_rank(array: np.ndarray, rank: int) -> np.ndarray:
    """Without axes of length 1, as far as that brings it nearer to this rank."""
    ones = [axis for axis, extent in enumerate(array.shape) if extent == 1]
    return array.squeeze(tuple(ones[: max(array.ndim - rank, 0)]))


@contextmanager
def _named(path: str | Path, on_warning: OnWarning) -> Iterator[tuple[IO[bytes], Callable[[str], object]]]:
    """Puts the path before errors and warnings."""
    try:
        with Path(path).open("rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read()), lambda text: on_warning(f"{path}: {text}")
    except OSError as failure:
        raise Error("invalid_request", f"{path}: {failure.strerror}.") from None
    except Error as error:
        raise Error(error.code, f"{path}: {error.detail}") from None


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
