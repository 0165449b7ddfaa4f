"""Tensors on their way into and out of a worker."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gradpipe.errors import Error, pointer_to
from gradpipe.results import Arrays, TensorSpec
from gradpipe_service import json_tensors
from gradpipe_service.parsing import parse_json, validate
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.tensors import Encoding, Tensor
from gradpipe_service.settings import Settings
from gradpipe_service.store.tensors import PackedTensor, pack
from gradpipe_service.workers.context import Context


class TensorReader:
    """Turns the tensors of one request into arrays."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._stored: Arrays = {}
        self._stored_bytes = 0

    def read_all(
        self, field: str, tensors: Mapping[str, Tensor], declared: Iterable[TensorSpec], batch: Iterable[str] = ()
    ) -> Arrays:
        specs, batched = {spec.name: spec for spec in declared}, set(batch)
        return {
            name: self.read(tensor, pointer_to(field, name), specs.get(name), name in batched)
            for name, tensor in tensors.items()
        }

    def read(self, tensor: Tensor, pointer: str, spec: TensorSpec | None = None, batched: bool = False) -> np.ndarray:
        if tensor.ref is None:
            scalar = spec is not None and not spec.shape and not batched
            return json_tensors.decode(tensor, pointer, spec.dtype if spec else None, scalar)
        array = self.read_ref(tensor.ref, pointer)
        if tensor.dtype not in (None, array.dtype.name) or tensor.shape not in (None, [], list(array.shape)):
            detail = f"The stored tensor is {array.dtype}{list(array.shape)}. Send only its ref."
            raise Error("invalid_request", detail, pointer)
        return array

    def read_ref(self, ref: str, pointer: str) -> np.ndarray:
        if ref not in self._stored:
            store, settings = self._context.tensors, self._context.settings
            try:
                self._stored_bytes += store.describe(ref).nbytes
                if self._stored_bytes > settings.max_memory_bytes:
                    what = f"The stored tensors of this request take {self._stored_bytes} bytes"
                    raise settings.too_large(what, "max_memory_bytes", "Use smaller ones.")
                self._stored[ref] = store.load(ref)
            except Error as error:
                raise Error(error.code, error.detail, pointer) from None
        return self._stored[ref]


class TensorLocator(TensorReader):
    """Leaves stored tensors in the store, and gives a `StoredArray` for each. `on_ref` hears of each once."""

    def __init__(self, context: Context, on_ref: Callable[[str], None]) -> None:
        super().__init__(context)
        self._on_ref = on_ref

    def read_ref(self, ref: str, pointer: str) -> Any:
        if ref not in self._stored:
            try:
                self._stored[ref] = self._context.tensors.locate(ref)  # type: ignore[assignment]
            except Error as error:
                raise Error(error.code, error.detail, pointer) from None
            self._on_ref(ref)
        return self._stored[ref]


def json_reply(settings: Settings, reply: Any, arrays: Iterable[np.ndarray], encoding: Encoding) -> Payload:
    """The JSON of `reply`, which holds `arrays`."""
    size = sum(json_tensors.encoded_bytes(array, encoding) for array in arrays)
    if size > settings.max_memory_bytes:
        remedy = "Use a binary route, or `store` or `omit` the large results."
        raise settings.too_large(f"As JSON the reply may take {size} bytes", "max_memory_bytes", remedy)
    return join(json_tensors.encode(reply, encoding))


def pack_upload(context: Context, array: np.ndarray) -> PackedTensor:
    """A user's tensor, checked against the limits and ready to save."""
    settings = context.settings
    if array.dtype not in json_tensors.DTYPE_NAMES:
        raise Error("invalid_request", f"Pipelines have no dtype {array.dtype}. Name one to convert it to.")
    if array.ndim > settings.max_rank:
        raise settings.too_large(f"The tensor has {array.ndim} axes", "max_rank", "Merge some.")
    if max(array.shape, default=0) > settings.max_extent:
        raise settings.too_large(f"An axis has length {max(array.shape)}", "max_extent", "Split it.")
    return pack(array)


def upload_json(context: Context, body: Payload) -> PackedTensor:
    value = parse_json(body)
    tensor = validate(Tensor, value if isinstance(value, dict) else {"data": value})
    return pack_upload(context, TensorReader(context).read(tensor, ""))


def download_json(context: Context, ref: str, encoding: Encoding) -> Payload:
    array = context.tensors.load(ref)
    return json_reply(context.settings, array, [array], encoding)
