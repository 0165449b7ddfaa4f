"""A job's request checked and packed in an ordinary worker, and the job itself in a worker for jobs."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import Field

from gradpipe.fitting import Job, Options, Problem, SampleOptions, State
from gradpipe.protocols import varied_inputs
from gradpipe.results import Arrays
from gradpipe.sampling import Posterior, Progress
from gradpipe_service.cluster.batches import ShardedPipeline
from gradpipe_service.jobs.record import Ending, JobRecord
from gradpipe_service.jobs.snapshot import Snapshot, read_fields
from gradpipe_service.parsing import parse_body
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.jobs import MinimizeRequest, SampleRequest
from gradpipe_service.store.arrays import Source
from gradpipe_service.store.jobs import PackedJob
from gradpipe_service.tasks.plans import Packer, Plan, inputs_and_bounds, unpack
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

T = TypeVar("T")

REPORT_SECONDS = 0.05
REPORTING_SHARE = 0.05  # of the time, at most, however large the point is
OUTPUTS_SHARE = 1 / 16  # of the memory limit: as JSON they take several times that
NO_OUTPUTS = "the outputs are too large to keep with the job: run forward at the solution, with a binary route"


class FitPlan(Plan):
    options: Options
    batch: list[str]
    constrained: list[str] = Field(default_factory=list)


class SamplePlan(Plan):
    options: SampleOptions


def prepare_fit(context: Context, compiled: "CompiledPipeline", body: Payload, id: str, digest: str) -> PackedJob:
    """Raises what is wrong with the request, as far as that shows without running the pipeline."""
    request, packer = parse_body(MinimizeRequest, body), Packer(context, compiled)
    options = Options.of(**request.model_dump(include=set(Options.model_fields), exclude_none=True))
    packer.read(request.inputs, request.bounds, request.batch)
    packer.read_constraints(request.constraints)
    fields: dict[str, Any] = {
        "options": options,
        "batch": request.batch,
        "constrained": [each.output for each in request.constraints],
    }
    problem = _problem(context, compiled, packer.tensors, request.wrt, **fields)
    problem.check(options)
    return packer.pack(id, digest, options.method, FitPlan, wrt=problem.unknowns.names, **fields)


def prepare_sample(context: Context, compiled: "CompiledPipeline", body: Payload, id: str, digest: str) -> PackedJob:
    request, packer = parse_body(SampleRequest, body), Packer(context, compiled)
    options = SampleOptions.of(**request.model_dump(include=set(SampleOptions.model_fields)))
    packer.read(request.inputs, request.bounds, [])
    posterior = _posterior(context, compiled, packer.tensors, request.wrt)
    posterior.check(options)
    return packer.pack(id, digest, "nuts", SamplePlan, wrt=posterior.unknowns.names, options=options)


def run_job(context: Context, record: JobRecord) -> tuple[Snapshot, Ending]:
    """Goes on from the job's saved state, and reports snapshots on the way."""
    _, saved = context.space.jobs.with_snapshot(record.id)
    run = _sample if record.method == "nuts" else _fit
    snapshot, job = run(context, record, {} if saved is None else read_fields(saved)["state"])
    return snapshot, Ending.of(job)


def _fit(context: Context, record: JobRecord, saved: Arrays) -> tuple[Snapshot, Job]:
    plan, compiled = unpack(context, record, FitPlan)
    problem = _problem(context, compiled, plan.tensors, plan.wrt, plan.options, plan.batch, plan.constrained)
    report = Reporter[State](context, lambda state: Snapshot.of_fit(state, problem.unknowns))
    state, job = problem.fit(record.id, plan.options, State.from_arrays(saved) if saved else problem.start, report)
    if sum(output.nbytes for output in job.outputs.values()) > OUTPUTS_SHARE * context.settings.max_memory_bytes:
        job = replace(job, outputs={}, warnings=[*job.warnings, NO_OUTPUTS])
    return Snapshot.of_ending(job, state.to_arrays()), job


def _sample(context: Context, record: JobRecord, saved: Arrays) -> tuple[Snapshot, Job]:
    plan, compiled = unpack(context, record, SamplePlan)
    posterior, start = (
        _posterior(context, compiled, plan.tensors, plan.wrt),
        Progress.from_arrays(saved) if saved else Progress(),
    )
    job = posterior.sample(record.id, plan.options, start, Reporter(context, Snapshot.of_sampling))
    return Snapshot.of_ending(job, {}), job


class Reporter(Generic[T]):
    def __init__(self, context: Context, snapshot: Callable[[T], Snapshot]) -> None:
        self._context = context
        self._snapshot = snapshot
        self._next_at = 0.0

    def __call__(self, state: T) -> None:
        if (started := time.monotonic()) >= self._next_at:
            self._context.report(self._snapshot(state))
            self._next_at = started + max(REPORT_SECONDS, (time.monotonic() - started) / REPORTING_SHARE)


def _problem(
    context: Context,
    compiled: "CompiledPipeline",
    tensors: Mapping[str, Source],
    wrt: list[str],
    options: Options,
    batch: list[str],
    constrained: list[str],
) -> Problem:
    """A fit that needs only a batch's summed gradient leaves its data in the store, for whoever runs a shard."""
    is_sharded = batch and not (options.method == "least_squares" or options.minibatch or constrained)
    varied = {f"inputs/{name}" for name in varied_inputs(compiled, wrt, batch)}
    left = {
        key: each for key, each in tensors.items() if is_sharded and key.startswith("inputs/") and key not in varied
    }
    needed = context.loader.load({key: each for key, each in tensors.items() if key not in left})
    inputs, bounds = inputs_and_bounds({**left, **needed})
    constraints = [{"output": name, **bounds.pop(f"#{position}", {})} for position, name in enumerate(constrained)]
    runner: Any = ShardedPipeline(context, compiled, for_a_fit=True) if is_sharded else compiled
    return Problem(runner, inputs, wrt, bounds, batch, constraints)


def _posterior(
    context: Context, compiled: "CompiledPipeline", tensors: Mapping[str, Source], wrt: list[str]
) -> Posterior:
    inputs, bounds = inputs_and_bounds(context.loader.load(tensors))
    return Posterior(compiled, inputs, wrt, bounds)
