"""What the requests and replies of all routes share."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gradpipe.errors import Code

# Each unknown field is a fault, and pydantic would list a million of them.
MOST_FIELDS = 100


class Request(BaseModel):
    """Null counts as omitted. An unknown field is an error, since it is likely a misspelt one."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        if len(fields) > MOST_FIELDS:
            raise ValueError(f"it has {len(fields)} fields, far more than are known")
        return {name: value for name, value in fields.items() if value is not None}


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Reply):
    """An error, as in RFC 9457."""

    type: str
    title: str
    status: int
    code: Annotated[str, Field(description=f"One of: {', '.join(get_args(Code))}.")]
    detail: str
    """The cause and the remedy."""
    pointer: str | None = None
    """A JSON Pointer into the request or the pipeline."""
    column: int | None = None
    """The place in an expression, counting from 1."""


class Paging(Request):
    limit: int = Field(100, ge=1, le=1000)
    """The most items to return; 100 if omitted."""
    cursor: str | None = Field(None, max_length=128, pattern="^[0-9A-Za-z_.-]*$")
    """The `next_cursor` of the page before."""


class NamedPaging(Paging):
    name: str | None = Field(None, max_length=1000)
    """Lists only those of this name, in which `*` stands for any text."""

    def wants(self, name: str | None) -> bool:
        if self.name is None:
            return True
        return name is not None and fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", self.name))


class Page(Reply):
    next_cursor: str | None = None
    """Present when there are more items."""
    damaged: list[str] | None = None
    """The ids, refs or names of those on this page that can't be read. Send each again, or delete it."""
