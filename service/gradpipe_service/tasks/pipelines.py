"""Compiling and explaining."""

import pickle
import re
import time
from typing import TYPE_CHECKING

from pydantic_core import to_json

import gradpipe
from gradpipe.language.identity import pipeline_id
from gradpipe.language.models import parse_pipeline
from gradpipe_service.parsing import parse_with_unique_keys
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.pipelines import Compiled, Route, Target
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.store.tensors import PackedTensor
from gradpipe_service.tasks.tensors import pack_upload
from gradpipe_service.workers.channel import Targets
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline


def compile_pipeline(
    context: Context, body: Payload, target: Target, routes: tuple[Route, ...]
) -> tuple[Compiled, StoredPipeline]:
    from gradpipe.runtime.targets import resolve_target  # Imports numba, which only a worker may.

    started = time.perf_counter()
    pipeline = parse_pipeline(parse_with_unique_keys(body))
    id = pipeline_id(pipeline, resolve_target(target))
    was_loaded = id in context.loaded and not routes
    if not was_loaded:
        context.loaded[id] = gradpipe.compile(
            pipeline, target, routes=("forward", "gradient", *routes), settings=context.settings
        )
    compiled = context.loaded[id]
    reply = Compiled(
        id=compiled.id,
        cached=was_loaded or compiled.cached,
        target=compiled.target,
        inputs=compiled.inputs,
        outputs=compiled.outputs,
        gradient_signature=compiled.gradient_signature,
        seconds=time.perf_counter() - started,
    )
    record = reply.model_dump() | {"pipeline": pipeline.document(), "created_at": time.time()}
    return reply, StoredPipeline(compiled.id, to_json(record))


def import_onnx(context: Context, body: Payload) -> tuple[bytes, dict[str, PackedTensor]]:
    """The pipeline's text, and its weights."""
    from gradpipe.importing.onnx import import_file

    settings = context.settings
    pipeline, weights = import_file(bytes(body), settings)
    if len(text := to_json(pipeline)) > settings.max_pipeline_bytes:
        raise settings.too_large(
            f"The model's pipeline has {len(text)} bytes", "max_pipeline_bytes", "Split the model."
        )
    try:
        gradpipe.compile(pipeline, "cpu", settings=settings)
    except gradpipe.Error as error:  # Its pointer would lead into a pipeline that the client never sees.
        stage = re.match(r"/stages/(\d+)", error.pointer or "")
        source = f" (at {pipeline['stages'][int(stage[1])]['description']})" if stage else ""
        raise gradpipe.Error(error.code, error.detail + source) from None
    return text, {name: pack_upload(context, array) for name, array in weights.items()}


def build(context: Context, order: bytes) -> bytes:
    """The artifact that a call has asked for."""
    from gradpipe.runtime.compiler import Compiler

    pipeline, target, variant = pickle.loads(order)
    return Compiler(pipeline, target, context.settings).artifact(variant)


def explain(context: Context, compiled: "CompiledPipeline") -> bytes:
    return to_json(compiled.explain())


def describe_targets(_: Context) -> Targets:
    from gradpipe.runtime import targets

    return targets.describe_targets()
