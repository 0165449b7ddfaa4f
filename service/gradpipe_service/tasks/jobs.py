"""A fit's request checked and packed in an ordinary worker, and the fit itself in a job's."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from gradpipe import wire
from gradpipe.errors import Error, pointer_to
from gradpipe.fitting import Options, Problem, State, Unknowns, solve
from gradpipe.protocols import varied_inputs
from gradpipe_service.cluster.batches import ShardedPipeline
from gradpipe_service.jobs.record import Ending, JobRecord
from gradpipe_service.jobs.snapshot import Snapshot, read_fields
from gradpipe_service.parsing import parse_body
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.jobs import MinimizeRequest
from gradpipe_service.store.arrays import Source, StoredArray
from gradpipe_service.store.jobs import PackedJob, file_key
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.tasks.tensors import TensorLocator
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

REPORT_SECONDS = 0.05
REPORTING_SHARE = 0.05  # of the time, at most, however large the point is


class Plan(BaseModel):
    """All that a job needs, so that deleting its pipeline doesn't disturb it."""

    pipeline: dict[str, Any]
    target: str
    options: Options
    wrt: list[str]
    batch: list[str]
    tensors: dict[str, StoredArray]
    """As `inputs/NAME`, `lower/NAME` and `upper/NAME`."""


def prepare(context: Context, compiled: "CompiledPipeline", body: Payload, id: str, digest: str) -> PackedJob:
    """Raises what is wrong with the request, as far as that shows without running the pipeline."""
    request = parse_body(MinimizeRequest, body)
    options = Options.of(**{field: getattr(request, field) for field in Options.model_fields})
    refs: list[str] = []
    reader = TensorLocator(context, refs.append)
    inputs = reader.read_all("inputs", request.inputs, compiled.inputs, request.batch)
    tensors = {f"inputs/{name}": source for name, source in inputs.items()}
    specs = {spec.name: spec for spec in compiled.inputs}
    for name, bound in request.bounds.items():
        for side, tensor in bound:
            if tensor is not None:
                tensors[f"{side}/{name}"] = reader.read(tensor, pointer_to("bounds", name, side), specs.get(name))
    problem = _problem(context, compiled, tensors, request.wrt, request.batch)
    problem.check(options.method)

    name = f"{id}-{uuid.uuid4().hex}"
    file, stored = _store_together(tensors, file_key(name, "tensors"))
    plan = Plan(
        pipeline=compiled.pipeline.document(),
        target=compiled.target,
        options=options,
        wrt=problem.unknowns.names,
        batch=request.batch,
        tensors=stored,
    )
    record = JobRecord(
        id=id,
        name=name,
        request=digest,
        pipeline=compiled.id,
        pipeline_name=compiled.pipeline.name,
        model=context.model and context.model.label,
        method=options.method,
        created_at=time.time(),
    )
    return PackedJob(record, {"tensors": file, "plan": plan.model_dump_json().encode()}, refs)


def fit(context: Context, record: JobRecord) -> tuple[Snapshot, Ending]:
    """Goes on from the job's saved point, and reports snapshots on the way."""
    if (text := context.space.jobs.read(record, "plan")) is None:
        raise Error("not_found", "The store (GRADPIPE_STORE) has lost the job's request. Send it again.")
    plan = Plan.model_validate_json(bytes(text))
    compiled = context.load(StoredPipeline(record.pipeline, bytes(text)))
    problem = _problem(context, compiled, plan.tensors, plan.wrt, plan.batch)
    _, saved = context.space.jobs.with_snapshot(record.id)
    start = problem.start if saved is None else State.from_arrays(read_fields(saved)["state"])
    report = Reporter(context, problem.unknowns)
    outcome = solve(problem.objective(plan.options.method), start, problem.box, plan.options, report)

    job = outcome.job(record.id, problem.unknowns)
    error = Ending.failure(job.error).error if job.error else None
    ending = Ending(status=job.status, stop_reason=job.stop_reason, error=error, warnings=job.warnings)
    return Snapshot.of(outcome.state, problem.unknowns, outcome.covariance), ending


class Reporter:
    def __init__(self, context: Context, unknowns: Unknowns) -> None:
        self._context = context
        self._unknowns = unknowns
        self._next_at = 0.0

    def __call__(self, state: State) -> None:
        if (started := time.monotonic()) >= self._next_at:
            self._context.report(Snapshot.of(state, self._unknowns))
            self._next_at = started + max(REPORT_SECONDS, (time.monotonic() - started) / REPORTING_SHARE)


def _problem(
    context: Context, compiled: "CompiledPipeline", tensors: Mapping[str, Source], wrt: list[str], batch: list[str]
) -> Problem:
    """With a batch, only the unknowns and their bounds are read here: whoever runs a shard reads its data."""
    varied = {f"inputs/{name}" for name in varied_inputs(compiled, wrt, batch)}
    data = {key: each for key, each in tensors.items() if key.startswith("inputs/") and key not in varied}
    left = data if batch else {}
    needed = context.loader.load({key: each for key, each in tensors.items() if key not in left})
    inputs: dict[str, Source] = {}
    bounds: dict[str, dict[str, Source]] = {}
    for key, source in {**left, **needed}.items():
        field, _, name = key.partition("/")
        if field == "inputs":
            inputs[name] = source
        else:
            bounds.setdefault(name, {})[field] = source
    runner: Any = ShardedPipeline(context, compiled, for_a_fit=True) if batch else compiled
    return Problem(runner, inputs, wrt, bounds, batch)


def _store_together(tensors: Mapping[str, Source], key: str) -> tuple[Payload, dict[str, StoredArray]]:
    """A file of those that are not stored yet, and where each will be once that is saved under `key`."""
    header, *data = wire.encode({name: each for name, each in tensors.items() if isinstance(each, np.ndarray)})
    entries = json.loads(bytes(header[wire.LENGTH_BYTES :]))

    def place(name: str, array: np.ndarray) -> StoredArray:
        return StoredArray(key, len(header) + entries[name]["data_offsets"][0], array.dtype.name, array.shape)

    stored = {name: place(name, each) if isinstance(each, np.ndarray) else each for name, each in tensors.items()}
    return join([header, *data]), stored
