"""The pipelines that the service knows."""

import asyncio
import json
import time
from dataclasses import dataclass

from gradpipe_service import metrics
from gradpipe_service.parsing import parse_with_unique_keys
from gradpipe_service.payloads import INLINE_BYTES, Payload
from gradpipe_service.schemas.pipelines import Compiled, Target
from gradpipe_service.store.pipelines import PipelineStore, StoredPipeline
from gradpipe_service.tasks.pipelines import compile_pipeline
from gradpipe_service.workers.pool import Pool

# Records never change, so this only bounds how long a deletion by another replica goes unseen.
REMEMBER_SECONDS = 1


@dataclass
class SharedCompile:
    task: asyncio.Task[Compiled]
    clients: int = 0


class Catalog:
    def __init__(self, store: PipelineStore, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        self._compiling: dict[tuple[bytes, Target], SharedCompile] = {}
        self._recent: dict[str, StoredPipeline] = {}
        self._forget_at = 0.0
        self._parsing = asyncio.Lock()

    async def compile(self, body: Payload, target: Target) -> Compiled:
        """Concurrent requests for one pipeline share a compile, which stops when the last of them leaves."""
        async with self._parsing:  # Each busy thread would take turns at the GIL from the event loop.
            key = await asyncio.to_thread(_spelling, body), target
        if key not in self._compiling:
            self._compiling[key] = SharedCompile(asyncio.create_task(self._compile(body, target)))
        shared = self._compiling[key]
        shared.clients += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.clients -= 1
            if not shared.clients:
                shared.task.cancel()
                del self._compiling[key]

    async def get(self, id: str) -> StoredPipeline:
        if time.monotonic() > self._forget_at:
            self._forget()
        recent = self._recent
        if id not in recent:
            recent[id] = await asyncio.to_thread(self._store.get, id)
        return recent[id]

    async def delete(self, id: str) -> None:
        await asyncio.to_thread(self._store.delete, id)
        self._forget()

    def _forget(self) -> None:
        # A new dict, so that a lookup under way can't bring back what was just deleted.
        self._recent, self._forget_at = {}, time.monotonic() + REMEMBER_SECONDS

    async def _compile(self, body: Payload, target: Target) -> Compiled:
        reply, stored = await self._pool.run(compile_pipeline, body, target, limit="max_compile_seconds")
        metrics.COMPILES.labels(str(reply.cached).lower()).inc()
        await asyncio.to_thread(self._store.save, stored)
        return reply


def _spelling(body: Payload) -> bytes:
    """The same for a pipeline however it is spaced and ordered, unless parsing it here would stall other requests."""
    if len(body) > INLINE_BYTES:
        return bytes(body)
    return json.dumps(parse_with_unique_keys(body), sort_keys=True).encode()
