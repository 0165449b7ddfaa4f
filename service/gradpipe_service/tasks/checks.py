"""Testing a gradient against finite differences."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from gradpipe.checking import CheckResult
from gradpipe_service.parsing import parse_body
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.checks import CheckRequest
from gradpipe_service.tasks.tensors import TensorReader
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline


def check(context: Context, compiled: "CompiledPipeline", body: Payload) -> bytes:
    request = parse_body(CheckRequest, body)
    if request.timeout_seconds:
        context.limit_time(request.timeout_seconds)
    inputs = TensorReader(context).read_all("inputs", request.inputs, compiled.inputs)
    return to_json(as_reply(compiled.check(inputs, request.wrt or None)))


def as_reply(result: CheckResult) -> dict[str, Any]:
    def is_sent(value: object) -> bool:
        return math.isfinite(value) if isinstance(value, float) else value is not None

    return asdict(result, dict_factory=lambda fields: {name: value for name, value in fields if is_sent(value)})
