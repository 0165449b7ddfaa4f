"""Fits and their jobs."""

from pydantic import Field, PositiveInt

from gradpipe.fitting import Method, Status
from gradpipe_service.schemas.base import Page, Problem, Reply, Request
from gradpipe_service.schemas.runs import NamedTensors, Names
from gradpipe_service.schemas.tensors import LooseTensor, Tensor


class Bound(Request):
    """Each side is a number, or a tensor that broadcasts to the input."""

    lower: LooseTensor | None = None
    upper: LooseTensor | None = None


class MinimizeRequest(Request):
    inputs: NamedTensors
    """The data, and the start for the inputs in `wrt`."""
    wrt: Names
    """The inputs to vary; if omitted, every differentiable float input that is not in `batch`."""
    batch: Names
    """Inputs that have one extra leading axis. The loss is summed over the items along it."""
    method: Method = "lbfgs"
    """`lbfgs` if omitted. For `least_squares`, the first output holds residuals."""
    bounds: dict[str, Bound] = Field(default_factory=dict, fail_fast=True)
    """By input."""
    max_steps: PositiveInt | None = None
    """10,000 if omitted."""
    tolerance: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The relative change of the loss that counts as none; if omitted, what the precision allows."""
    learning_rate: float | None = Field(None, gt=0, allow_inf_nan=False)
    """For `adam`; 0.001 if omitted."""


class JobSummary(Reply):
    id: str
    pipeline: str
    """The pipeline's id."""
    model: str | None = None
    """As `NAME@VERSION`, if the job was started by a model's name."""
    method: str
    created_at: float
    """In seconds since 1970."""
    status: Status
    step: int
    loss: float | None = None
    """After `step` steps."""
    stop_reason: str | None = None
    """One of converged, max_steps, stalled, diverged, not_finite_at_start and cancelled."""
    error: Problem | None = None
    """Why the job failed."""
    warnings: list[str]
    seconds: float
    """The time that it has run."""


class Job(JobSummary):
    history: list[float]
    """`history[i]` is the loss after `i * history_stride` steps."""
    history_stride: int
    solution: dict[str, Tensor] | None = None
    """By input, once the job has finished."""
    covariance: Tensor | None = None
    """For `least_squares`: one matrix over the flattened `wrt` inputs, in order."""


class JobPage(Page):
    items: list[JobSummary]
