"""The safetensors format, without the copies that the safetensors library makes of every tensor.

A file is a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes, end to end.
"""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from gradpipe.errors import Error, pointer_to
from gradpipe.results import Arrays

MEDIA_TYPE = "application/octet-stream"
MAX_HEADER_BYTES = 8 * 2**20
LENGTH_BYTES = 8
ALIGNMENT = 64
NUMPY_MAX_RANK = 64

Tag = Literal["BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "F32", "F64", "C64", "C128"]
DTYPES: dict[Tag, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    "I8": np.dtype("i1"),
    "I16": np.dtype("<i2"),
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
    "U8": np.dtype("u1"),
    "U16": np.dtype("<u2"),
    "U32": np.dtype("<u4"),
    "U64": np.dtype("<u8"),
    "F16": np.dtype("<f2"),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
    "C64": np.dtype("<c8"),
    "C128": np.dtype("<c16"),  # our own tag: the format has none for it
}
TAGS = {dtype: tag for tag, dtype in DTYPES.items()}


class Contents(NamedTuple):
    tensors: Arrays
    metadata: dict[str, str]


class Entry(BaseModel):
    model_config = ConfigDict(strict=True)

    dtype: Tag
    shape: Annotated[list[NonNegativeInt], Field(max_length=NUMPY_MAX_RANK)]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


class Header(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    __pydantic_extra__: dict[str, Entry]
    metadata: dict[str, str] | None = Field(None, alias="__metadata__")


def decode(buffer: bytes | bytearray | memoryview) -> Contents:
    """A file's tensors, as views of `buffer`, and its metadata. A damaged file is an `invalid_request`."""
    file = memoryview(buffer)
    header_bytes = int.from_bytes(file[:LENGTH_BYTES], "little")
    if LENGTH_BYTES + header_bytes > len(file):
        raise _damaged(f"it has {len(file)} bytes, too few for the header that its first 8 announce")
    if header_bytes > MAX_HEADER_BYTES:
        raise Error("too_large", f"A safetensors header may have {MAX_HEADER_BYTES} bytes; send fewer tensors.")
    header = _parse_header(bytes(file[LENGTH_BYTES : LENGTH_BYTES + header_bytes]))
    data = file[LENGTH_BYTES + header_bytes :]
    _check_layout(header.__pydantic_extra__, len(data))
    tensors = {name: _view(name, entry, data) for name, entry in header.__pydantic_extra__.items()}
    return Contents(tensors, header.metadata or {})


def encode(tensors: Mapping[str, ArrayLike], metadata: Mapping[str, str] | None = None) -> list[memoryview]:
    """A file, as pieces to send or join in order: the header, then a view of each tensor's bytes."""
    arrays = {name: _little_endian(name, tensor) for name, tensor in tensors.items()}
    header: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
    header |= dict.fromkeys(arrays)
    pieces, offset = [], 0
    # The format allows no padding, so the widest types go first: then every tensor is aligned.
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        span = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": TAGS[array.dtype], "shape": array.shape, "data_offsets": span}
        pieces.append(array.reshape(-1).view(np.uint8).data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(LENGTH_BYTES + len(text)) % ALIGNMENT)
    return [memoryview(len(text).to_bytes(LENGTH_BYTES, "little") + text), *pieces]


def _little_endian(name: str, tensor: ArrayLike) -> np.ndarray:
    array = np.asarray(tensor)
    if array.dtype.kind not in "biufc" or (dtype := array.dtype.newbyteorder("<")) not in TAGS:
        raise Error(
            "invalid_request",
            f"{name!r} holds {array.dtype}; a tensor holds bools, integers, floats or complex numbers.",
        )
    return np.asarray(array, dtype, order="C")


def _parse_header(text: bytes) -> Header:
    try:
        return Header.model_validate_json(text)
    except ValidationError as invalid:
        fault = invalid.errors(include_input=False)[0]
        raise _damaged(f"in its header, at {pointer_to(*fault['loc'])!r:.100}: {fault['msg']}") from None


def _check_layout(entries: dict[str, Entry], data_bytes: int) -> None:
    """Tensors must tile the data, so that a small file can't describe much more than it holds."""
    position = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        begin, end = entry.data_offsets
        if begin != position:
            raise _damaged(f"{name!r:.100} doesn't start at byte {position}, where the tensor before it ends")
        if end - begin != math.prod(entry.shape) * DTYPES[entry.dtype].itemsize:
            raise _damaged(f"the offsets of {name!r:.100} disagree with its dtype and shape")
        position = end
    if position != data_bytes:
        raise _damaged(f"its tensors don't add up to the {data_bytes} bytes after the header")


def _view(name: str, entry: Entry, data: memoryview) -> np.ndarray:
    flat = np.frombuffer(data[slice(*entry.data_offsets)], DTYPES[entry.dtype])
    if entry.dtype == "BOOL" and flat.view(np.uint8).max(initial=0) > 1:
        raise _damaged(f"{name!r:.100} holds a bool that is neither 0 nor 1")
    try:
        shaped = flat.reshape(entry.shape)
    except ValueError:  # Empty, but with other extents that no array can have.
        raise _damaged(f"the shape of {name!r:.100} is too large") from None
    return shaped if shaped.flags.aligned else shaped.copy()


def _damaged(reason: str) -> Error:
    return Error("invalid_request", f"This is not a valid safetensors file: {reason}.")
