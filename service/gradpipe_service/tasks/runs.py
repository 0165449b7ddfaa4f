"""One run, from a request's body to its reply's."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gradpipe import triplets, wire
from gradpipe.errors import Error, pointer_to
from gradpipe.results import Arrays, Result, TensorSpec
from gradpipe_service.cluster.batches import ShardedPipeline
from gradpipe_service.parsing import UnparsableError, parse_body
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.runs import OPERATIONS, Operation, RunOptions
from gradpipe_service.store.blobs import CONTENT_HASH
from gradpipe_service.store.tensors import PackedTensor, pack
from gradpipe_service.tasks.tensors import TensorLocator, TensorReader, json_reply
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

# A reply's body, and the tensors to save before it is sent.
Answer = tuple[Payload, list[PackedTensor]]
MATRICES = "jacobians/", "hessians/"


@dataclass(frozen=True)
class Delivery:
    """A run's results by `FIELD/NAME`, less the omitted ones, and the shapes of any sparse matrices among them."""

    sent: Arrays
    stored: dict[str, PackedTensor]
    warnings: list[str]
    seconds: float
    shapes: dict[str, tuple[int, int]]


def run_json(context: Context, compiled: "CompiledPipeline", name: str, body: Payload) -> Answer:
    operation = OPERATIONS[name]
    request = parse_body(operation.request, body)
    if request.timeout_seconds:
        context.limit_time(request.timeout_seconds)
    batch, tensors = getattr(request, "batch", []), {}
    with _reader_and_runner(context, compiled, batch) as (reader, runner):
        for field in operation.tensor_fields:
            given = getattr(request, field)
            declared = _cotangent_specs(compiled) if field == "cotangents" and given else compiled.inputs
            batched = given if field == "cotangents" and batch else batch
            tensors[field] = reader.read_all(field, given, declared, batched)
            given.clear()  # As Python lists, they take several times the arrays' memory.
        delivery = _run(runner, operation, request, tensors)

    reply: dict[str, Any] = {field: {} for field in operation.result_fields}
    refs = {key: tensor.record.model_dump(exclude_none=True) for key, tensor in delivery.stored.items()}
    for key, tensor in (delivery.sent | refs).items():
        field, _, tensor_name = key.partition("/")
        reply[field][tensor_name] = tensor
    reply |= {"warnings": delivery.warnings, "seconds": delivery.seconds}
    text = json_reply(context.settings, reply, delivery.sent.values(), request.encoding)
    return text, list(delivery.stored.values())


def run_binary(context: Context, compiled: "CompiledPipeline", name: str, body: Payload, options: RunOptions) -> Answer:
    operation = OPERATIONS[name]
    with _reader_and_runner(context, compiled, getattr(options, "batch", [])) as (reader, runner):
        delivery = _run(runner, operation, options, _read_binary(reader, compiled, operation, body))
    metadata = {key: tensor.record.ref for key, tensor in delivery.stored.items()}
    metadata |= {"warnings": json.dumps(delivery.warnings), "seconds": repr(delivery.seconds)}
    metadata |= {"shapes": json.dumps(delivery.shapes)} if delivery.shapes else {}
    return join(wire.encode(delivery.sent, metadata)), list(delivery.stored.values())


@contextmanager
def _reader_and_runner(
    context: Context, compiled: "CompiledPipeline", batch: list[str]
) -> Iterator[tuple[TensorReader, Any]]:
    """A batch that may go to Dask leaves its stored tensors in the store, and holds them there until it ends."""
    if not (batch and context.settings.dask_scheduler):
        yield TensorReader(context), compiled
        return
    with ExitStack() as holds:

        def hold(ref: str) -> None:
            holds.enter_context(context.space.holds.during([ref]))

        yield TensorLocator(context, hold), ShardedPipeline(context, compiled)


def _cotangent_specs(compiled: "CompiledPipeline") -> list[TensorSpec]:
    """Under both of their names: `_grad_loss_for_OUT`, and `OUT`."""
    specs = compiled.gradient_signature.inputs[len(compiled.inputs) :]
    return specs + [replace(spec, name=output.name) for spec, output in zip(specs, compiled.outputs, strict=True)]


def _read_binary(
    reader: TensorReader, compiled: "CompiledPipeline", operation: Operation, body: Payload
) -> dict[str, Arrays]:
    try:
        arrays, metadata = wire.decode(memoryview(body))
    except Error as error:
        raise UnparsableError(error.detail) if error.code == "invalid_request" else error from None
    # Other programs leave their own notes in the metadata, such as {"format": "pt"}.
    input_names = {spec.name for spec in compiled.inputs}
    refs = {
        key: ref
        for key, ref in metadata.items()
        if (key.partition("/")[0] in operation.tensor_fields and "/" in key)
        or (key in input_names and CONTENT_HASH.fullmatch(ref))
    }
    tensors: dict[str, Arrays] = {field: {} for field in operation.tensor_fields}
    sources: list[tuple[str, np.ndarray | str]] = [*arrays.items(), *refs.items()]
    for key, source in sources:
        field, name = key.split("/", 1) if "/" in key else ("inputs", key)
        pointer = pointer_to(field, name)
        if field not in tensors:
            detail = f"{key!r:.100} is not FIELD/NAME with a FIELD of this route: {', '.join(tensors)}."
            raise Error("invalid_request", detail, pointer)
        if name in tensors[field]:
            raise Error("invalid_request", f"The body gives {key!r:.100} twice. Remove one.", pointer)
        tensors[field][name] = reader.read_ref(source, pointer) if isinstance(source, str) else source
    return tensors | {"inputs": reader.with_bound(tensors["inputs"])}


def _run(
    compiled: "CompiledPipeline", operation: Operation, options: RunOptions, tensors: dict[str, Arrays]
) -> Delivery:
    arguments: dict[str, Any] = {field: tensors.get(field, {}) for field in operation.tensor_fields}
    arguments |= {field: given for field in operation.option_fields if (given := getattr(options, field))}
    if not arguments.get("cotangents"):
        arguments.pop("cotangents", None)
    result: Result = getattr(compiled, operation.name)(**arguments)

    results: Arrays = {
        f"{field}/{name}": array for field in operation.result_fields for name, array in getattr(result, field).items()
    }
    is_sparse = getattr(options, "sparse", False)
    shapes = {key: each.shape for key, each in results.items() if is_sparse and key.startswith(MATRICES)}
    for key in shapes:
        results |= triplets.taken_apart(key, results.pop(key))
    for option in "store", "omit":
        for position, key in enumerate(getattr(options, option)):
            if key not in results:
                detail = f"{key!r:.100} in `{option}` is not a result. This run has: {', '.join(results):.500}."
                raise Error("invalid_request", detail, pointer_to(option, position))
    withheld = {*options.store, *options.omit}
    return Delivery(
        sent={key: array for key, array in results.items() if key not in withheld},
        stored={key: pack(results[key], options.ttl_seconds) for key in dict.fromkeys(options.store)},
        warnings=result.warnings,
        seconds=result.seconds,
        shapes=shapes,
    )
