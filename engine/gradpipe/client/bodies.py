"""Arrays and results, to and from the bodies of requests and replies."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import httpx
import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from gradpipe import wire
from gradpipe.dtypes import PART_TYPES, TENSOR_TYPES, as_complex, part_type
from gradpipe.errors import Error, pointer_to

if TYPE_CHECKING:  # Imported when needed: most clients can do without them, and without SciPy.
    from gradpipe.checking import CheckResult
    from gradpipe.fitting import Job

PLAIN_JOB_FIELDS = "id", "status", "step", "history_stride", "stop_reason", "warnings", "divergences"
NOT_FINITE_IF_ABSENT = {"error": np.inf, "derivative": np.nan, "finite_difference": np.nan}
SEND_BYTES = 2**20


@dataclass(frozen=True)
class StoredTensor:
    """A tensor on the service. It can stand for an array in any call there."""

    ref: str
    shape: tuple[int, ...] | None = field(default=None, compare=False, repr=False)
    """Known if the service has described it."""


Tensors = Mapping[str, ArrayLike | StoredTensor]


def read_stored(tensor: Mapping[str, Any]) -> StoredTensor:
    return StoredTensor(tensor["ref"], tuple(tensor["shape"]))


@dataclass(frozen=True)
class Pieces:
    """A request's body, which a retry can send again."""

    file: list[memoryview]

    def __iter__(self) -> Iterator[bytes]:
        if sum(map(len, self.file)) <= SEND_BYTES:
            yield b"".join(self.file)
            return
        for piece in self.file:
            for start in range(0, len(piece), SEND_BYTES):
                yield bytes(piece[start : start + SEND_BYTES])


def binary_body(file: list[memoryview]) -> dict[str, Any]:
    headers = {"Content-Type": wire.MEDIA_TYPE, "Content-Length": str(sum(map(len, file)))}
    return {"content": Pieces(file), "headers": headers}


def writable_body(reply: httpx.Response) -> bytearray:
    """Results are views of it, so callers can change them as they can those of a run in process."""
    body = bytearray()
    for chunk in reply.iter_bytes():
        body += chunk
    return body


def as_array(value: ArrayLike, pointer: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as reason:
        raise Error("invalid_request", f"This is not a tensor: {reason}", pointer) from None
    if array.dtype.kind not in "biufc":
        raise Error(
            "invalid_request", f"A tensor holds bools, integers, floats or complex numbers, not {array.dtype}.", pointer
        )
    return array


def as_json(tensors: Tensors, *path: str) -> dict[str, Any]:
    """For the routes that have no binary form."""

    def encode(name: str, tensor: ArrayLike | StoredTensor) -> dict[str, Any]:
        if isinstance(tensor, StoredTensor):
            return {"ref": tensor.ref}
        array = as_array(tensor, pointer_to(*path, name))
        dtype = (
            array.dtype.name
            if array.dtype.name in TENSOR_TYPES
            else "complex128"
            if array.dtype.kind == "c"
            else "float64"
        )
        return {
            "dtype": dtype,
            "shape": array.shape,
            "base64": base64.b64encode(array.astype(dtype).tobytes()).decode(),
        }

    return {name: encode(name, tensor) for name, tensor in tensors.items()}


def from_json(tensor: dict[str, Any]) -> np.ndarray:
    if "base64" in tensor:
        return np.frombuffer(bytearray(base64.b64decode(tensor["base64"])), tensor["dtype"]).reshape(tensor["shape"])
    data = np.array(tensor["data"], part_type(tensor["dtype"]))
    return (as_complex(data.reshape(-1, 2)) if tensor["dtype"] in PART_TYPES else data).reshape(tensor["shape"])


def read_check(reply: dict[str, Any]) -> "CheckResult":
    from gradpipe.checking import CheckResult

    inputs = {name: NOT_FINITE_IF_ABSENT | worst for name, worst in reply["inputs"].items()}
    return TypeAdapter(CheckResult).validate_python(reply | {"inputs": inputs})


def job_request(
    inputs: Tensors,
    wrt: Iterable[str] | None,
    bounds: Mapping[str, Tensors] | None,
    constraints: Iterable[Mapping[str, Any]] | None,
) -> dict[str, Any]:
    def sides(limits: Any, *path: str) -> Any:
        """What is misshapen goes as it is, for the service to name."""
        if not isinstance(limits, Mapping):
            return limits
        tensors = {side: limit for side, limit in limits.items() if side != "output" and limit is not None}
        return as_json(tensors, *path) | ({"output": limits["output"]} if "output" in limits else {})

    request = {
        "inputs": as_json(inputs, "inputs"),
        "wrt": list(wrt or ()),
        "bounds": {name: sides(limits, "bounds", name) for name, limits in (bounds or {}).items()},
    }
    listed = [sides(limits, "constraints", str(position)) for position, limits in enumerate(constraints or ())]
    return request | ({"constraints": listed} if listed else {})


def read_job(reply: dict[str, Any]) -> "Job":
    from gradpipe.fitting import Job

    def arrays(tensors: dict[str, Any]) -> dict[str, np.ndarray]:
        return {name: from_json(tensor) for name, tensor in tensors.items()}

    fields: dict[str, Any] = {name: reply[name] for name in PLAIN_JOB_FIELDS if name in reply}
    fields |= {name: arrays(reply.get(name, {})) for name in ("solution", "standard_errors", "outputs", "draws")}
    fields |= {name: float(reply[name]) for name in ("loss", "violation") if name in reply}
    return Job(
        **fields,
        history=[float(loss) for loss in reply.get("history", [])],
        covariance=from_json(reply["covariance"]) if "covariance" in reply else None,
        summary={name: arrays(statistics) for name, statistics in reply.get("summary", {}).items()},
        error=read_error(reply["error"]) if "error" in reply else None,
    )


def read_error(problem: dict[str, Any]) -> Error:
    return Error(problem["code"], problem["detail"], problem.get("pointer"), problem.get("column"))
