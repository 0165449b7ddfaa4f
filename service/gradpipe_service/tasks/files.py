"""Tensor files, read and written in a worker."""

from gradpipe.errors import Error
from gradpipe.files import read_table, read_tensor, write_tensor
from gradpipe_service import json_tensors
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.files import FileDownload, FileUpload, TableUpload
from gradpipe_service.store.tensors import PackedTensor
from gradpipe_service.tasks.tensors import pack_upload
from gradpipe_service.workers.context import Context

MOST_COLUMNS = 4096  # each is a write to the store


def upload_file(context: Context, body: Payload, options: FileUpload) -> tuple[PackedTensor, list[str]]:
    warnings: list[str] = []
    array = read_tensor(
        memoryview(body),
        **options.model_dump(exclude={"ttl_seconds"}),
        max_pixels=context.settings.max_image_pixels,
        max_bytes=context.settings.max_memory_bytes,
        on_warning=warnings.append,
    )
    return pack_upload(context, array, options.ttl_seconds), warnings


def upload_table(
    context: Context, body: Payload, options: TableUpload
) -> tuple[dict[str, PackedTensor], dict[str, list[str]], list[str]]:
    """The tensors, the labels and the warnings."""
    limit = context.settings.max_memory_bytes
    table = read_table(memoryview(body), options.columns or None, max_bytes=limit, on_warning=lambda text: None)
    if missing := [name for name in options.columns if name not in table]:
        raise Error("invalid_request", f"The file has no column {missing[0]!r:.80}.", "/columns")
    if len(table) > MOST_COLUMNS:
        detail = f"The file has {len(table):,} columns, and the limit is {MOST_COLUMNS:,}."
        raise Error("too_large", f"{detail} Choose some with `columns`, or send it as one tensor.")
    packed = {name: pack_upload(context, array, options.ttl_seconds) for name, array in table.items()}
    return packed, table.labels, table.warnings


def download_file(context: Context, ref: str, options: FileDownload) -> Payload:
    array, settings = context.space.tensors.load(ref), context.settings
    if options.format in ("csv", "text") and json_tensors.encoded_bytes(array, "data") > settings.max_memory_bytes:
        raise settings.too_large(f"The tensor has {array.size} values to print", "max_memory_bytes", "Ask for npy.")
    return join([write_tensor(array, options.format, options.order)])
