"""Errors as `application/problem+json`."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gradpipe.errors import Code, Error
from gradpipe_service.parsing import UnparsableError, invalid_request

MEDIA_TYPE = "application/problem+json"
STATUS: dict[Code, int] = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "in_use": 409,
    "too_large": 413,
    "invalid_request": 422,
    "invalid_pipeline": 422,
    "shape_mismatch": 422,
    "out_of_bounds": 422,
    "arithmetic_error": 422,
    "target_unavailable": 422,
    "internal": 500,
    "overloaded": 503,
    "worker_lost": 503,
    "timeout": 504,
    "storage_full": 507,
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
WORTH_A_RETRY = {code for code, status in STATUS.items() if status == 503}
# Clients that ignore Retry-After would otherwise keep the event loop busy with refusing them.
REFUSAL_PAUSE_SECONDS = 0.25
CLIENT_LEFT = 499
CODE_IN_SCOPE = "gradpipe.code"  # For the request's line in the log.
# An error must not echo a request's bulk.
LONGEST_DETAIL, LONGEST_POINTER = 2000, 500


@contextmanager
def pointing_at(pointer: str) -> Iterator[None]:
    """For errors from the store, which can't know what part of the request asked."""
    try:
        yield
    except Error as error:
        raise Error(error.code, error.detail, pointer) from None


def status_of(error: Error) -> int:
    return 400 if isinstance(error, UnparsableError) else STATUS[error.code]


def document(error: Error, status: int | None = None) -> dict[str, str | int]:
    status = status or status_of(error)
    detail, pointer = error.detail, error.pointer
    if len(detail) > LONGEST_DETAIL:
        detail = f"{detail[: LONGEST_DETAIL // 2]} ... {detail[-LONGEST_DETAIL // 2 :]}"
    if pointer and len(pointer) > LONGEST_POINTER:
        pointer = pointer[:LONGEST_POINTER].rpartition("/")[0]
    fields: dict[str, str | int | None] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": error.code,
        "detail": detail,
        "pointer": pointer,
        "column": error.column,
    }
    return {name: value for name, value in fields.items() if value is not None}


def response(error: Error, status: int | None = None) -> Response:
    status = status or status_of(error)
    return Response(json.dumps(document(error, status)), status, HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(Error)
    async def on_error(request: Request, error: Error) -> Response:
        request.scope[CODE_IN_SCOPE] = error.code
        if error.code == "overloaded" and not request.scope["path"].startswith("/health/"):
            await asyncio.sleep(REFUSAL_PAUSE_SECONDS)
        return response(error)

    @app.exception_handler(RequestValidationError)
    async def on_bad_parameter(request: Request, invalid: RequestValidationError) -> Response:
        return response(invalid_request([fault | {"loc": fault["loc"][1:]} for fault in invalid.errors()]))

    @app.exception_handler(HTTPException)
    async def on_no_route(request: Request, error: HTTPException) -> Response:
        code: Code = "not_found" if error.status_code == 404 else "invalid_request"
        detail = f"{error.detail}: {request.method} {request.scope['path']:.100}. /openapi.json lists the routes."
        reply = response(Error(code, detail), error.status_code)
        reply.headers.update(error.headers or {})
        return reply

    @app.exception_handler(ClientDisconnect)
    async def on_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=CLIENT_LEFT)  # Only the log and the metrics see it.
