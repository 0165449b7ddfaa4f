"""Stored tensors, in JSON."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gradpipe_service.openapi import json_body
from gradpipe_service.schemas.base import Paging
from gradpipe_service.schemas.tensors import Encoding, StoredTensor, Tensor, TensorPage
from gradpipe_service.service import service_of
from gradpipe_service.store.tensors import TensorRecord
from gradpipe_service.tasks.tensors import download_json, upload_json

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


@router.post("", response_model=StoredTensor, response_model_exclude_none=True, openapi_extra=json_body(Tensor))
async def upload_tensor(request: Request) -> TensorRecord:
    """Keeps a tensor until it is deleted. Any run can then take its ref in place of the data."""
    service = service_of(request)
    async with service.bodies.read(request, "json") as body:
        (record,) = await service.save([await service.call(request, upload_json, body)])
    return record


@router.get("", response_model_exclude_none=True)
async def list_tensors(request: Request, paging: Annotated[Paging, Query()]) -> TensorPage:
    store = service_of(request).store.tensors
    items, cursor = await asyncio.to_thread(store.page, paging.cursor, paging.limit)
    return TensorPage.model_validate({"items": items, "next_cursor": cursor}, from_attributes=True)


@router.get("/{ref}", response_model=Tensor)
async def get_tensor(
    request: Request,
    ref: str,
    encoding: Annotated[Encoding, Query(description="As in a run; `auto` if omitted.")] = "auto",
) -> Response:
    service = service_of(request)
    return service.bodies.reply(await service.call(request, download_json, ref, encoding))


@router.delete("/{ref}", status_code=204)
async def delete_tensor(request: Request, ref: str) -> None:
    await asyncio.to_thread(service_of(request).store.tensors.delete, ref)
