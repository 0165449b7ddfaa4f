"""Tensors in JSON."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from gradpipe.language.models import Dtype
from gradpipe.wire import NUMPY_MAX_RANK
from gradpipe_service.schemas.base import Page, Reply, Request

MOST_TENSORS = 100_000

Encoding = Literal["auto", "data", "base64"]
Shape = Annotated[list[Annotated[int, Field(ge=0)]], Field(max_length=NUMPY_MAX_RANK, fail_fast=True)]
# Checked when it becomes an array, which is many times quicker than checking each number here.
Data = Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": "number"}})]


class Tensor(Request):
    """A tensor, given by one of `data`, `base64` and `ref`.

    A request may also hold a bare number or nested lists in its place.
    """

    dtype: Dtype | None = None
    """A request may omit it; values are converted to the declared dtype."""
    shape: Shape | None = None
    """A request may omit it for a vector or a scalar."""
    data: Data = None
    """The elements, flat and row-major. Bools are 0 and 1. A request may use nested lists, and the
    strings "NaN", "Infinity" and "-Infinity"; a reply has those only with `encoding: data`."""
    base64: str | None = None
    """The elements' little-endian bytes."""
    ref: str | None = None
    """A stored tensor."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = (self.data not in (None, [])) + (self.base64 is not None) + (self.ref is not None)
        is_empty = self.data == [] or 0 in (self.shape or ())
        if sources > 1 or (sources == 0 and not is_empty):
            raise ValueError("a tensor needs exactly one of data, base64 and ref")
        return self


def _not_too_many(tensors: Any) -> Any:
    """Pydantic's own `max_length` applies only after it has built them all."""
    if isinstance(tensors, dict) and len(tensors) > MOST_TENSORS:
        raise ValueError(f"it names {len(tensors)} tensors, and a request may name {MOST_TENSORS}")
    return tensors


LooseTensor = Annotated[Tensor, BeforeValidator(lambda value: value if isinstance(value, dict) else {"data": value})]
Tensors = Annotated[dict[str, LooseTensor], Field(fail_fast=True), BeforeValidator(_not_too_many)]


class StoredTensor(Reply):
    ref: str
    """A hash of the dtype, the shape and the elements."""
    dtype: Dtype
    shape: list[int]
    expires_at: float | None = None
    """In seconds since 1970. Only what was kept with `store` or `ttl_seconds` expires."""
    warnings: list[str] | None = None
    """In the reply to a file: anything in it that was skipped, missing or open to doubt."""


class TensorSummary(StoredTensor):
    created_at: float
    """In seconds since 1970."""


class TensorPage(Page):
    items: list[TensorSummary]
