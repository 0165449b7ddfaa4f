"""The query strings and replies of the routes for tensor files."""

from typing import Any

from pydantic import Field, field_validator

from gradpipe.files import Format, Order
from gradpipe.language.models import Dtype
from gradpipe_service.schemas.base import Reply, Request
from gradpipe_service.schemas.runs import LONGEST_TTL_SECONDS, Names
from gradpipe_service.schemas.tensors import Shape, StoredTensor


class FileUpload(Request):
    format: Format | None = None
    """If omitted, the file's first bytes tell."""
    dtype: Dtype | None = None
    """What to convert the values to. If omitted: the file's own, and float64 for text."""
    shape: Shape | None = None
    """What to reshape the values to. Also accepted: `shape=2,3`, and `shape=` for a scalar."""
    order: Order = "C"
    """`F` if the first index runs fastest; `C` if omitted."""
    ttl_seconds: float | None = Field(None, gt=0, le=LONGEST_TTL_SECONDS)
    """How long to keep it, unless a model uses it; if omitted, until it is deleted."""

    @field_validator("shape", mode="before")
    @classmethod
    def _split_at_commas(cls, entries: Any) -> Any:
        return [extent for entry in entries for extent in entry.strip("[]").split(",") if extent]


class TableUpload(Request):
    columns: Names
    """Those to keep, matched in any letter case and kept under these names; if omitted, all."""
    ttl_seconds: float | None = Field(None, gt=0, le=LONGEST_TTL_SECONDS)
    """How long to keep them, unless a model uses them; if omitted, until they are deleted."""


class StoredTable(Reply):
    tensors: dict[str, StoredTensor]
    """By name."""
    labels: dict[str, list[str]]
    """For each column of text, the label of each code."""
    warnings: list[str]


class FileDownload(Request):
    format: Format = "npy"
    """`npy` if omitted."""
    order: Order = "C"
    """`F` for the first index to run fastest, in text or npy; `C` if omitted."""
