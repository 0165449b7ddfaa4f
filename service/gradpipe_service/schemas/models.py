"""Models: names for pipelines with some of their inputs bound."""

from pydantic import Field

from gradpipe_service.schemas.base import Page, Reply, Request
from gradpipe_service.schemas.runs import NamedTensors
from gradpipe_service.schemas.tensors import StoredTensor


class PublishRequest(Request):
    pipeline: str
    """A pipeline's id. With a model's name, the new version also binds what that model does."""
    inputs: NamedTensors
    """The inputs to bind. A call may still give any of them itself."""
    description: str | None = Field(None, max_length=4000)


class ModelVersion(Reply):
    name: str
    version: int
    """From 1. `NAME@VERSION` stands wherever a pipeline's id does, and `NAME` for the latest."""
    pipeline: str
    """The pipeline's id."""
    inputs: dict[str, StoredTensor]
    """Those that it binds."""
    description: str | None = None
    created_at: float
    """In seconds since 1970."""


class ModelDetail(ModelVersion):
    """A model's latest version, and all of them."""

    versions: list[ModelVersion]
    """Oldest first."""


class ModelPage(Page):
    items: list[ModelVersion]
    """The latest version of each model."""
