"""Tensor files, read and written in a worker."""

from gradpipe.files import read_tensor, write_tensor
from gradpipe_service import json_tensors
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.files import FileDownload, FileUpload
from gradpipe_service.store.tensors import PackedTensor
from gradpipe_service.tasks.tensors import pack_upload
from gradpipe_service.workers.context import Context


def upload_file(context: Context, body: Payload, options: FileUpload) -> PackedTensor:
    reading = options.model_dump(exclude={"ttl_seconds"})
    array = read_tensor(memoryview(body), **reading, max_pixels=context.settings.max_image_pixels)
    return pack_upload(context, array, options.ttl_seconds)


def download_file(context: Context, ref: str, options: FileDownload) -> Payload:
    array, settings = context.space.tensors.load(ref), context.settings
    if options.format in ("csv", "text") and json_tensors.encoded_bytes(array, "data") > settings.max_memory_bytes:
        raise settings.too_large(f"The tensor has {array.size} values to print", "max_memory_bytes", "Ask for npy.")
    return join([write_tensor(array, options.format, options.order)])
