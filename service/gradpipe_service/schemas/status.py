"""What the service says of itself."""

from typing import Annotated

from pydantic import WithJsonSchema

from gradpipe_service.schemas.base import Reply


class Health(Reply):
    status: str


class TargetInfo(Reply):
    name: str
    device: str


class Info(Reply):
    version: str
    targets: list[TargetInfo]
    workers: int
    limits: dict[str, Annotated[int | float, WithJsonSchema({"type": "number"})]]
    """By setting: `max_rank` is set with `GRADPIPE_MAX_RANK`."""
    space: str
    """That of the request's key."""
    role: str
    """That of the request's key: `run` or `write`."""
