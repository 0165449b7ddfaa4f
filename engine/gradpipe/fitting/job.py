"""What a fit is asked to do, and what it reports, in process or over HTTP."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from gradpipe.errors import Error, pointer_to
from gradpipe.results import Arrays

Method = Literal["lbfgs", "adam", "least_squares"]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
StopReason = Literal["converged", "max_steps", "stalled", "diverged", "not_finite_at_start", "cancelled"]


class Options(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Without a `tolerance`, a fit goes as far as the objective's precision allows."""

    method: Method = "lbfgs"
    max_steps: PositiveInt = 10_000
    tolerance: Annotated[float, Field(ge=0)] | None = None
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3

    @classmethod
    def of(cls, **fields: object) -> Self:
        """From a request's fields, where None stands for the default."""
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise Error("invalid_request", f"{fault['loc'][0]}: {fault['msg']}", pointer_to(*fault["loc"])) from None


@dataclass(frozen=True)
class Job:
    """A fit. `history[i]` is the loss after `i * history_stride` steps; the stride is 1 but for very long runs."""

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
