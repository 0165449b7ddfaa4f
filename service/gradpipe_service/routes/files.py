"""Stored tensors, as files."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gradpipe import wire
from gradpipe.errors import Error
from gradpipe.files import Format
from gradpipe_service.caller import Caller
from gradpipe_service.openapi import BINARY_BODY, BINARY_REPLY
from gradpipe_service.schemas.files import FileDownload, FileUpload
from gradpipe_service.schemas.tensors import StoredTensor
from gradpipe_service.store.tensors import TensorRecord
from gradpipe_service.tasks.files import download_file, upload_file

SUFFIXES: dict[Format, str] = {"npy": "npy", "safetensors": "safetensors", "png": "png", "csv": "csv", "text": "txt"}

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


@router.post("/file", response_model=StoredTensor, response_model_exclude_none=True, openapi_extra=BINARY_BODY)
async def upload_tensor_file(request: Request, options: Annotated[FileUpload, Query()]) -> TensorRecord:
    """Keeps the tensor in a file until it is deleted: `.npy`, safetensors, PNG, CSV or blank-separated text."""
    caller = Caller(request)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise Error("invalid_request", "The body must be the file itself, not a form: curl --data-binary @FILE.")
    async with caller.body("binary") as body:
        (record,) = await caller.save([await caller.call(upload_file, body, options)])
    return record


@router.get("/{ref}/file", response_class=Response, responses=BINARY_REPLY)
async def get_tensor_file(request: Request, ref: str, options: Annotated[FileDownload, Query()]) -> Response:
    """A file that holds every value exactly."""
    caller = Caller(request, needs="run")
    file = await caller.call(download_file, ref, options)
    name = f"{ref[:12]}.{SUFFIXES[options.format]}"  # The ref is in the store, so it is hexadecimal.
    return caller.reply(file, wire.MEDIA_TYPE, {"Content-Disposition": f'attachment; filename="{name}"'})
