"""Starting, following, cancelling and deleting jobs."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event

from gradpipe.errors import Error
from gradpipe_service.caller import Caller
from gradpipe_service.jobs.record import JobRecord
from gradpipe_service.jobs.replies import describe, summary
from gradpipe_service.openapi import json_body
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.base import NamedPaging
from gradpipe_service.schemas.jobs import Job, JobPage, MinimizeRequest, SampleRequest
from gradpipe_service.schemas.tensors import Encoding
from gradpipe_service.store.jobs import PackedJob
from gradpipe_service.store.records import Page
from gradpipe_service.tasks.jobs import prepare_fit, prepare_sample

EVENTS = "text/event-stream"
EVENTS_REPLY: dict[int | str, dict[str, Any]] = {200: {"content": {EVENTS: {"schema": {"type": "string"}}}}}
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
KEEP_ALIVE_SECONDS = 10  # Proxies close a quiet connection.
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="Sent again, it gives the job that it started."),
]

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.post("/pipelines/{id}/minimize", status_code=202, response_model=Job, openapi_extra=json_body(MinimizeRequest))
async def minimize(request: Request, id: str, key: IdempotencyKey = None) -> Response:
    """Starts a job that lowers the first output."""
    return await _start(Caller(request, needs="run"), id, key, prepare_fit)


@router.post("/pipelines/{id}/sample", status_code=202, response_model=Job, openapi_extra=json_body(SampleRequest))
async def sample(request: Request, id: str, key: IdempotencyKey = None) -> Response:
    """Starts a job that draws from the density whose logarithm is the first output."""
    return await _start(Caller(request, needs="run"), id, key, prepare_sample)


@router.get("/jobs", response_model=JobPage, response_model_exclude_none=True)
async def list_jobs(request: Request, paging: Annotated[NamedPaging, Query()]) -> Page[JobRecord]:
    """`name` is that of a job's model or pipeline."""
    store = Caller(request, needs="run").space.jobs
    return await asyncio.to_thread(store.page, paging.cursor, paging.limit, paging.wants)


@router.get("/jobs/{id}", response_model=Job)
async def get_job(
    request: Request,
    id: str,
    encoding: Annotated[Encoding, Query(description="As in a run; `auto` if omitted.")] = "auto",
) -> Response:
    """The job as last saved."""
    return await _reply(Caller(request, needs="run"), id, encoding)


@router.delete("/jobs/{id}", status_code=204)
async def delete_job(request: Request, id: str) -> None:
    """Stops it too, if it is under way."""
    caller = Caller(request)
    await caller.service.jobs.delete(caller.space, id)


@router.post("/jobs/{id}/cancel", response_model=Job)
async def cancel_job(request: Request, id: str) -> Response:
    """Stops the job, and keeps its last point as the solution. A job that has finished stays as it is."""
    caller = Caller(request, needs="run")
    if (await asyncio.to_thread(caller.space.jobs.get, id)).owner != caller.key.id:
        caller.require_write_role("Cancelling another key's job")
    await caller.service.jobs.cancel(caller.space, id)
    return await _reply(caller, id)


@router.get("/jobs/{id}/events", response_class=Response, responses=EVENTS_REPLY)
async def job_events(request: Request, id: str) -> Response:
    """Server-sent events, each a `JobSummary`: the state now, and then as it changes, until the job has finished."""
    caller = Caller(request, needs="run")
    await asyncio.to_thread(caller.space.jobs.get, id)
    return StreamingResponse(_events(caller, id), headers=UNBUFFERED, media_type=EVENTS)


async def _start(caller: Caller, pipeline: str, key: str | None, prepare: Callable[..., PackedJob]) -> Response:
    """`prepare(context, compiled, body, id, digest)` checks the request in a worker."""
    id = hashlib.sha256(key.encode()).hexdigest()[:32] if key else uuid.uuid4().hex
    async with caller.body("json") as body:
        digest = await asyncio.to_thread(_digest, pipeline, body)
        if not (record := await asyncio.to_thread(caller.space.jobs.find, id) if key else None):
            job = await caller.run(pipeline, prepare, body, id, digest)
            owned = replace(job, record=job.record.model_copy(update={"owner": caller.key.id}))
            record = await caller.service.jobs.submit(caller.space, owned)
    if record.request != digest:
        detail = f"This Idempotency-Key started the job {id}, from a different request. Use a new key."
        raise Error("invalid_request", detail)
    reply = await _reply(caller, id)
    reply.status_code, reply.headers["Location"] = 202, f"/v1/jobs/{id}"
    return reply


async def _events(caller: Caller, id: str) -> AsyncIterator[bytes]:
    shown, sent_at = None, time.monotonic()
    with suppress(Error):  # The job is gone or the store is down: the client's next request says which.
        async for record in caller.service.jobs.follow(caller.space, id):
            if shown != (shown := (record.status, record.step)):
                yield format_sse_event(data_str=summary(record).model_dump_json(exclude_none=True))
                sent_at = time.monotonic()
            elif time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                yield format_sse_event(comment="waiting")
                sent_at = time.monotonic()
            if caller.service.draining.is_set():
                return


async def _reply(caller: Caller, id: str, encoding: Encoding = "auto") -> Response:
    """Built in a thread, not a worker, so that a job can be seen and cancelled however busy the workers are."""
    return caller.reply(await asyncio.to_thread(describe, caller.service.settings, caller.space.jobs, id, encoding))


def _digest(pipeline: str, body: Payload) -> str:
    return hashlib.sha256(pipeline.encode() + hashlib.sha256(body).digest()).hexdigest()
