"""Compiling and explaining."""

import time
from typing import TYPE_CHECKING

from pydantic_core import to_json

import gradpipe
from gradpipe.language.identity import pipeline_id
from gradpipe.language.models import parse_pipeline
from gradpipe_service.parsing import parse_with_unique_keys
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.pipelines import Compiled, Target
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline


def compile_pipeline(context: Context, body: Payload, target: Target) -> tuple[Compiled, StoredPipeline]:
    from gradpipe.runtime.targets import resolve_target  # Imports numba, which only a worker may.

    started = time.perf_counter()
    pipeline = parse_pipeline(parse_with_unique_keys(body))
    id = pipeline_id(pipeline, resolve_target(target))
    was_loaded = id in context.loaded
    if not was_loaded:
        context.loaded[id] = gradpipe.compile(pipeline, target, settings=context.settings)
    compiled = context.loaded[id]
    reply = Compiled(
        id=id,
        cached=was_loaded or compiled.cached,
        target=compiled.target,
        inputs=compiled.inputs,
        outputs=compiled.outputs,
        gradient_signature=compiled.gradient_signature,
        seconds=time.perf_counter() - started,
    )
    return reply, StoredPipeline(id, to_json(reply.model_dump() | {"pipeline": pipeline.document()}))


def explain(context: Context, compiled: "CompiledPipeline") -> bytes:
    return to_json(compiled.explain())
