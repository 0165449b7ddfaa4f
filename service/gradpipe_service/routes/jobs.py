"""Starting, following, cancelling and deleting jobs."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event

from gradpipe.errors import Error
from gradpipe_service.jobs.replies import describe, summary
from gradpipe_service.openapi import json_body
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.base import Paging
from gradpipe_service.schemas.jobs import Job, JobPage, MinimizeRequest
from gradpipe_service.schemas.tensors import Encoding
from gradpipe_service.service import Service, service_of
from gradpipe_service.tasks.jobs import prepare

EVENTS = "text/event-stream"
EVENTS_REPLY: dict[int | str, dict[str, Any]] = {200: {"content": {EVENTS: {"schema": {"type": "string"}}}}}
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
KEEP_ALIVE_SECONDS = 10  # Proxies close a quiet connection.

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.post("/pipelines/{id}/minimize", status_code=202, response_model=Job, openapi_extra=json_body(MinimizeRequest))
async def minimize(
    request: Request,
    id: str,
    key: Annotated[
        str | None,
        Header(alias="Idempotency-Key", max_length=255, description="Sent again, it gives the job that it started."),
    ] = None,
) -> Response:
    """Starts a job that lowers the first output."""
    service = service_of(request)
    job_id = hashlib.sha256(key.encode()).hexdigest()[:32] if key else uuid.uuid4().hex
    async with service.bodies.read(request, "json") as body:
        digest = await asyncio.to_thread(_digest, id, body)
        record = await asyncio.to_thread(service.store.jobs.find, job_id) if key else None
        record = record or await service.jobs.submit(await service.run(request, id, prepare, body, job_id, digest))
    if record.request != digest:
        detail = f"This Idempotency-Key started the job {job_id}, from a different request. Use a new key."
        raise Error("invalid_request", detail)
    reply = await _reply(service, job_id)
    reply.status_code, reply.headers["Location"] = 202, f"/v1/jobs/{job_id}"
    return reply


@router.get("/jobs", response_model_exclude_none=True)
async def list_jobs(request: Request, paging: Annotated[Paging, Query()]) -> JobPage:
    records, cursor = await asyncio.to_thread(service_of(request).store.jobs.page, paging.cursor, paging.limit)
    return JobPage(items=[summary(record) for record in records], next_cursor=cursor)


@router.get("/jobs/{id}", response_model=Job)
async def get_job(
    request: Request,
    id: str,
    encoding: Annotated[Encoding, Query(description="As in a run; `auto` if omitted.")] = "auto",
) -> Response:
    """The job as last saved."""
    return await _reply(service_of(request), id, encoding)


@router.delete("/jobs/{id}", status_code=204)
async def delete_job(request: Request, id: str) -> None:
    """Stops it too, if it is under way."""
    await service_of(request).jobs.delete(id)


@router.post("/jobs/{id}/cancel", response_model=Job)
async def cancel_job(request: Request, id: str) -> Response:
    """Stops the job, and keeps its last point as the solution. A job that has finished stays as it is."""
    service = service_of(request)
    await service.jobs.cancel(id)
    return await _reply(service, id)


@router.get("/jobs/{id}/events", response_class=Response, responses=EVENTS_REPLY)
async def job_events(request: Request, id: str) -> Response:
    """Server-sent events, each a `JobSummary`: the state now, and then as it changes, until the job has finished."""
    service = service_of(request)
    await asyncio.to_thread(service.store.jobs.get, id)
    return StreamingResponse(_events(service, id), headers=UNBUFFERED, media_type=EVENTS)


async def _events(service: Service, id: str) -> AsyncIterator[bytes]:
    shown, sent_at = None, time.monotonic()
    with suppress(Error):  # The job is gone or the store is down: the client's next request says which.
        async for record in service.jobs.follow(id):
            if shown != (shown := (record.status, record.step)):
                yield format_sse_event(data_str=summary(record).model_dump_json(exclude_none=True))
                sent_at = time.monotonic()
            elif time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                yield format_sse_event(comment="waiting")
                sent_at = time.monotonic()
            if service.draining.is_set():
                return


async def _reply(service: Service, id: str, encoding: Encoding = "auto") -> Response:
    """Built in a thread, not a worker, so that a job can be seen and cancelled however busy the workers are."""
    return service.bodies.reply(await asyncio.to_thread(describe, service.settings, service.store.jobs, id, encoding))


def _digest(pipeline: str, body: Payload) -> str:
    return hashlib.sha256(pipeline.encode() + hashlib.sha256(body).digest()).hexdigest()
