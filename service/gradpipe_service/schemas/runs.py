"""The routes that run a pipeline. A binary route takes the `Options` in its query; a JSON one, the `Request`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from gradpipe_service.schemas.base import Reply, Request
from gradpipe_service.schemas.tensors import Encoding, Tensor, Tensors

DAY = 24 * 3600
LONGEST_TTL_SECONDS = 100 * 365 * DAY
Names = Annotated[list[str], Field(fail_fast=True, default_factory=list)]
NamedTensors = Annotated[Tensors, Field(default_factory=dict)]


class Timed(Request):
    timeout_seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Stop after this long, if that is sooner than the service's own limit."""


class RunOptions(Timed):
    store: Names
    """Results, as in `gradients/x`, to keep on the server and return as refs."""
    omit: Names
    """Results not to send."""
    ttl_seconds: float = Field(DAY, gt=0, le=LONGEST_TTL_SECONDS)
    """How long to keep the results in `store`; one day if omitted."""


class WrtOptions(RunOptions):
    wrt: Names
    """The inputs to differentiate with respect to; if omitted, every differentiable float input."""


class BatchOptions(RunOptions):
    batch: Names
    """Inputs that have one extra leading axis. The pipeline runs for each item along it."""


class GradientOptions(BatchOptions, WrtOptions):
    layout: Literal["summed", "per_output"] = "summed"
    """`summed` (if omitted) gives one gradient for each input; `per_output`, one for each output and input."""


class MatrixOptions(WrtOptions):
    sparse: bool = False
    """Give each `KEY` as three vectors, `KEY/rows`, `KEY/columns` and `KEY/values`, of the entries that may be other
    than 0. Rows and columns are flat row-major positions."""


class RunRequest(RunOptions):
    inputs: NamedTensors
    """By name. A scalar with a default may be left out."""
    encoding: Encoding = "auto"
    """How tensors come back. `auto` (if omitted) is `data`, but `base64` for a tensor that has a non-finite
    value or an integer beyond 2^53."""


class WithCotangents(Request):
    cotangents: NamedTensors
    """By output; omitted ones are zero. With none, the first output must be a float scalar, and gets 1."""


class WithTangents(Request):
    tangents: NamedTensors
    """By input; omitted ones are zero."""


class ForwardRequest(BatchOptions, RunRequest):
    pass


class GradientRequest(GradientOptions, WithCotangents, RunRequest):
    pass


class JvpRequest(WithTangents, RunRequest):
    pass


class HvpRequest(WrtOptions, WithCotangents, WithTangents, RunRequest):
    pass


class JacobianRequest(MatrixOptions, RunRequest):
    pass


class HessianRequest(MatrixOptions, RunRequest):
    pass


class ForwardReply(Reply):
    outputs: dict[str, Tensor]
    warnings: list[str]
    seconds: float
    """The time that the run took in its worker."""


class GradientReply(ForwardReply):
    gradients: dict[str, Tensor]


class JvpReply(ForwardReply):
    tangents: dict[str, Tensor]
    """By float output."""


class HvpReply(GradientReply):
    products: dict[str, Tensor]
    """By input: the derivative of its gradient along `tangents`."""


class JacobianReply(ForwardReply):
    jacobians: dict[str, Tensor]
    """By `OUT/IN`, with the output's axes and then the input's."""


class HessianReply(GradientReply):
    hessians: dict[str, Tensor]
    """By `IN/IN`."""


@dataclass(frozen=True)
class Operation:
    """A pair of routes, and the compiled pipeline's method of the same name."""

    name: str
    summary: str
    options: type[RunOptions]
    request: type[RunRequest]
    reply: type[ForwardReply]

    @cached_property
    def tensor_fields(self) -> list[str]:
        return [field for field in ("inputs", "cotangents", "tangents") if field in self.request.model_fields]

    @cached_property
    def option_fields(self) -> list[str]:
        """Those that the engine takes."""
        return [field for field in self.options.model_fields if field not in RunOptions.model_fields]

    @cached_property
    def result_fields(self) -> list[str]:
        return [field for field in self.reply.model_fields if field not in ("warnings", "seconds")]


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("forward", "The outputs", BatchOptions, ForwardRequest, ForwardReply),
        Operation("gradient", "A vector-Jacobian product", GradientOptions, GradientRequest, GradientReply),
        Operation("jvp", "A Jacobian-vector product", RunOptions, JvpRequest, JvpReply),
        Operation("hvp", "A Hessian-vector product", WrtOptions, HvpRequest, HvpReply),
        Operation("jacobian", "The whole Jacobian", MatrixOptions, JacobianRequest, JacobianReply),
        Operation("hessian", "The Hessian of the first output", MatrixOptions, HessianRequest, HessianReply),
    )
}
