"""What the service says of a pipeline."""

from typing import Literal

from gradpipe.language.models import Pipeline
from gradpipe.results import Signature, TensorSpec
from gradpipe_service.schemas.base import Page, Reply
from gradpipe_service.schemas.tensors import StoredTensor

Target = Literal["auto", "cpu", "cuda"]
Route = Literal["forward", "gradient", "jvp", "hvp", "jacobian", "hessian"]


class Compiled(Reply):
    id: str
    """A hash of the pipeline and its target."""
    cached: bool
    """Whether its code had been compiled before."""
    target: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    gradient_signature: Signature
    """The inputs and outputs of a gradient with `layout: per_output`."""
    seconds: float


class CompiledImport(Compiled):
    weights: dict[str, StoredTensor]
    """The model's own tensors, by input. Give each `ref` in a run, or bind them by publishing a model."""


class PipelineDetail(Compiled):
    """The reply to the pipeline's first compile, and its text."""

    pipeline: Pipeline
    created_at: float | None = None
    """In seconds since 1970. Release 0.1 didn't record it."""


class PipelineSummary(Reply):
    id: str
    target: str
    name: str | None = None
    created_at: float
    """In seconds since 1970."""


class PipelinePage(Page):
    items: list[PipelineSummary]
