"""Talks to a service. Importing this does not import numba."""

from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from gradpipe import wire
from gradpipe.client.bodies import StoredTensor, as_array, binary_body
from gradpipe.client.connection import Connection
from gradpipe.client.pipeline import RemotePipeline
from gradpipe.language.models import Pipeline, read_pipeline

__all__ = ["Client", "RemotePipeline", "StoredTensor"]


class Client:
    """A connection to a service, which threads may share. A busy service is asked again up to `retries` times."""

    def __init__(self, url: str, api_key: str | None = None, *, retries: int = 5) -> None:
        self._connection = Connection(url, api_key, retries)

    def compile(self, pipeline: dict[str, Any] | Pipeline | str | Path, target: str = "auto") -> RemotePipeline:
        parsed = read_pipeline(pipeline)
        compiled = self._connection.json("POST", "/v1/pipelines", params={"target": target}, json=parsed.document())
        return RemotePipeline(self._connection, parsed, compiled)

    def upload(self, array: ArrayLike) -> StoredTensor:
        """Sends a tensor once, for many calls. It stays on the service until it is deleted."""
        file = wire.encode({"tensor": as_array(array, "")})
        stored = self._connection.json(
            "POST", "/v1/tensors/file", params={"format": "safetensors"}, **binary_body(file)
        )
        return StoredTensor(stored["ref"])

    def delete(self, tensor: StoredTensor) -> None:
        with self._connection.request("DELETE", f"/v1/tensors/{tensor.ref}"):
            pass

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
