"""The inputs that a fit varies, as one vector."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import as_complex, as_real
from gradpipe.errors import Error, pointer_to
from gradpipe.fitting.objectives import Box, Vector
from gradpipe.names import declared
from gradpipe.results import Arrays

Bounds = Mapping[str, Mapping[str, Any]]
NO_BOUND = {"lower": -np.inf, "upper": np.inf}


class Unknowns:
    """Flattens tensors like those of `start`, in its order and each row-major. A complex number is two unknowns."""

    def __init__(self, start: Arrays) -> None:
        self.start = start
        self.names = list(start)
        self._parts = {name: as_real(array) for name, array in start.items()}
        self._ends = list(accumulate(part.size for part in self._parts.values()))

    def flatten(self, arrays: Arrays) -> Vector:
        return np.concatenate([as_real(np.asarray(arrays[name])).ravel() for name in self.names], dtype=np.float64)

    def unflatten(self, point: Vector) -> Arrays:
        """By input, in its shape and dtype. Any leading axes stay."""
        arrays = {}
        for (name, like), end in zip(self._parts.items(), self._ends, strict=True):
            part = point[..., end - like.size : end].astype(like.dtype).reshape(point.shape[:-1] + like.shape)
            arrays[name] = as_complex(part) if self.start[name].dtype.kind == "c" else part
        return arrays

    def box(self, bounds: Bounds | None) -> Box:
        """From `{input: {"lower": ..., "upper": ...}}`."""
        boxes = {name: read_limits({}, name, like, "") for name, like in self._parts.items()}
        for key, limits in (bounds or {}).items():
            pointer = pointer_to("bounds", key)
            name = declared(key, self.names, "an input in wrt", pointer)
            if self.start[name].dtype.kind == "c":
                raise Error("invalid_request", f"{name} is complex, so it has no order and can't be bounded", pointer)
            boxes[name] = read_limits(limits, name, self.start[name], pointer)
        return Box.joining(list(boxes.values()))


def read_limits(limits: Any, name: str, like: NDArray[Any], pointer: str) -> Box:
    """Each side is a number or a tensor that broadcasts, and is rounded as the tensor is, so that it can be met."""
    if not isinstance(limits, Mapping) or not limits.keys() <= NO_BOUND.keys():
        raise Error("invalid_request", f'write the bounds of {name} as {{"lower": ..., "upper": ...}}', pointer)

    def read(side: str) -> Vector:
        try:
            with np.errstate(over="ignore"):
                limit = np.asarray(NO_BOUND[side] if limits.get(side) is None else limits[side], like.dtype)
            return np.broadcast_to(limit, like.shape).astype(np.float64).ravel()
        except (TypeError, ValueError, OverflowError):
            detail = f"a bound on {name} must be a number, or a tensor that broadcasts to {list(like.shape)}"
            raise Error("invalid_request", detail, f"{pointer}/{side}") from None

    lower, upper = map(read, NO_BOUND)
    if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
        raise Error("invalid_request", f"no number is within the bounds of {name}: make lower <= upper", pointer)
    return Box(lower, upper)
