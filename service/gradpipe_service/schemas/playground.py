"""What the playground's editor is told. It is no part of the public API."""

from typing import Any

from gradpipe.results import StageNode, TensorSpec
from gradpipe_service.schemas.base import Reply


class Outline(Reply):
    """What is known of a pipeline before any code is built."""

    outputs: list[TensorSpec]
    graph: list[StageNode]


class Language(Reply):
    pipeline: dict[str, Any]
    """The JSON Schema."""
    functions: dict[str, str]
    """Each built-in's parameters, as in `(a, b)`."""
    constants: list[str]
