"""Probes, metrics and the service's description."""

import asyncio

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from gradpipe.errors import Error
from gradpipe_service.caller import Caller
from gradpipe_service.metrics import STORE_BYTES
from gradpipe_service.schemas.status import Health, Info, TargetInfo
from gradpipe_service.service import service_of
from gradpipe_service.tasks.pipelines import describe_targets

STORE_PROBE_SECONDS = 2

router = APIRouter(tags=["status"])


@router.get("/health/live")
async def live() -> Health:
    """Answers at once, however busy the workers are."""
    return Health(status="ok")


@router.get("/health/ready")
async def ready(request: Request) -> Health:
    """200 once the workers have started, and while the store can be read and written; otherwise 503."""
    service = service_of(request)
    if service.draining.is_set():
        raise Error("overloaded", "The service is shutting down.")
    if not (service.pool.ready and service.compilers.ready):
        raise Error("overloaded", "The workers have not started. If that lasts, the server's log says why.")
    try:
        await asyncio.wait_for(asyncio.to_thread(service.store.probe), STORE_PROBE_SECONDS)
    except TimeoutError:
        raise Error("overloaded", f"The store didn't answer within {STORE_PROBE_SECONDS} s.") from None
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    STORE_BYTES.set(Caller(request, needs="run").space.blobs.used)
    return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v1/info")
async def info(request: Request) -> Info:
    """The version, the targets that work here, the limits, and what the key may do."""
    caller = Caller(request, needs="run")
    service = caller.service
    return Info(
        version=request.app.version,
        targets=[TargetInfo(**target) for target in service.hardware.targets or await caller.call(describe_targets)],
        workers=service.settings.workers,
        limits=service.settings.limits(),
        space=caller.key.space,
        role=caller.key.role,
    )
