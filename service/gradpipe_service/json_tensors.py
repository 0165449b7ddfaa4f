"""Tensors in JSON to arrays and back, with every number exact."""

import base64
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, get_args

import numpy as np
from pydantic_core import to_json

from gradpipe.dtypes import PART_TYPES, as_complex, as_real
from gradpipe.errors import Error
from gradpipe.language.models import Dtype
from gradpipe.wire import NUMPY_MAX_RANK
from gradpipe_service.schemas.tensors import Encoding, Tensor

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
DTYPE_NAMES = {np.dtype(name): name.encode() for name in get_args(Dtype)}
EXACT_IN_A_DOUBLE = 2**53
LONGEST_NUMBER_BYTES = len("-1.2345678901234567e-308,")
# Divisible by 3, so that pieces in base64 need no padding.
PIECE_ELEMENTS = 3 * 2**14


def decode(tensor: Tensor, pointer: str, dtype: str | None = None, scalar: bool = False) -> np.ndarray:
    """The array in `data` or `base64`. `dtype` and `scalar` are the declaration's, for what a tensor omits."""
    try:
        if tensor.base64 is not None:
            array = _from_base64(tensor.base64, tensor.dtype or dtype)
        else:
            array = _from_lists([] if tensor.data is None else tensor.data)
            if (wanted := tensor.dtype or dtype) in PART_TYPES:
                array = _from_parts(convert(array, PART_TYPES[wanted]))
            array = array if tensor.dtype is None else convert(array, tensor.dtype)
        if tensor.shape is not None:
            return _reshape(array, tuple(tensor.shape))
    except ValueError as fault:
        place = f" at {pointer:.100}" if pointer else ""
        raise Error("invalid_request", f"The tensor{place} {fault}.", pointer) from None
    return array.reshape(()) if scalar and array.shape == (1,) else array


def convert(array: np.ndarray, dtype: str) -> np.ndarray:
    """Rounds to a float type. To any other, a value that would change is a ValueError."""
    if array.dtype.kind == "c" and dtype not in PART_TYPES:
        raise ValueError(f"is complex, which {dtype} cannot hold")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if converted.dtype.kind in "fc":
        return converted
    changed = converted != array
    if array.dtype.kind == "f":  # At the ends of int64, a float may stand for an integer that is beyond them.
        changed |= np.abs(array) >= 2.0**63
    if changed.any():
        position = int(changed.argmax())
        raise ValueError(f"has {array.flat[position]} at flat position {position}, which {dtype} cannot hold")
    return converted


def encode(value: Any, encoding: Encoding = "auto") -> Iterator[bytes]:
    """The JSON of a value whose dicts may hold arrays, in pieces: a whole array as a list is many times its size."""
    if isinstance(value, np.ndarray):
        yield from _encode_array(value, encoding)
    elif isinstance(value, Mapping) and value:
        for position, (key, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + to_json(key) + b":"
            yield from encode(item, encoding)
        yield b"}"
    else:
        yield to_json(value, inf_nan_mode="strings")


def encoded_bytes(array: np.ndarray, encoding: Encoding) -> int:
    """An upper bound."""
    return array.nbytes * 4 // 3 if encoding == "base64" else as_real(array).size * LONGEST_NUMBER_BYTES


def _encode_array(array: np.ndarray, encoding: Encoding) -> Iterator[bytes]:
    flat = as_real(array).reshape(-1)
    pieces = (flat[start : start + PIECE_ELEMENTS] for start in range(0, flat.size, PIECE_ELEMENTS))
    yield b'{"dtype":"%b","shape":%b,' % (DTYPE_NAMES[array.dtype], to_json(array.shape))
    if encoding == "base64" or (encoding == "auto" and not _any_client_can_read(flat)):
        yield b'"base64":"'
        yield from (base64.b64encode(piece.tobytes()) for piece in pieces)
        yield b'"}'
    else:
        yield b'"data":['
        for position, piece in enumerate(pieces):
            numbers = (piece.view(np.uint8) if piece.dtype == bool else piece).tolist()
            yield (b"," if position else b"") + to_json(numbers, inf_nan_mode="strings")[1:-1]
        yield b"]}"


def _any_client_can_read(flat: np.ndarray) -> bool:
    if flat.dtype.kind == "f":
        return bool(np.isfinite(flat).all())
    return int(flat.min(initial=0)) >= -EXACT_IN_A_DOUBLE and int(flat.max(initial=0)) <= EXACT_IN_A_DOUBLE


def _from_base64(text: str, dtype: str | None) -> np.ndarray:
    if dtype is None:
        raise ValueError("needs a dtype to go with its base64")
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("has text in base64 that is not standard base64, padded and on one line") from None
    if len(data) % np.dtype(dtype).itemsize:
        raise ValueError(f"has {len(data)} bytes, which is not a whole number of {dtype} elements")
    return convert(np.frombuffer(data, np.uint8), dtype) if dtype == "bool" else np.frombuffer(data, dtype)


def _from_lists(data: Any) -> np.ndarray:
    shape: list[int] = []
    level = [data]
    while (types := set(map(type, level))) == {list}:
        if len(lengths := set(map(len, level))) > 1:
            raise ValueError(
                f"is ragged: along axis {len(shape)} its lists have {min(lengths)} to {max(lengths)} items"
            )
        shape.append(lengths.pop())
        level = list(chain.from_iterable(level))
    if list in types:
        raise ValueError(f"is ragged: along axis {len(shape) - 1} it mixes lists with numbers")
    if len(shape) > NUMPY_MAX_RANK:
        raise ValueError(f"has {len(shape)} axes, more than any array can")
    return _from_numbers(level, types).reshape(shape)


def _from_parts(parts: np.ndarray) -> np.ndarray:
    """A flat list in which each imaginary part follows its real part, or nested lists that end in such pairs."""
    if parts.size % 2 or (parts.ndim > 1 and parts.size and parts.shape[-1] != 2):
        raise ValueError("is complex, so its data must hold each real part followed by its imaginary part")
    return as_complex(parts.reshape(-1, 2) if parts.ndim == 1 else parts) if parts.size else parts


def _from_numbers(values: list[Any], types: set[type]) -> np.ndarray:
    if not types <= {bool, int, float}:
        values = [value if isinstance(value, int | float) else _non_finite(value) for value in values]
    elif types and float not in types:
        with suppress(OverflowError):
            return np.array(values, bool if types == {bool} else np.int64)
    try:
        floats = np.array(values, np.float64)
    except OverflowError:
        raise ValueError("has an integer too large for any dtype") from None
    if types == {int, float} and np.abs(floats).max() >= EXACT_IN_A_DOUBLE:
        # Some clients write 1 as 1.0; a large integer beside it must not be rounded for that.
        with suppress(OverflowError):
            if (floats == np.rint(floats)).all():
                return np.array(values, np.int64)
    return floats


def _non_finite(value: Any) -> float:
    if not isinstance(value, str) or value not in NON_FINITE:
        found = to_json(value).decode()
        raise ValueError(f'holds {found:.40}, where a number, "NaN", "Infinity" or "-Infinity" should be')
    return NON_FINITE[value]


def _reshape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.ndim > 1 and array.size and array.shape != shape:
        raise ValueError(f"has nested lists of shape {list(array.shape)}, but its shape says {list(shape)}")
    try:
        return array.reshape(shape)
    except (ValueError, OverflowError):
        raise ValueError(f"has {array.size} elements, which don't fit its shape {list(shape)!s:.100}") from None
