"""Workers of one role, behind a line."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

import structlog

from gradpipe.errors import Error
from gradpipe_service import logs, metrics
from gradpipe_service.settings import Settings
from gradpipe_service.workers.builds import Builds
from gradpipe_service.workers.channel import Loading, Progress, Role, Targets, Task, TimeLimit, Unbuilt, Wish
from gradpipe_service.workers.handle import Message, Worker
from gradpipe_service.workers.line import Line

T = TypeVar("T")
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 30
FAILED_STARTS_TO_GIVE_UP = 3
UNNEEDED_SECONDS = 60

log = structlog.get_logger()


@dataclass
class Hardware:
    """The most targets that any worker has found. One that finds fewer is replaced, so that all answer alike."""

    targets: Targets = field(default_factory=list)

    def admits(self, worker: Worker) -> bool:
        self.targets = max(self.targets, worker.targets or [], key=len)
        return len(worker.targets or ()) == len(self.targets)


@dataclass(eq=False)
class Seat:
    """A worker, and then each that replaces it. A space that loses one waits for the next itself: no other does."""

    worker: Worker | None = None
    taken_by: str | None = None
    idle_since: float = 0
    failed_starts: int = 0
    is_new: bool = True


class Pool:
    """While it is entered, it keeps `least` workers running, by default one for each place, and more when needed."""

    def __init__(
        self,
        settings: Settings,
        role: Role,
        size: int,
        *,
        least: int | None = None,
        has_spare: bool = False,
        hardware: Hardware | None = None,
        builds: Builds | None = None,
    ) -> None:
        self.line = Line(settings, size, has_spare)
        self._settings = settings
        self._role: Role = role
        self._least = self.line.places if least is None else least
        self._hardware = hardware or Hardware()
        self._builds = builds
        self._seats: dict[Seat, asyncio.Task[None]] = {}
        self._idle: list[Seat] = []
        self._wanting: deque[asyncio.Future[Seat]] = deque()
        self._is_open = False

    async def __aenter__(self) -> Self:
        self._is_open = True
        self._add_seats()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        for keeper in self._seats.values():
            keeper.cancel()
        await asyncio.gather(*self._seats.values(), return_exceptions=True)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def ready(self) -> bool:
        """Once its first workers have all been heard from, and for as long as any can start."""
        return sum(not seat.is_new for seat in self._seats) >= self._least and not self._is_hopeless

    async def run(
        self,
        space: str,
        function: Callable[..., T],
        *arguments: Any,
        limit: str = "max_run_seconds",
        timeout: float | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> T:
        """Calls `function(context, *arguments)`, a module-level function, in a worker.

        The setting named `limit` bounds its time, queueing included, and `timeout` may shorten that. Cancelling this
        coroutine stops the task. With `builds`, the task starts again each time that it needs new code.
        """
        submitted = asyncio.get_running_loop().time()
        allowed = seconds = getattr(self._settings, limit)
        if timeout is not None:
            seconds = min(seconds, timeout)
        artifacts: dict[str, bytes] = {}
        is_compiling = False

        def listen(message: Message) -> None:
            nonlocal seconds, is_compiling
            match message:
                case TimeLimit(shorter) if shorter < seconds and not clock.expired():
                    seconds = shorter
                    clock.reschedule(submitted + seconds)
                case Progress(report) if on_progress:
                    on_progress(report)
                case Loading(is_under_way) if self._builds:
                    is_compiling = is_under_way
                case Unbuilt() if self._builds:
                    is_compiling = True
                    self._builds.start(space, message)
                case Wish() if self._builds:
                    self._builds.grant(space, message)

        try:
            async with asyncio.timeout_at(submitted + seconds) as clock:
                while True:
                    worker = await self._acquire(space)
                    outcome = await worker.call(
                        Task(logs.request_id.get(), space, function, arguments, artifacts), listen
                    )
                    if not (self._builds and isinstance(outcome, Unbuilt)):
                        return cast(T, outcome)
                    artifacts[outcome.key] = await self._builds.artifact(space, outcome)
                    is_compiling = False
        except TimeoutError:
            cause = self._settings.cite(limit) if seconds == allowed else "the request's timeout_seconds"
            remedy = (
                "Its code was still compiling. The compile goes on, so send the request again."
                if is_compiling
                else "Ask for less work, or allow more time."
            )
            raise Error("timeout", f"Stopped after {seconds:g} s ({cause}). {remedy}") from None

    async def _acquire(self, space: str) -> Worker:
        await self.line.enter(space)
        try:
            while True:
                self._add_seats()
                # The last to be idle goes first: it is the likeliest to have the pipeline loaded.
                seat = self._idle.pop() if self._idle else await self._next_idle()
                # Its worker may have died since, and the next be starting.
                if (worker := seat.worker) and worker.targets and not seat.taken_by and self._keeps(worker):
                    seat.taken_by = space
                    return worker
        except BaseException:
            self.line.leave(space)
            raise

    async def _next_idle(self) -> Seat:
        if self._is_hopeless:
            raise _no_worker()
        wish: asyncio.Future[Seat] = asyncio.get_running_loop().create_future()
        self._wanting.append(wish)
        try:
            return await wish
        except asyncio.CancelledError:
            if not wish.cancelled() and not wish.exception():
                self._offer(wish.result())
            raise

    def _on_idle(self, seat: Seat, worker: Worker) -> None:
        if self._keeps(worker):
            seat.failed_starts, seat.is_new, seat.idle_since = 0, False, time.monotonic()
            self._vacate(seat)
            self._offer(seat)

    def _keeps(self, worker: Worker) -> bool:
        if not self._hardware.admits(worker):
            worker.kill("lacks_a_target")
        return worker.alive

    def _vacate(self, seat: Seat) -> None:
        space, seat.taken_by = seat.taken_by, None
        if space is not None:
            self.line.leave(space)

    def _offer(self, seat: Seat) -> None:
        while self._wanting:
            if not (wish := self._wanting.popleft()).done():
                wish.set_result(seat)
                return
        self._idle.append(seat)

    @property
    def _is_hopeless(self) -> bool:
        return bool(self._seats) and all(seat.failed_starts >= FAILED_STARTS_TO_GIVE_UP for seat in self._seats)

    @property
    def _wanted_seats(self) -> int:
        return max(self._least, self.line.taken)

    def _add_seats(self) -> None:
        while self._is_open and len(self._seats) < self._wanted_seats:
            seat = Seat()
            self._seats[seat] = asyncio.create_task(self._keep_filled(seat), context=contextvars.Context())

    async def _keep_filled(self, seat: Seat) -> None:
        while True:
            try:
                await self._run_a_worker(seat)
            except OSError as error:
                self._note_failed_start(seat, error)
                await asyncio.sleep(
                    min(FIRST_PAUSE_SECONDS * 2 ** min(seat.failed_starts - 1, 9), LONGEST_PAUSE_SECONDS)
                )
            if len(self._seats) - 1 >= max(self._least, self.line.taken - bool(seat.taken_by)):
                del self._seats[seat]
                self._vacate(seat)
                return

    def _note_failed_start(self, seat: Seat, error: OSError) -> None:
        log.error("a worker could not start", role=self._role, cause=str(error))
        seat.failed_starts, seat.is_new = seat.failed_starts + 1, False
        self._vacate(seat)
        while self._is_hopeless and self._wanting:
            if not (wish := self._wanting.popleft()).done():
                wish.set_exception(_no_worker())

    async def _run_a_worker(self, seat: Seat) -> None:
        worker = seat.worker = Worker(self._settings, self._role, lambda worker: self._on_idle(seat, worker))
        try:
            while not (await asyncio.wait([worker.ended], timeout=UNNEEDED_SECONDS / 4))[0]:
                is_unneeded = seat in self._idle and time.monotonic() - seat.idle_since > UNNEEDED_SECONDS
                if is_unneeded and len(self._seats) > self._wanted_seats:
                    worker.kill("dismissed")
        finally:
            worker.kill("dismissed")
            self._idle = [each for each in self._idle if each is not seat]
            status = await asyncio.to_thread(worker.process.wait)
        if worker.targets is None:
            raise ChildProcessError(f"it ended with status {status}")
        if (reason := worker.ended.result()) == "lacks_a_target":
            raise ChildProcessError("it can't use the GPU that other workers have. Is the GPU's memory full?")
        if reason != "dismissed":
            metrics.WORKER_RESTARTS.labels(reason).inc()
            report = log.warning if reason == "died" else log.info
            report("replacing a worker", worker=worker.process.pid, role=self._role, reason=reason, status=status)


def _no_worker() -> Error:
    return Error("worker_lost", "No worker could start; the server's log says why.")
