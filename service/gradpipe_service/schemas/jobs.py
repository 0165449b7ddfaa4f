"""Fits, samples and their jobs."""

from pydantic import Field, NonNegativeInt, PositiveInt
from typing_extensions import TypeAliasType

from gradpipe.fitting import Method, Status
from gradpipe_service.schemas.base import Page, Problem, Reply, Request
from gradpipe_service.schemas.runs import NamedTensors, Names
from gradpipe_service.schemas.tensors import LooseTensor, Tensor


class Bound(Request):
    """Each side is a number, or a tensor that broadcasts to the input."""

    lower: LooseTensor | None = None
    upper: LooseTensor | None = None


class Constraint(Bound):
    """Each side is a number, or a tensor that broadcasts to the output. Equal sides are an equality."""

    output: str


class Minibatch(Request):
    inputs: Names
    """Each step takes `size` rows of these, in an order that is drawn anew for each epoch."""
    size: PositiveInt
    seed: NonNegativeInt | None = None
    """0 if omitted."""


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
    constraints: list[Constraint] = Field(default_factory=list, fail_fast=True)
    """On outputs; not for `adam`."""
    minibatch: Minibatch | None = None
    """For `adam`."""
    covariance: bool | None = None
    """Takes a scalar loss as a negative log likelihood, and gives the inverse of its Hessian."""


class SampleRequest(Request):
    inputs: NamedTensors
    """The data, and the start for the inputs in `wrt`."""
    wrt: Names
    """The inputs to draw; if omitted, every differentiable float input."""
    bounds: dict[str, Bound] = Field(default_factory=dict, fail_fast=True)
    """By input. The density needs no term for them."""
    chains: PositiveInt | None = None
    """4 if omitted."""
    warmup: PositiveInt | None = None
    """Draws that tune each chain, and are not kept; 1,000 if omitted."""
    draws: PositiveInt | None = None
    """Of each chain; 1,000 if omitted."""
    seed: NonNegativeInt | None = None
    """The same seed gives the same draws; 0 if omitted."""
    target_accept: float | None = Field(None, gt=0, lt=1)
    """Nearer to 1, the steps are smaller and diverge less; 0.8 if omitted."""


class DrawSummary(Reply):
    """Each has the shape of one draw."""

    mean: Tensor
    sd: Tensor
    ess_bulk: Tensor
    ess_tail: Tensor
    r_hat: Tensor


# Named, or a generator would call the field's type `JobSummary` too.
DrawSummaries = TypeAliasType("DrawSummaries", dict[str, DrawSummary])


class JobSummary(Reply):
    id: str
    pipeline: str
    """The pipeline's id."""
    model: str | None = None
    """As `NAME@VERSION`, if the job was started by a model's name."""
    method: str
    """That of the fit, or `nuts` for a sample."""
    created_at: float
    """In seconds since 1970."""
    status: Status
    step: int
    loss: float | None = None
    """After `step` steps."""
    stop_reason: str | None = None
    """One of converged, max_steps, stalled, diverged, infeasible, not_finite_at_start and cancelled."""
    error: Problem | None = None
    """Why the job failed."""
    warnings: list[str]
    violation: float | None = None
    """With constraints: the most by which the solution misses one."""
    divergences: int | None = None
    """Among the draws of a sample."""
    seconds: float
    """The time that it has run."""


class Job(JobSummary):
    history: list[float]
    """`history[i]` is the loss after `i * history_stride` steps."""
    history_stride: int
    solution: dict[str, Tensor] | None = None
    """By input, once the job has finished."""
    covariance: Tensor | None = None
    """For `least_squares`, or if asked for: one matrix over the flattened `wrt` inputs, in order."""
    standard_errors: dict[str, Tensor] | None = None
    """By input. A large sparse fit has them without a covariance."""
    outputs: dict[str, Tensor] | None = None
    """At the solution."""
    draws: dict[str, Tensor] | None = None
    """Of a sample, by input and by each output but the first: `[chains, draws, ...]`."""
    summary: DrawSummaries | None = None
    """By the same names."""


class JobPage(Page):
    items: list[JobSummary]
