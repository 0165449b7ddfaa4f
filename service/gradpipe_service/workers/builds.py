"""Code that calls turn out to need. It is compiled apart from them, and goes on when they give up."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from gradpipe.errors import Error
from gradpipe_service import metrics
from gradpipe_service.problems import WORTH_A_RETRY
from gradpipe_service.workers.channel import Unbuilt

KEEP_SECONDS = 600


class Builds:
    """One that ends with nobody waiting keeps its artifact or its failure for the retry."""

    def __init__(self, build: Callable[[str, bytes], Coroutine[Any, Any, bytes]]) -> None:
        self._build = build
        self._tasks: dict[tuple[str, str], asyncio.Task[bytes]] = {}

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

    def _keep_a_while(self, name: tuple[str, str], task: asyncio.Task[bytes]) -> None:
        if task.cancelled() or (isinstance(error := task.exception(), Error) and error.code in WORTH_A_RETRY):
            self._forget(name, task)
        else:
            asyncio.get_running_loop().call_later(KEEP_SECONDS, self._forget, name, task)

    def _forget(self, name: tuple[str, str], task: asyncio.Task[bytes]) -> None:
        if self._tasks.get(name) is task:
            del self._tasks[name]
