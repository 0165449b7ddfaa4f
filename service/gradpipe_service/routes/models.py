"""Publishing, listing and deleting models."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request

from gradpipe.errors import Error
from gradpipe_service.caller import Caller
from gradpipe_service.openapi import json_body
from gradpipe_service.schemas.base import NamedPaging
from gradpipe_service.schemas.models import ModelDetail, ModelPage, ModelVersion, PublishRequest
from gradpipe_service.store.records import Page
from gradpipe_service.store.versions import NAME, Version
from gradpipe_service.tasks.models import prepare_version

NAME_RULE = "1 to 63 letters, digits, `_`, `.` and `-`, the first a letter or a digit"
Label = Annotated[str, Path(description="A model's name, or `NAME@VERSION` for one of its versions.")]

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.post(
    "/{name}", response_model=ModelVersion, response_model_exclude_none=True, openapi_extra=json_body(PublishRequest)
)
async def publish_model(request: Request, name: Annotated[str, Path(description=f"{NAME_RULE}.")]) -> Version:
    """Makes the model's next version, which never changes. What it uses is kept for as long as it exists."""
    caller = Caller(request)
    if not NAME.fullmatch(name):
        raise Error("invalid_request", f"A model's name is {NAME_RULE}, and {name!r:.80} is not.", "/name")
    async with caller.body("json") as body:
        draft = await caller.call(prepare_version, body)
    await asyncio.to_thread(caller.space.blobs.require_room, 1)  # A new version's few bytes are never refused later.
    await caller.save(draft.to_store)
    version = await asyncio.to_thread(
        caller.space.models.publish, name, draft.pipeline, draft.inputs, draft.description
    )
    caller.service.catalog.forget()
    return version


@router.get("", response_model=ModelPage, response_model_exclude_none=True)
async def list_models(request: Request, paging: Annotated[NamedPaging, Query()]) -> Page[Version]:
    store = Caller(request, needs="run").space.models
    return await asyncio.to_thread(store.page, paging.cursor, paging.limit, paging.wants)


@router.get("/{name}", response_model=ModelDetail, response_model_exclude_none=True)
async def get_model(request: Request, name: Label) -> dict[str, Any]:
    versions = await asyncio.to_thread(Caller(request, needs="run").space.models.versions, name)
    return {**dict(versions[-1]), "versions": versions}


@router.delete("/{name}", status_code=204)
async def delete_model(request: Request, name: Label) -> None:
    """Its pipelines stay, and so do tensors that were uploaded to stay."""
    caller = Caller(request)
    await asyncio.to_thread(caller.space.models.delete, name)
    caller.service.catalog.forget()
