"""Talks to a service. Importing this does not import numba."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from gradpipe import wire
from gradpipe.client.bodies import StoredTensor, Tensors, as_array, as_json, binary_body, read_stored, writable_body
from gradpipe.client.connection import Connection
from gradpipe.client.pipeline import RemoteModel, RemotePipeline
from gradpipe.dtypes import INEXACT
from gradpipe.errors import Error, pointer_to
from gradpipe.language.models import Pipeline, read_pipeline

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

__all__ = ["Client", "RemoteModel", "RemotePipeline", "StoredTensor"]

ID, ID_OR_LABEL = re.compile("[0-9a-f]{64}"), re.compile(r"[\w.-]+(@\w+)?")
UNTIL_PUBLISHED_SECONDS = 3600  # From then on, only its model keeps a bound tensor.

Source = dict[str, Any] | Pipeline | str | Path


class Client:
    """A connection to a service, which threads may share. A busy service is asked again up to `retries` times."""

    def __init__(self, url: str, api_key: str | None = None, *, retries: int = 5) -> None:
        self._connection = Connection(url, api_key, retries)

    def compile(self, pipeline: Source, target: str = "auto", *, routes: Iterable[str] = ()) -> RemotePipeline:
        """A string is a file's path or, if there is no such file, the id or name of what the service already has."""
        if isinstance(pipeline, str) and ID_OR_LABEL.fullmatch(pipeline) and not is_file(pipeline):
            try:
                return self.pipeline(pipeline)
            except Error as error:
                also = " Nor is there such a file." * (error.code == "not_found")
                raise Error(error.code, error.detail + also, error.pointer) from None
        parsed, query = read_pipeline(pipeline), {"target": target, "routes": list(routes)}
        compiled = self._connection.json("POST", "/v1/pipelines", params=query, json=parsed.document())
        return RemotePipeline(self._connection, parsed, compiled)

    def import_onnx(
        self, model: str | Path | bytes, target: str = "auto", *, routes: Iterable[str] = ()
    ) -> tuple[RemotePipeline, dict[str, StoredTensor]]:
        """Sends an ONNX file, by its path or its bytes. The weights stay on the service."""
        file, query = (
            model if isinstance(model, bytes) else Path(model).read_bytes(),
            {"target": target, "routes": list(routes)},
        )
        reply = self._connection.json("POST", "/v1/pipelines/onnx", params=query, **binary_body([memoryview(file)]))
        return self.pipeline(reply["id"]), {name: read_stored(x) for name, x in reply["weights"].items()}

    def pipeline(self, id: str) -> RemotePipeline:
        """One that was compiled earlier. A model's name gives the model."""
        if not ID.fullmatch(id):
            return self.model(id)
        detail = self._connection.json("GET", f"/v1/pipelines/{id}")
        return RemotePipeline(self._connection, read_pipeline(detail["pipeline"]), detail)

    def publish(
        self,
        name: str,
        compiled: "RemotePipeline | CompiledPipeline | Source",
        inputs: Tensors | None = None,
        description: str | None = None,
    ) -> RemoteModel:
        """Makes the model's next version: the pipeline, with these inputs bound."""
        if not isinstance(compiled, RemotePipeline):
            compiled = self.compile(
                compiled if isinstance(compiled, dict | Pipeline | str | Path) else compiled.pipeline
            )
        dtypes = {spec.name: spec.dtype for spec in compiled.inputs}

        def stored(name: str, tensor: ArrayLike | StoredTensor) -> StoredTensor:
            if isinstance(tensor, StoredTensor):
                return tensor
            array = as_array(tensor, pointer_to("inputs", name))
            if dtypes.get(name) in INEXACT and np.can_cast(array.dtype, dtypes[name], "same_kind"):
                array = array.astype(dtypes[name], copy=False)  # Once, and not in every call.
            return self.upload(array, ttl_seconds=UNTIL_PUBLISHED_SECONDS)

        bound = as_json({key: stored(key, tensor) for key, tensor in (inputs or {}).items()})
        request = {"pipeline": compiled.label, "inputs": bound, "description": description}
        return self._remote_model(self._connection.json("POST", _model_path(name), json=request))

    def model(self, name: str) -> RemoteModel:
        """`NAME@VERSION`, or for `NAME` the version that is the latest now."""
        return self._remote_model(self._connection.json("GET", _model_path(name)))

    def models(self, name: str | None = None) -> Iterator[dict[str, Any]]:
        """The latest version of each, as the route lists it. In `name`, `*` stands for any text."""
        query = {"name": name} if name else {}
        while True:
            page = self._connection.json("GET", "/v1/models", params=query)
            yield from page["items"]
            if "next_cursor" not in page:
                return
            query["cursor"] = page["next_cursor"]

    def delete_model(self, name: str) -> None:
        """`NAME@VERSION`, or for `NAME` all of its versions."""
        self._delete(_model_path(name))

    def upload(self, array: ArrayLike, *, ttl_seconds: float | None = None) -> StoredTensor:
        """Sends a tensor once, for many calls. It stays on the service until it is deleted, or for `ttl_seconds`."""
        file = wire.encode({"tensor": as_array(array, "")})
        query = {"format": "safetensors"} | ({} if ttl_seconds is None else {"ttl_seconds": str(ttl_seconds)})
        return read_stored(self._connection.json("POST", "/v1/tensors/file", params=query, **binary_body(file)))

    def download(self, tensor: StoredTensor) -> np.ndarray:
        path = f"/v1/tensors/{_segment(tensor.ref)}/file"
        with self._connection.request("GET", path, params={"format": "safetensors"}) as reply:
            (array,) = wire.decode(writable_body(reply)).tensors.values()
        return array

    def delete(self, tensor: StoredTensor) -> None:
        self._delete(f"/v1/tensors/{_segment(tensor.ref)}")

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _delete(self, path: str) -> None:
        with self._connection.request("DELETE", path):
            pass

    def _remote_model(self, version: dict[str, Any]) -> RemoteModel:
        detail = self._connection.json("GET", f"/v1/pipelines/{version['pipeline']}")
        return RemoteModel(self._connection, detail, version)


def is_file(name: str) -> bool:
    """A pipe counts. A folder doesn't, so it may share its name with a model."""
    return os.path.exists(name) and not os.path.isdir(name)  # noqa: PTH110, PTH112 (pathlib raises for a long name)


def _model_path(name: str) -> str:
    return f"/v1/models/{_segment(name)}"


def _segment(text: str) -> str:
    """Dots too, since `..` would be resolved before it is sent."""
    return quote(text, safe="@").replace(".", "%2E")
