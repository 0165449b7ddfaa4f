"""UM-Bridge 1.0, the protocol of tools for uncertainty quantification. It takes a model's name or an id."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from gradpipe.errors import Error
from gradpipe_service import problems
from gradpipe_service.caller import Caller
from gradpipe_service.tasks.umbridge import OPERATIONS, answer

at_root = APIRouter(include_in_schema=False)


@at_root.get("/Info")
async def umbridge_info(request: Request) -> Response:
    space = Caller(request, needs="run").space
    try:
        models = await asyncio.to_thread(space.models.names) + await asyncio.to_thread(space.pipelines.ids)
    except Error as error:
        return _refusal(request, error)
    return JSONResponse({"protocolVersion": 1.0, "models": models})


def _endpoint(operation: str) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        caller = Caller(request, needs="run")
        try:
            async with caller.body("json") as body:
                return caller.reply(await caller.call(answer, operation, body))
        except Error as error:
            return _refusal(request, error)

    return endpoint


def _refusal(request: Request, error: Error) -> Response:
    """The protocol's own body. It has no type for a server that is busy or broken, so those keep their status."""
    request.scope[problems.CODE_IN_SCOPE] = error.code
    status = problems.status_of(error)
    if status >= 500:
        kind = "InvalidOutput"
    else:
        status, kind = 400, "ModelNotFound" if error.code == "not_found" and not error.pointer else "InvalidInput"
    body = {"error": {"type": kind, "message": str(error)[: problems.LONGEST_DETAIL]}}
    return JSONResponse(body, status, problems.HEADERS.get(status))


for name in OPERATIONS:
    at_root.add_api_route(f"/{name}", _endpoint(name), methods=["POST"], name=f"umbridge_{name}")

router = APIRouter(prefix="/umbridge")
router.include_router(at_root)
