"""The inputs that a fit varies, as one vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gradpipe.dtypes import as_real, part_type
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
        self._ends = np.cumsum([as_real(array).size for array in start.values()])

    def flatten(self, arrays: Arrays) -> Vector:
        return np.concatenate([as_real(np.asarray(arrays[name])).ravel() for name in self.names], dtype=np.float64)

    def unflatten(self, point: Vector) -> Arrays:
        parts = zip(self.start.items(), np.split(point, self._ends[:-1]), strict=True)
        return {
            name: part.astype(part_type(like.dtype.name)).view(like.dtype).reshape(like.shape)
            for (name, like), part in parts
        }

    def box(self, bounds: Bounds | None) -> Box:
        """From `{input: {"lower": ..., "upper": ...}}`. A bound is a number or a tensor that broadcasts."""
        sides = {
            side: {name: np.full(as_real(self.start[name]).shape, far) for name in self.names}
            for side, far in NO_BOUND.items()
        }
        for key, limits in (bounds or {}).items():
            pointer = pointer_to("bounds", key)
            name = declared(key, self.names, "an input in wrt", pointer)
            if not isinstance(limits, Mapping) or not limits.keys() <= NO_BOUND.keys():
                raise Error("invalid_request", f'write the bounds of {name} as {{"lower": ..., "upper": ...}}', pointer)
            for side, limit in limits.items():
                if limit is not None:
                    sides[side][name] = self._bound(name, limit, f"{pointer}/{side}")
            lower, upper = sides["lower"][name], sides["upper"][name]
            if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
                raise Error(
                    "invalid_request", f"no number is within the bounds of {name}: make lower <= upper", pointer
                )
        return Box(self.flatten(sides["lower"]), self.flatten(sides["upper"]))

    def _bound(self, name: str, limit: Any, pointer: str) -> Vector:
        """Rounded as the input is, so that the rounded solution is within it too."""
        like = self.start[name]
        if like.dtype.kind == "c":
            raise Error("invalid_request", f"{name} is complex, so it has no order and can't be bounded", pointer)
        try:
            with np.errstate(over="ignore"):
                return np.broadcast_to(np.asarray(limit, like.dtype), like.shape)
        except (TypeError, ValueError, OverflowError):
            detail = f"a bound on {name} must be a number, or a tensor that broadcasts to {list(like.shape)}"
            raise Error("invalid_request", detail, pointer) from None
