"""A job's request, packed so that the job needs nothing else: deleting its pipeline or a tensor doesn't disturb it."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from pydantic import BaseModel

from gradpipe import wire
from gradpipe.errors import Error, pointer_to
from gradpipe_service.jobs.record import JobMethod, JobRecord
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.jobs import Bound, Constraint
from gradpipe_service.schemas.tensors import Tensor
from gradpipe_service.store.arrays import Source, StoredArray
from gradpipe_service.store.jobs import PackedJob, file_key
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.tasks.tensors import TensorLocator
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline


class Plan(BaseModel):
    pipeline: dict[str, Any]
    target: str
    wrt: list[str]
    tensors: dict[str, StoredArray]
    """As `inputs/NAME`, `lower/NAME` and `upper/NAME`. A constraint's NAME is `#` and its position."""


P = TypeVar("P", bound=Plan)


class Packer:
    """Collects a request's `tensors`, and packs those that are not stored yet into one file."""

    def __init__(self, context: Context, compiled: "CompiledPipeline") -> None:
        self._context, self._compiled = context, compiled
        self._refs: list[str] = []
        self._reader = TensorLocator(context, self._refs.append)
        self.tensors: dict[str, Source] = {}

    def read(self, inputs: Mapping[str, Tensor], bounds: Mapping[str, Bound], batch: list[str]) -> None:
        sources = self._reader.read_all("inputs", inputs, self._compiled.inputs, batch)
        self.tensors |= {f"inputs/{name}": source for name, source in sources.items()}
        specs = {spec.name: spec for spec in self._compiled.inputs}
        for name, bound in bounds.items():
            self._read_sides(name, bound, ("bounds", name), specs.get(name))

    def read_constraints(self, constraints: list[Constraint]) -> None:
        specs = {spec.name: spec for spec in self._compiled.outputs}
        for position, constraint in enumerate(constraints):
            self._read_sides(f"#{position}", constraint, ("constraints", position), specs.get(constraint.output))

    def pack(self, id: str, digest: str, method: JobMethod, plan: type[Plan], **fields: Any) -> PackedJob:
        name, compiled, model = f"{id}-{uuid.uuid4().hex}", self._compiled, self._context.model
        file, stored = _store_together(self.tensors, file_key(name, "tensors"))
        filled = plan(pipeline=compiled.pipeline.document(), target=compiled.target, tensors=stored, **fields)
        record = JobRecord(
            id=id,
            name=name,
            request=digest,
            pipeline=compiled.id,
            pipeline_name=compiled.pipeline.name,
            model=model and model.label,
            method=method,
            created_at=time.time(),
        )
        return PackedJob(record, {"tensors": file, "plan": filled.model_dump_json().encode()}, self._refs)

    def _read_sides(self, name: str, bound: Bound, path: tuple[str | int, ...], spec: Any) -> None:
        for side, tensor in ("lower", bound.lower), ("upper", bound.upper):
            if tensor is not None:
                self.tensors[f"{side}/{name}"] = self._reader.read(tensor, pointer_to(*path, side), spec)


def unpack(context: Context, record: JobRecord, kind: type[P]) -> tuple[P, "CompiledPipeline"]:
    if (text := context.space.jobs.read(record, "plan")) is None:
        raise Error("not_found", "The store (GRADPIPE_STORE) has lost the job's request. Send it again.")
    return kind.model_validate_json(bytes(text)), context.load(StoredPipeline(record.pipeline, bytes(text)))


def inputs_and_bounds(tensors: Mapping[str, Source]) -> tuple[dict[str, Source], dict[str, dict[str, Source]]]:
    inputs: dict[str, Source] = {}
    bounds: dict[str, dict[str, Source]] = {}
    for key, source in tensors.items():
        field, _, name = key.partition("/")
        if field == "inputs":
            inputs[name] = source
        else:
            bounds.setdefault(name, {})[field] = source
    return inputs, bounds


def _store_together(tensors: Mapping[str, Source], key: str) -> tuple[Payload, dict[str, StoredArray]]:
    """A file of those that are not stored yet, and where each will be once that is saved under `key`."""
    header, *data = wire.encode({name: each for name, each in tensors.items() if isinstance(each, np.ndarray)})
    entries = json.loads(bytes(header[wire.LENGTH_BYTES :]))

    def place(name: str, array: np.ndarray) -> StoredArray:
        return StoredArray(key, len(header) + entries[name]["data_offsets"][0], array.dtype.name, array.shape)

    stored = {name: place(name, each) if isinstance(each, np.ndarray) else each for name, each in tensors.items()}
    return join([header, *data]), stored
