"""Stored tensors, as files."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from gradpipe import wire
from gradpipe.files import Format
from gradpipe_service.caller import Caller
from gradpipe_service.openapi import BINARY_BODY, BINARY_REPLY
from gradpipe_service.schemas.files import FileDownload, FileUpload, StoredTable, TableUpload
from gradpipe_service.schemas.tensors import StoredTensor
from gradpipe_service.tasks.files import download_file, upload_file, upload_table

SUFFIXES: dict[Format, str] = {"npy": "npy", "safetensors": "safetensors", "png": "png", "csv": "csv", "text": "txt"}

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


@router.post("/file", response_model=StoredTensor, response_model_exclude_none=True, openapi_extra=BINARY_BODY)
async def upload_tensor_file(request: Request, options: Annotated[FileUpload, Query()]) -> dict[str, Any]:
    """Keeps the tensor in a file until it is deleted: `.npy`, safetensors, an image, CSV, other text, and more."""
    caller = Caller(request)
    async with caller.file() as body:
        tensor, warnings = await caller.call(upload_file, body, options)
        (record,) = await caller.save([tensor])
    return vars(record) | {"warnings": warnings or None}


@router.post("/table", response_model=StoredTable, response_model_exclude_none=True, openapi_extra=BINARY_BODY)
async def upload_table_file(request: Request, options: Annotated[TableUpload, Query()]) -> dict[str, Any]:
    """Keeps each column of a CSV, Parquet or `.xlsx` file, or each tensor of an `.npz`, `.mat` or safetensors file."""
    caller = Caller(request)
    async with caller.file() as body:
        tensors, labels, warnings = await caller.call(upload_table, body, options)
        records = await caller.save(tensors.values())
    return {"tensors": dict(zip(tensors, records, strict=True)), "labels": labels, "warnings": warnings}


@router.get("/{ref}/file", response_class=Response, responses=BINARY_REPLY)
async def get_tensor_file(request: Request, ref: str, options: Annotated[FileDownload, Query()]) -> Response:
    """A file that holds every value exactly."""
    caller = Caller(request, needs="run")
    file = await caller.call(download_file, ref, options)
    name = f"{ref[:12]}.{SUFFIXES[options.format]}"  # The ref is in the store, so it is hexadecimal.
    return caller.reply(file, wire.MEDIA_TYPE, {"Content-Disposition": f'attachment; filename="{name}"'})
