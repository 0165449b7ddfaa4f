"""Compiling, listing, explaining and deleting pipelines."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from gradpipe.language.models import Pipeline
from gradpipe.results import Explanation
from gradpipe_service.caller import Caller
from gradpipe_service.disconnects import while_connected
from gradpipe_service.openapi import BINARY_BODY, json_body
from gradpipe_service.schemas.base import NamedPaging
from gradpipe_service.schemas.pipelines import Compiled, CompiledImport, PipelineDetail, PipelinePage, Route, Target
from gradpipe_service.store.blobs import CONTENT_HASH
from gradpipe_service.store.records import Page
from gradpipe_service.tasks import pipelines as tasks

TargetQuery = Annotated[Target, Query(description="`auto`, if omitted, is CUDA when a device works.")]
RoutesQuery = Annotated[list[Route] | None, Query(description="Routes to build now, and not at their first call.")]

router = APIRouter(prefix="/v1/pipelines", tags=["pipelines"])


@router.post("", openapi_extra=json_body(Pipeline))
async def compile(request: Request, target: TargetQuery = "auto", routes: RoutesQuery = None) -> Compiled:
    """Builds the forward pass and the default gradient, and keeps the pipeline until it is deleted."""
    caller = Caller(request)
    async with caller.body("pipeline") as body, while_connected(request):
        return await caller.service.catalog.compile(caller.space, body, target, tuple(sorted(set(routes or ()))))


@router.post("/onnx", response_model=CompiledImport, response_model_exclude_none=True, openapi_extra=BINARY_BODY)
async def import_onnx(request: Request, target: TargetQuery = "auto", routes: RoutesQuery = None) -> dict[str, Any]:
    """Compiles an ONNX file, and keeps its pipeline and its weights until they are deleted."""
    caller = Caller(request)
    async with caller.file() as body:
        text, weights = await caller.call(tasks.import_onnx, body, compiles=True)
        async with while_connected(request):
            compiled = await caller.service.catalog.compile(
                caller.space, text, target, tuple(sorted(set(routes or ())))
            )
        records = await caller.save(weights.values())
    return compiled.model_dump() | {"weights": dict(zip(weights, records, strict=True))}


@router.get("", response_model=PipelinePage, response_model_exclude_none=True)
async def list_pipelines(request: Request, paging: Annotated[NamedPaging, Query()]) -> Page[dict[str, Any]]:
    store = Caller(request, needs="run").space.pipelines
    return await asyncio.to_thread(store.page, paging.cursor, paging.limit, paging.wants)


@router.get("/{id}", response_model=PipelineDetail)
async def get_pipeline(request: Request, id: str) -> Response:
    caller = Caller(request, needs="run")
    return caller.reply((await caller.pipeline(id)).record)


@router.delete("/{id}", status_code=204)
async def delete_pipeline(request: Request, id: str) -> None:
    """Runs that are under way go on. One that a model uses is `in_use`."""
    caller = Caller(request)
    if not CONTENT_HASH.fullmatch(id):
        id = (await caller.pipeline(id)).id
    await asyncio.to_thread(caller.space.pipelines.delete, id)
    caller.service.catalog.forget()


@router.get("/{id}/explain", response_model=Explanation)
async def explain(request: Request, id: str) -> Response:
    """The adjoint, the kernels with what each fuses and their code, and the stage graph."""
    caller = Caller(request, needs="run")
    return caller.reply(await caller.run(id, tasks.explain, compiles=True))
