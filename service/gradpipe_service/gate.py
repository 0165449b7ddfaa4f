"""What every request passes through: its id, its key, and its line in the log and the metrics."""

import asyncio
import re
import secrets
import time
from collections import Counter

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradpipe.errors import Error
from gradpipe_service import logs, metrics, problems
from gradpipe_service.keys import Keys
from gradpipe_service.settings import Settings

# Probes, and pages that hold nobody's data. Every other path needs a key, including those added later.
OPEN_PATHS = re.compile(r"/|/docs|/openapi\.json|/health/(live|ready)|/static/.*")
REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
KEY_IN_SCOPE = "gradpipe.key"
SHARE_FOR_REQUESTS = 0.75
NO_KEY = "This service needs one of its API keys. Send it as `Authorization: Bearer KEY`."

log = structlog.get_logger()


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, keys: Keys) -> None:
        self._app = app
        self._settings = settings
        self._keys = keys
        self._open_requests = Counter[str]()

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
            if OPEN_PATHS.fullmatch(scope["path"]):
                await self._app(scope, receive, send_with_id)
            elif (key := self._keys.find(headers.get(b"authorization", b""))) is None:
                await refuse(Error("unauthorized", NO_KEY))
            elif not self._has_room_for(key.space):
                limit = self._settings.cite("max_connections")
                await refuse(Error("overloaded", f"Too many requests are open ({limit}). Try again soon."))
            else:
                scope[KEY_IN_SCOPE] = key
                self._open_requests[key.space] += 1
                try:
                    await self._app(scope, receive, send_with_id)
                finally:
                    self._open_requests[key.space] -= 1
        except asyncio.CancelledError:  # The time to drain is over.
            await refuse(Error("overloaded", "The service is shutting down. Send the request again."))
        except Exception:
            log.exception("request failed")
            await refuse(Error("internal", logs.BUG))
        finally:
            _record(scope, status, time.perf_counter() - started)

    def _has_room_for(self, space: str) -> bool:
        """Requests leave some connections to probes and refusals, and one space leaves half of the rest to others."""
        most = self._settings.max_connections * SHARE_FOR_REQUESTS
        if self._settings.has_spaces and self._open_requests[space] >= most / 2:
            return False
        return self._open_requests.total() < most


def _record(scope: Scope, status: int, seconds: float) -> None:
    # A route's name, never the path: clients must not be able to make new time series.
    operation = getattr(scope.get("route"), "name", "none")
    metrics.REQUESTS.labels(operation, status).inc()
    metrics.REQUEST_SECONDS.labels(operation).observe(seconds)
    report = log.debug if scope["path"].startswith(("/health/", "/metrics")) else log.info
    line = {"method": scope["method"][:20], "path": scope["path"][:200], "status": status, "seconds": round(seconds, 6)}
    if problems.CODE_IN_SCOPE in scope:
        line["code"] = scope[problems.CODE_IN_SCOPE]
    if (key := scope.get(KEY_IN_SCOPE)) and key.id:
        line |= {"space": key.space, "key": key.id}
    report("request", **line)
