"""Code that calls turn out to need. It is compiled apart from them, and goes on when they give up."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from gradpipe.errors import Error
from gradpipe_service import logs, metrics
from gradpipe_service.problems import WORTH_A_RETRY
from gradpipe_service.workers.channel import Unbuilt, Wish

KEEP_SECONDS = 600


class Builds:
    """One that ends with nobody waiting keeps its artifact or its failure for the retry."""

    def __init__(self, build: Callable[[str, bytes], Coroutine[Any, Any, bytes]]) -> None:
        self._build = build
        self._tasks: dict[tuple[str, str], asyncio.Task[bytes]] = {}
        self._wishes: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._one_wish_at_a_time = asyncio.Lock()

    def start(self, space: str, unbuilt: Unbuilt) -> asyncio.Task[bytes]:
        if (name := (space, unbuilt.key)) not in self._tasks:
            metrics.BUILDS.inc()
            self._tasks[name] = asyncio.create_task(self._build(space, unbuilt.order))
            self._tasks[name].add_done_callback(lambda task: self._keep_a_while(name, task))
        return self._tasks[name]

    async def artifact(self, space: str, unbuilt: Unbuilt) -> bytes:
        await asyncio.wait([task := self.start(space, unbuilt)])
        self._forget((space, unbuilt.key), task)
        return task.result()

    def grant(self, space: str, wish: Wish) -> None:
        """Nobody waits for these, so together they take only one of the workers that compile."""

        async def build() -> None:
            async with self._one_wish_at_a_time:
                with logs.surviving("code for a call's sizes could not be built"):
                    metrics.BUILDS.inc()
                    await self._build(space, wish.order)
            del self._wishes[name]

        if (name := (space, wish.key)) not in self._wishes:
            self._wishes[name] = asyncio.create_task(build())

    def _keep_a_while(self, name: tuple[str, str], task: asyncio.Task[bytes]) -> None:
        if task.cancelled() or (isinstance(error := task.exception(), Error) and error.code in WORTH_A_RETRY):
            self._forget(name, task)
        else:
            asyncio.get_running_loop().call_later(KEEP_SECONDS, self._forget, name, task)

    def _forget(self, name: tuple[str, str], task: asyncio.Task[bytes]) -> None:
        if self._tasks.get(name) is task:
            del self._tasks[name]
