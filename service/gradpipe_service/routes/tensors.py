"""Stored tensors, in JSON."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gradpipe_service.caller import Caller
from gradpipe_service.openapi import json_body
from gradpipe_service.schemas.base import Paging
from gradpipe_service.schemas.tensors import Encoding, StoredTensor, Tensor, TensorPage
from gradpipe_service.store.records import Page
from gradpipe_service.store.tensors import TensorRecord
from gradpipe_service.tasks.tensors import download_json, upload_json

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


@router.post("", response_model=StoredTensor, response_model_exclude_none=True, openapi_extra=json_body(Tensor))
async def upload_tensor(request: Request) -> TensorRecord:
    """Keeps a tensor until it is deleted. Any run can then take its ref in place of the data."""
    caller = Caller(request)
    async with caller.body("json") as body:
        (record,) = await caller.save([await caller.call(upload_json, body)])
    return record


@router.get("", response_model=TensorPage, response_model_exclude_none=True)
async def list_tensors(request: Request, paging: Annotated[Paging, Query()]) -> Page[TensorRecord]:
    return await asyncio.to_thread(Caller(request, needs="run").space.tensors.page, paging.cursor, paging.limit)


@router.get("/{ref}", response_model=Tensor)
async def get_tensor(
    request: Request,
    ref: str,
    encoding: Annotated[Encoding, Query(description="As in a run; `auto` if omitted.")] = "auto",
) -> Response:
    caller = Caller(request, needs="run")
    return caller.reply(await caller.call(download_json, ref, encoding))


@router.delete("/{ref}", status_code=204)
async def delete_tensor(request: Request, ref: str) -> None:
    """One that a model uses is `in_use`."""
    await asyncio.to_thread(Caller(request).space.tensors.delete, ref)
