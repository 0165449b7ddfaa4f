"""Tensors on their way into and out of a worker."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np

from gradpipe.errors import Error, pointer_to
from gradpipe.results import Arrays, TensorSpec
from gradpipe_service import json_tensors
from gradpipe_service.parsing import parse_json, validate
from gradpipe_service.payloads import Payload, join
from gradpipe_service.problems import pointing_at
from gradpipe_service.schemas.tensors import Encoding, Tensor
from gradpipe_service.settings import Settings
from gradpipe_service.store.tensors import PackedTensor, pack
from gradpipe_service.store.versions import TensorType
from gradpipe_service.workers.context import Context

# A smaller tensor is as quickly read and hashed again.
WORTH_KEEPING_BYTES = 2**20


class TensorReader:
    """Turns the tensors of one request into arrays."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._stored: Arrays = {}
        self._stored_bytes = 0

    def read_all(
        self, field: str, tensors: Mapping[str, Tensor], declared: Iterable[TensorSpec], batch: Iterable[str] = ()
    ) -> Arrays:
        """The field `inputs` includes those that the model binds."""
        specs, batched = {spec.name: spec for spec in declared}, set(batch)
        arrays = {
            name: self.read(tensor, pointer_to(field, name), specs.get(name), name in batched)
            for name, tensor in tensors.items()
        }
        return self.with_bound(arrays) if field == "inputs" else arrays

    def with_bound(self, inputs: Arrays) -> Arrays:
        """If the task was called by a model's name, the inputs that it binds are added, unless they are given."""
        if not (model := self._context.model):
            return inputs
        given = {normalize("NFKC", name) for name in inputs}
        return inputs | {
            name: self.read_ref(tensor.ref, pointer_to("inputs", name), pinned=tensor)
            for name, tensor in model.inputs.items()
            if normalize("NFKC", name) not in given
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

    def read_ref(self, ref: str, pointer: str, pinned: TensorType | None = None) -> np.ndarray:
        if ref not in self._stored:
            with pointing_at(pointer):
                self._stored[ref] = self._fetch(ref, pinned)
        return self._stored[ref]

    def _fetch(self, ref: str, pinned: TensorType | None) -> np.ndarray:
        """A model's tensor can't have gone, so the store isn't asked."""
        tensor, settings = pinned or self._context.space.tensors.describe(ref), self._context.settings
        self._stored_bytes += tensor.nbytes
        if self._stored_bytes > settings.max_memory_bytes:
            what = f"The stored tensors of this request take {self._stored_bytes} bytes"
            raise settings.too_large(what, "max_memory_bytes", "Use smaller ones.")
        return self._context.loader.tensor(tensor, keep=bool(pinned) or tensor.nbytes >= WORTH_KEEPING_BYTES)


class TensorLocator(TensorReader):
    """Leaves stored tensors in the store, and gives a `StoredArray` for each. `on_ref` hears of each once."""

    def __init__(self, context: Context, on_ref: Callable[[str], None]) -> None:
        super().__init__(context)
        self._on_ref = on_ref

    def _fetch(self, ref: str, pinned: TensorType | None) -> Any:
        located = self._context.space.tensors.locate(ref)
        self._on_ref(ref)
        return located


def json_reply(settings: Settings, reply: Any, arrays: Iterable[np.ndarray], encoding: Encoding) -> Payload:
    """The JSON of `reply`, which holds `arrays`."""
    size = sum(json_tensors.encoded_bytes(array, encoding) for array in arrays)
    if size > settings.max_memory_bytes:
        remedy = "Use a binary route, or `store` or `omit` the large results."
        raise settings.too_large(f"As JSON the reply may take {size} bytes", "max_memory_bytes", remedy)
    return join(json_tensors.encode(reply, encoding))


def pack_upload(context: Context, array: np.ndarray, ttl_seconds: float | None = None) -> PackedTensor:
    """A user's tensor, checked against the limits and ready to save."""
    settings = context.settings
    if array.dtype not in json_tensors.DTYPE_NAMES:
        raise Error("invalid_request", f"Pipelines have no dtype {array.dtype}. Name one to convert it to.")
    if array.ndim > settings.max_rank:
        raise settings.too_large(f"The tensor has {array.ndim} axes", "max_rank", "Merge some.")
    if max(array.shape, default=0) > settings.max_extent:
        raise settings.too_large(f"An axis has length {max(array.shape)}", "max_extent", "Split it.")
    return pack(array, ttl_seconds)


def upload_json(context: Context, body: Payload) -> PackedTensor:
    value = parse_json(body)
    tensor = validate(Tensor, value if isinstance(value, dict) else {"data": value})
    return pack_upload(context, TensorReader(context).read(tensor, ""))


def download_json(context: Context, ref: str, encoding: Encoding) -> Payload:
    array = context.space.tensors.load(ref)
    return json_reply(context.settings, array, [array], encoding)
