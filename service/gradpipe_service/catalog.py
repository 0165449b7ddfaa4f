"""The pipelines and models that the service knows."""

import asyncio
import json
import time
from dataclasses import dataclass

from gradpipe_service import metrics
from gradpipe_service.parsing import parse_with_unique_keys
from gradpipe_service.payloads import INLINE_BYTES, Payload
from gradpipe_service.schemas.pipelines import Compiled, Route, Target
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.store.space import Space
from gradpipe_service.tasks.pipelines import compile_pipeline
from gradpipe_service.workers.pool import Pool

# How long another replica's deletion, or new version of a model, may go unseen.
REMEMBER_SECONDS = 1


@dataclass
class SharedCompile:
    task: asyncio.Task[Compiled]
    clients: int = 0


class Catalog:
    def __init__(self, compilers: Pool) -> None:
        self._compilers = compilers
        self._compiling: dict[tuple[object, ...], SharedCompile] = {}
        self._recent: dict[tuple[Space, str], StoredPipeline] = {}
        self._forget_at = 0.0
        self._parsing = asyncio.Lock()

    async def compile(self, space: Space, body: Payload, target: Target, routes: tuple[Route, ...]) -> Compiled:
        """Concurrent requests for one pipeline share a compile, which stops when the last of them leaves."""
        async with self._parsing:  # Each busy thread would take turns at the GIL from the event loop.
            key = space, await asyncio.to_thread(_spelling, body), target, routes
        if key not in self._compiling:
            self._compiling[key] = SharedCompile(asyncio.create_task(self._compile(space, body, target, routes)))
        shared = self._compiling[key]
        shared.clients += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.clients -= 1
            if not shared.clients:
                shared.task.cancel()
                del self._compiling[key]

    async def get(self, space: Space, id_or_label: str) -> StoredPipeline:
        if time.monotonic() > self._forget_at:
            self.forget()
        recent, key = self._recent, (space, id_or_label)
        if key not in recent:
            recent[key] = await asyncio.to_thread(space.models.resolve, id_or_label)
        return recent[key]

    def forget(self) -> None:
        """Called after each change that this replica makes."""
        # A new dict, so that a lookup under way can't bring back what was just deleted.
        self._recent, self._forget_at = {}, time.monotonic() + REMEMBER_SECONDS

    async def _compile(self, space: Space, body: Payload, target: Target, routes: tuple[Route, ...]) -> Compiled:
        reply, stored = await self._compilers.run(
            space.name, compile_pipeline, body, target, routes, limit="max_compile_seconds"
        )
        metrics.COMPILES.labels(str(reply.cached).lower()).inc()
        await asyncio.to_thread(space.pipelines.save, stored)
        return reply


def _spelling(body: Payload) -> bytes:
    """The same for a pipeline however it is spaced and ordered, unless parsing it here would stall other requests."""
    if len(body) > INLINE_BYTES:
        return bytes(body)
    return json.dumps(parse_with_unique_keys(body), sort_keys=True).encode()
