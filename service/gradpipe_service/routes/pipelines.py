"""Compiling, listing, explaining and deleting pipelines."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gradpipe.language.models import Pipeline
from gradpipe.results import Explanation
from gradpipe_service.disconnects import while_connected
from gradpipe_service.openapi import json_body
from gradpipe_service.schemas.base import Paging
from gradpipe_service.schemas.pipelines import Compiled, PipelineDetail, PipelinePage, Target
from gradpipe_service.service import service_of
from gradpipe_service.tasks import pipelines as tasks

router = APIRouter(prefix="/v1/pipelines", tags=["pipelines"])


@router.post("", openapi_extra=json_body(Pipeline))
async def compile(
    request: Request,
    target: Annotated[Target, Query(description="`auto`, if omitted, is CUDA when a device works.")] = "auto",
) -> Compiled:
    """Builds the forward pass and the default gradient, and keeps the pipeline until it is deleted."""
    service = service_of(request)
    async with service.bodies.read(request, "pipeline") as body, while_connected(request):
        return await service.catalog.compile(body, target)


@router.get("", response_model_exclude_none=True)
async def list_pipelines(request: Request, paging: Annotated[Paging, Query()]) -> PipelinePage:
    store = service_of(request).store.pipelines
    items, cursor = await asyncio.to_thread(store.page, paging.cursor, paging.limit)
    return PipelinePage.model_validate({"items": items, "next_cursor": cursor})


@router.get("/{id}", response_model=PipelineDetail)
async def get_pipeline(request: Request, id: str) -> Response:
    service = service_of(request)
    return service.bodies.reply((await service.catalog.get(id)).record)


@router.delete("/{id}", status_code=204)
async def delete_pipeline(request: Request, id: str) -> None:
    """Runs that are under way go on."""
    await service_of(request).catalog.delete(id)


@router.get("/{id}/explain", response_model=Explanation)
async def explain(request: Request, id: str) -> Response:
    """The adjoint, the kernels with what each fuses and their code, and the stage graph."""
    service = service_of(request)
    return service.bodies.reply(await service.run(request, id, tasks.explain, limit="max_compile_seconds"))
