"""What every request passes through: its id, its key, and its line in the log and the metrics."""

import asyncio
import re
import secrets
import time

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradpipe.errors import Error
from gradpipe_service import logs, metrics, problems
from gradpipe_service.keys import Keys
from gradpipe_service.settings import Settings

# Probes, and pages that hold nobody's data. Every other path needs a key, including those added later.
OPEN_PATHS = re.compile(r"/|/docs|/openapi\.json|/health/(live|ready)|/static/.*")
REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
NO_KEY = "This service needs one of its API keys. Send it as `Authorization: Bearer KEY`."

log = structlog.get_logger()


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = Keys(settings.api_keys)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not REQUEST_ID.fullmatch(request_id):
            request_id = secrets.token_hex(8).encode()
        logs.request_id.set(request_id.decode())

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        async def refuse(error: Error) -> None:
            if not status:
                await problems.response(error)(scope, receive, send_with_id)

        try:
            if self._keys.admit(headers.get(b"authorization", b"")) or OPEN_PATHS.fullmatch(scope["path"]):
                await self._app(scope, receive, send_with_id)
            else:
                await refuse(Error("unauthorized", NO_KEY))
        except asyncio.CancelledError:  # The time to drain is over.
            await refuse(Error("overloaded", "The service is shutting down. Send the request again."))
        except Exception:
            log.exception("request failed")
            await refuse(Error("internal", logs.BUG))
        finally:
            _record(scope, status, time.perf_counter() - started)


def _record(scope: Scope, status: int, seconds: float) -> None:
    # A route's name, never the path: clients must not be able to make new time series.
    operation = getattr(scope.get("route"), "name", "none")
    metrics.REQUESTS.labels(operation, status).inc()
    metrics.REQUEST_SECONDS.labels(operation).observe(seconds)
    report = log.debug if scope["path"].startswith(("/health/", "/metrics")) else log.info
    line = {"method": scope["method"][:20], "path": scope["path"][:200], "status": status, "seconds": round(seconds, 6)}
    if problems.CODE_IN_SCOPE in scope:
        line["code"] = scope[problems.CODE_IN_SCOPE]
    report("request", **line)
