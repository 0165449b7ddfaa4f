"""The service as one request sees it: within its key's space, and with its key's rights."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from fastapi import Request

from gradpipe.errors import Error
from gradpipe_service.bodies import Kind
from gradpipe_service.disconnects import while_connected
from gradpipe_service.gate import KEY_IN_SCOPE
from gradpipe_service.keys import Key, Role
from gradpipe_service.payloads import Payload
from gradpipe_service.service import service_of
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.store.tensors import PackedTensor, TensorRecord
from gradpipe_service.workers.context import with_pipeline

T = TypeVar("T")


class Caller:
    """A route's only way to the store and the workers. It is closed to `run` keys unless it says otherwise."""

    def __init__(self, request: Request, needs: Role = "write") -> None:
        self.service = service = service_of(request)
        self.key: Key = request.scope[KEY_IN_SCOPE]
        self.space = service.store.space(self.key.space)
        self.reply = service.bodies.reply
        self._request = request
        if needs == "write":
            self.require_write_role(f"{request.method} {request.scope['path']:.200}")

    def require_write_role(self, what: str, pointer: str | None = None) -> None:
        if self.key.role != "write":
            detail = (
                f"{what} needs a key with the role write. This one may call, read, and start and stop its own jobs."
            )
            raise Error("forbidden", detail, pointer)

    def body(self, kind: Kind) -> AbstractAsyncContextManager[Payload]:
        return self.service.bodies.read(self._request, kind)

    def file(self) -> AbstractAsyncContextManager[Payload]:
        if self._request.headers.get("content-type", "").startswith("multipart/"):
            raise Error("invalid_request", "The body must be the file itself, not a form: curl --data-binary @FILE.")
        return self.body("binary")

    async def pipeline(self, id_or_label: str) -> StoredPipeline:
        return await self.service.catalog.get(self.space, id_or_label)

    async def call(self, task: Callable[..., T], *arguments: Any, compiles: bool = False, **options: Any) -> T:
        """`task(context, *arguments)` in a worker, while the client waits. `options` are `Pool.run`'s.

        A task that `compiles` goes to the workers for that. Any other may be started again, once its code is built.
        """
        pool, limit = (
            (self.service.compilers, "max_compile_seconds") if compiles else (self.service.pool, "max_run_seconds")
        )
        async with while_connected(self._request):
            return await pool.run(self.space.name, task, *arguments, limit=limit, **options)

    async def run(self, id_or_label: str, task: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """As `call`, for `task(context, compiled_pipeline, *arguments)`."""
        return await self.call(with_pipeline, await self.pipeline(id_or_label), task, *arguments, **options)

    async def save(self, tensors: Iterable[PackedTensor]) -> list[TensorRecord]:
        return [await asyncio.to_thread(self.space.tensors.save, tensor) for tensor in tensors]
