"""Running a pipeline: a JSON route and a binary one for each operation."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, ValidationError

from gradpipe import wire
from gradpipe_service.caller import Caller
from gradpipe_service.openapi import BINARY_BODY, BINARY_REPLY, json_body
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.runs import OPERATIONS, Operation, Timed
from gradpipe_service.tasks.runs import Answer, run_binary, run_json

BINARY_NOTE = (
    "The body and the reply are safetensors files whose tensors are named `FIELD/NAME`, as in `inputs/x`. "
    "An entry of that form in `__metadata__` gives a stored tensor's ref instead."
)

router = APIRouter(prefix="/v1/pipelines/{id}", tags=["runs"])


class OnlyTheTimeout(Timed):
    model_config = ConfigDict(extra="ignore")


def early_timeout(body: Payload) -> float | None:
    """A small body's `timeout_seconds`, so that it holds in the queue too. A worker reports a large one's."""
    if isinstance(body, bytes) and b"timeout_seconds" in body:
        with suppress(ValidationError):
            return OnlyTheTimeout.model_validate_json(body).timeout_seconds
    return None


def add_routes(operation: Operation) -> None:
    name = operation.name

    @router.post(
        f"/{name}",
        name=name,
        summary=operation.summary,
        response_model=operation.reply,
        openapi_extra=json_body(operation.request),
    )
    async def in_json(request: Request, id: str) -> Response:
        caller = Caller(request, needs="run")
        async with caller.body("json") as body:
            answer = await caller.run(id, run_json, name, body, timeout=early_timeout(body))
        return await _deliver(caller, answer, "application/json")

    @router.post(
        f"/{name}/binary",
        name=f"{name}_binary",
        summary=f"{operation.summary}, in safetensors",
        description=BINARY_NOTE,
        response_class=Response,
        responses=BINARY_REPLY,
        openapi_extra=BINARY_BODY,
    )
    async def in_binary(
        request: Request,
        id: str,
        options: Annotated[operation.options, Query()],  # type: ignore[name-defined]
    ) -> Response:
        caller = Caller(request, needs="run")
        async with caller.body("binary") as body:
            answer = await caller.run(id, run_binary, name, body, options, timeout=options.timeout_seconds)
        return await _deliver(caller, answer, wire.MEDIA_TYPE)


async def _deliver(caller: Caller, answer: Answer, media_type: str) -> Response:
    reply, to_store = answer
    if to_store:
        caller.require_write_role("`store`", "/store")
        await caller.save(to_store)
    return caller.reply(reply, media_type)


for each in OPERATIONS.values():
    add_routes(each)
