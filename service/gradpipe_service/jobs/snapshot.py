"""A fit's point: what a job shows, and what it goes on from after a crash."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from gradpipe import wire
from gradpipe.fitting import State, Unknowns
from gradpipe.fitting.objectives import Matrix
from gradpipe.results import Arrays
from gradpipe_service.payloads import Payload, join


@dataclass(frozen=True)
class Snapshot:
    """`file` is safetensors, with `state/PART`, `solution/INPUT` and, at the end of some fits, `extras/covariance`."""

    step: int
    loss: float | None
    file: Payload

    @classmethod
    def of(cls, state: State, unknowns: Unknowns, covariance: Matrix | None = None) -> Self:
        extras = {} if covariance is None else {"covariance": covariance}
        fields = {"state": state.to_arrays(), "solution": unknowns.unflatten(state.point), "extras": extras}
        tensors = {f"{field}/{name}": array for field, arrays in fields.items() for name, array in arrays.items()}
        return cls(state.step, state.loss if math.isfinite(state.loss) else None, join(wire.encode(tensors)))


def read_fields(file: memoryview) -> defaultdict[str, Arrays]:
    fields: defaultdict[str, Arrays] = defaultdict(dict)
    for key, array in wire.decode(file).tensors.items():
        field, _, name = key.partition("/")
        fields[field][name] = array
    return fields
