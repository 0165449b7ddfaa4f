"""A fixed number of workers behind a bounded queue."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import structlog

from gradpipe.errors import Error
from gradpipe_service import metrics
from gradpipe_service.settings import Settings
from gradpipe_service.workers.channel import Progress, TimeLimit
from gradpipe_service.workers.handle import Worker

T = TypeVar("T")
RESTART_PAUSE_SECONDS = 0.5
FAILED_STARTS_TO_GIVE_UP = 3

log = structlog.get_logger()


class Pool:
    """Keeps `size` workers running while it is entered."""

    def __init__(self, settings: Settings, size: int) -> None:
        self.settings = settings
        self.size = size
        self.ready = False
        self._failed_starts = 0
        self._targets: list[dict[str, str]] = []
        self._idle: list[Worker] = []
        self._waiting: deque[asyncio.Future[Worker]] = deque()

    async def __aenter__(self) -> Self:
        self._keepers = [asyncio.create_task(self._keep_one_running()) for _ in range(self.size)]
        return self

    async def __aexit__(self, *_: object) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.wait(self._keepers)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def queued(self) -> int:
        return len(self._waiting)

    async def targets(self) -> list[dict[str, str]]:
        if not self._targets:
            self._release(await self._acquire())
        return self._targets

    async def run(
        self,
        task: Callable[..., T],
        *arguments: Any,
        limit: str = "max_run_seconds",
        timeout: float | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> T:
        """Calls `task(context, *arguments)`, a module-level function, in a worker.

        The setting named `limit` bounds its time, queueing included, and `timeout` may shorten that.
        Cancelling this coroutine stops the task.
        """
        submitted = asyncio.get_running_loop().time()
        allowed = seconds = getattr(self.settings, limit)
        if timeout is not None:
            seconds = min(seconds, timeout)

        def listen(message: Progress | TimeLimit) -> None:
            nonlocal seconds
            match message:
                case TimeLimit(shorter) if shorter < seconds and not clock.expired():
                    seconds = shorter
                    clock.reschedule(submitted + seconds)
                case Progress(report) if on_progress:
                    on_progress(report)

        try:
            async with asyncio.timeout_at(submitted + seconds) as clock:
                worker = await self._acquire()
                return cast(T, await worker.call(task, arguments, listen))
        except TimeoutError:
            cause = self.settings.cite(limit) if seconds == allowed else "the request's timeout_seconds"
            detail = f"Stopped after {seconds:g} s ({cause}). Ask for less work, or allow more time."
            raise Error("timeout", detail) from None

    async def _acquire(self) -> Worker:
        while True:
            # The last to be idle goes first: it is the likeliest to have the pipeline loaded.
            worker = self._idle.pop() if self._idle else await self._wait_in_line()
            if worker.alive:
                return worker

    async def _wait_in_line(self) -> Worker:
        if self.queued >= self.settings.max_queued_runs:
            limit = self.settings.cite("max_queued_runs")
            raise Error("overloaded", f"Every worker is busy and the queue is full ({limit}). Try again soon.")
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn in self._waiting:
                self._waiting.remove(turn)
            elif not turn.cancelled() and not turn.exception():
                self._release(turn.result())
            raise

    def _next_in_line(self) -> asyncio.Future[Worker] | None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).cancelled():
                return turn
        return None

    def _release(self, worker: Worker) -> None:
        self.ready, self._failed_starts = True, 0
        self._targets = worker.targets or []
        if turn := self._next_in_line():
            turn.set_result(worker)
        else:
            self._idle.append(worker)

    async def _keep_one_running(self) -> None:
        while True:
            try:
                await self._run_until_it_ends(Worker(self.settings, self._release))
            except OSError as error:
                self._note_failed_start(error)
                await asyncio.sleep(RESTART_PAUSE_SECONDS)

    def _note_failed_start(self, error: OSError) -> None:
        log.error("a worker could not start", cause=str(error))
        self._failed_starts += 1
        if self._failed_starts >= FAILED_STARTS_TO_GIVE_UP * self.size:
            self.ready = False
            while turn := self._next_in_line():
                turn.set_exception(Error("worker_lost", "No worker could start; the server's log says why."))

    async def _run_until_it_ends(self, worker: Worker) -> None:
        try:
            reason = await worker.ended
        finally:
            worker.kill("shutdown")
            if worker in self._idle:
                self._idle.remove(worker)
            status = await asyncio.to_thread(worker.process.wait)
        if worker.targets is None:
            raise ChildProcessError(f"it ended with status {status}")
        metrics.WORKER_RESTARTS.labels(reason).inc()
        report = log.warning if reason == "died" else log.info
        report("replacing a worker", worker=worker.process.pid, reason=reason, status=status)
