"""A request to publish, checked against its pipeline."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradpipe.errors import Error, pointer_to
from gradpipe.names import by_declared_name
from gradpipe.results import Arrays
from gradpipe.shapes import Sizes, UnknownSizeError
from gradpipe_service.parsing import parse_body
from gradpipe_service.payloads import Payload
from gradpipe_service.problems import pointing_at
from gradpipe_service.schemas.models import PublishRequest
from gradpipe_service.store.tensors import PackedTensor
from gradpipe_service.store.versions import TensorType
from gradpipe_service.tasks.tensors import TensorReader, pack_upload
from gradpipe_service.workers.context import Context, with_pipeline

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

# A tensor from the request expires at once after this, unless by then a model uses it.
UNTIL_PUBLISHED_SECONDS = 300


class Draft(NamedTuple):
    pipeline: str
    inputs: dict[str, TensorType]
    description: str | None
    to_store: list[PackedTensor]


def prepare_version(context: Context, body: Payload) -> Draft:
    request = parse_body(PublishRequest, body)
    with pointing_at("/pipeline"):
        stored = context.space.models.resolve(request.pipeline)
    return with_pipeline(context, stored, _draft, request)


def _draft(context: Context, compiled: "CompiledPipeline", request: PublishRequest) -> Draft:
    """What comes in the request is stored in its declared dtype. A model that it builds on passes on its inputs."""
    specs = {spec.name: spec for spec in compiled.inputs}
    given = by_declared_name(request.inputs, specs, "inputs", "an input")
    stand_ins = {name: np.zeros((0,) * len(spec.shape), spec.dtype) for name, spec in specs.items()}
    arrays = compiled.bind(stand_ins | TensorReader(context).read_all("inputs", given, compiled.inputs))
    inputs, to_store = dict(context.model.inputs) if context.model else {}, []
    _check_sizes(compiled, {name: arrays[name] for name in inputs | given})
    for name, tensor in given.items():
        if tensor.ref is None:
            to_store.append(pack_upload(context, arrays[name], UNTIL_PUBLISHED_SECONDS))
        record = to_store[-1].record if tensor.ref is None else context.space.tensors.describe(tensor.ref)
        inputs[name] = TensorType(ref=record.ref, dtype=record.dtype, shape=record.shape)
    return Draft(compiled.id, inputs, request.description, to_store)


def _check_sizes(compiled: "CompiledPipeline", bound: Arrays) -> None:
    """Refuses sizes that no call could put right. An input that isn't bound may have any value, default or not."""
    counts = {name: array.item() for name, array in bound.items() if not array.ndim and array.dtype.kind in "iu"}
    sizes = Sizes(compiled.pipeline, dict.fromkeys(spec.name for spec in compiled.inputs) | counts)
    specs = [spec for spec in compiled.inputs if spec.name in bound]
    for spec in specs:
        sizes.bind(spec, bound[spec.name].shape)
    for spec in specs:
        for axis, (entry, extent) in enumerate(zip(spec.shape, bound[spec.name].shape, strict=True)):
            with suppress(UnknownSizeError):
                (due,) = sizes.shape(replace(spec, shape=[entry]))
                if extent != due:
                    detail = f"Axis {axis} of {spec.name!r} is {extent}, but is declared as {entry}, which is {due}."
                    raise Error("shape_mismatch", detail, pointer_to("inputs", spec.name))
