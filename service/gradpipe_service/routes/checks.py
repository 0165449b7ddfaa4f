"""Testing a gradient."""

from fastapi import APIRouter, Request, Response

from gradpipe_service.caller import Caller
from gradpipe_service.openapi import json_body
from gradpipe_service.routes.runs import early_timeout
from gradpipe_service.schemas.checks import CheckReply, CheckRequest
from gradpipe_service.tasks import checks as tasks

router = APIRouter(tags=["runs"])


@router.post("/v1/pipelines/{id}/check", response_model=CheckReply, openapi_extra=json_body(CheckRequest))
async def check(request: Request, id: str) -> Response:
    """Compares the gradient with finite differences in `float64`. A kink at the point doesn't fail it."""
    caller = Caller(request, needs="run")
    async with caller.body("json") as body:
        return caller.reply(await caller.run(id, tasks.check, body, timeout=early_timeout(body)))
