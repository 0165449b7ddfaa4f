"""What the playground's editor asks of the service. These routes change with the page, and store nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Request

from gradpipe_service.caller import Caller
from gradpipe_service.schemas.playground import Language, Outline
from gradpipe_service.tasks import playground as tasks

T = TypeVar("T")

router = APIRouter(prefix="/playground", include_in_schema=False)


@router.post("/outline")
async def outline(request: Request) -> Outline:
    """Finds the faults that a compile would, but builds no code."""
    caller = Caller(request, needs="run")
    async with caller.body("pipeline") as body:
        return await _to_the_end(caller, tasks.outline, body)


@router.get("/language")
async def language(request: Request) -> Language:
    return await _to_the_end(Caller(request, needs="run"), tasks.language)


async def _to_the_end(caller: Caller, task: Callable[..., T], *arguments: Any) -> T:
    """Goes on if the page is closed. Stopping a task costs its worker, which takes longer to replace than these run."""
    return await caller.service.compilers.run(caller.space.name, task, *arguments, limit="max_compile_seconds")
