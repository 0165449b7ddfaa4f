"""What a fit or a sampler is asked to do, and what it reports, in process or over HTTP."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from gradpipe.errors import Error, pointer_to
from gradpipe.results import Arrays

Method = Literal["lbfgs", "adam", "least_squares"]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
StopReason = Literal["converged", "max_steps", "stalled", "diverged", "infeasible", "not_finite_at_start", "cancelled"]


class Fields(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    @classmethod
    def of(cls, **fields: object) -> Self:
        """From a request's fields, where None stands for the default."""
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise Error(
                "invalid_request", f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}", pointer_to(*fault["loc"])
            ) from None


class Minibatch(Fields, frozen=True):
    """Each step takes `size` rows of these inputs, in an order that is drawn anew for each epoch."""

    inputs: Annotated[list[str], Field(min_length=1)]
    size: PositiveInt
    seed: NonNegativeInt = 0


class Options(Fields, frozen=True):
    """Without a `tolerance`, a fit goes as far as the objective's precision allows."""

    method: Method = "lbfgs"
    max_steps: PositiveInt = 10_000
    tolerance: Annotated[float, Field(ge=0)] | None = None
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    minibatch: Minibatch | None = None
    covariance: bool = False

    @property
    def gives_covariance(self) -> bool:
        return self.covariance or self.method == "least_squares"


class SampleOptions(Fields, frozen=True):
    """`warmup` and `draws` are for each chain."""

    chains: Annotated[int, Field(ge=1, le=1024)] = 4
    warmup: Annotated[int, Field(ge=1, le=2**40)] = 1000
    draws: Annotated[int, Field(ge=4, le=2**40)] = 1000
    seed: NonNegativeInt = 0
    target_accept: Annotated[float, Field(gt=0, lt=1)] = 0.8

    @property
    def steps(self) -> int:
        return self.chains * (self.warmup + self.draws)


@dataclass(frozen=True)
class Job:
    """A fit, or a sample, which fills the last three fields.

    `history[i]` is the loss after `i * history_stride` steps; the stride is 1 but for very long runs.
    """

    id: str
    status: Status
    step: int = 0
    loss: float | None = None
    history: list[float] = field(default_factory=list, repr=False)
    history_stride: int = 1
    stop_reason: StopReason | None = None
    solution: Arrays = field(default_factory=dict)
    covariance: NDArray[Any] | None = None
    error: Error | None = None
    warnings: list[str] = field(default_factory=list)
    standard_errors: Arrays = field(default_factory=dict)
    outputs: Arrays = field(default_factory=dict, repr=False)
    violation: float | None = None
    draws: Arrays = field(default_factory=dict, repr=False)
    summary: dict[str, Arrays] = field(default_factory=dict)
    divergences: int | None = None
