"""What a job shows, and what it goes on from after a crash."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from gradpipe import wire
from gradpipe.fitting import Job, State, Unknowns
from gradpipe.results import Arrays
from gradpipe.sampling import Progress
from gradpipe_service.payloads import Payload, join

RESULTS = "solution", "standard_errors", "outputs", "draws"


@dataclass(frozen=True)
class Snapshot:
    """`file` is safetensors, with `state/PART` and a fit's `solution/INPUT`.

    At the end it has all the `RESULTS` that way, and `extras/covariance` or `summary/NAME/STATISTIC`.
    """

    step: int
    loss: float | None
    file: Payload

    @classmethod
    def of_fit(cls, state: State, unknowns: Unknowns) -> Self:
        fields = {"state": state.to_arrays(), "solution": unknowns.unflatten(state.point)}
        return cls(state.step, state.loss if math.isfinite(state.loss) else None, _file(fields))

    @classmethod
    def of_sampling(cls, progress: Progress) -> Self:
        return cls(progress.step, None, _file({"state": progress.to_arrays()}))

    @classmethod
    def of_ending(cls, job: Job, state: Arrays) -> Self:
        fields = {"state": state, "extras": {} if job.covariance is None else {"covariance": job.covariance}}
        fields |= {field: getattr(job, field) for field in RESULTS}
        return cls(job.step, job.loss, _file(fields | {f"summary/{name}": each for name, each in job.summary.items()}))


def _file(fields: dict[str, Arrays]) -> Payload:
    return join(
        wire.encode({f"{field}/{name}": each for field, arrays in fields.items() for name, each in arrays.items()})
    )


def read_fields(file: memoryview) -> defaultdict[str, Arrays]:
    fields: defaultdict[str, Arrays] = defaultdict(dict)
    for key, array in wire.decode(file).tensors.items():
        field, _, name = key.partition("/")
        fields[field][name] = array
    return fields
