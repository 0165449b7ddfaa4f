"""A pipeline's id, which is the same in every release."""

from hashlib import sha256
from typing import Any, Literal

import rfc8785

from gradpipe.language.models import Pipeline


def pipeline_id(pipeline: Pipeline, target: Literal["cpu", "cuda"]) -> str:
    """The hex SHA-256 of the RFC 8785 form of `{pipeline, target}`."""
    return sha256(rfc8785.dumps(with_doubles({"pipeline": pipeline.document(), "target": target}))).hexdigest()


def with_doubles(value: Any) -> Any:
    """RFC 8785 knows only doubles. As it advises, an integer that no double equals becomes a string."""
    match value:
        case dict():
            return {key: with_doubles(member) for key, member in value.items()}
        case list():
            return [with_doubles(item) for item in value]
        case int() if not isinstance(value, bool):
            return float(value) if float(value) == value else str(value)
    return value
