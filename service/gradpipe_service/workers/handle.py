"""One worker process, as the HTTP process sees it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from gradpipe.errors import Error
from gradpipe.resources import usable_cores
from gradpipe_service.settings import Settings
from gradpipe_service.workers.channel import (
    Channel,
    Finished,
    Loading,
    Progress,
    Role,
    Started,
    Targets,
    Task,
    TimeLimit,
    Unbuilt,
    Wish,
)

# A new worker takes a second or two, so an abandoned task gets a moment to end by itself.
GRACE_SECONDS = 0.2
NICENESS: dict[Role, int] = {"calls": 0, "shards": 0, "compiles": 5, "jobs": 5}
THREAD_COUNTS = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"
# systemd sends them to every process. They are for the server, which lets running tasks finish.
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM

Ending = Literal["died", "cancelled", "recycled", "lacks_a_target", "dismissed"]
Message = Progress | TimeLimit | Loading | Unbuilt | Wish
Listener = Callable[[Message], None]


@dataclass
class Call:
    reply: asyncio.Future[Any]
    listener: Listener
    loading_since: float | None = None
    loaded_for: float = 0

    @property
    def loading_seconds(self) -> float:
        return self.loaded_for + (time.monotonic() - self.loading_since if self.loading_since else 0)


class Worker:
    """Calls `on_idle` whenever it can take a task. `ended` resolves, with the reason, once it never will."""

    def __init__(self, settings: Settings, role: Role, on_idle: Callable[["Worker"], None]) -> None:
        self.targets: Targets | None = None
        self.alive = True
        self._settings = settings
        self._role = role
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Ending] = self._loop.create_future()
        self._on_idle = on_idle
        self._call: Call | None = None
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._channel.send(settings.for_worker())
            self.process = _spawn(role, theirs)
        self._loop.add_reader(self._channel, self._on_readable)

    async def call(self, task: Task, listener: Listener) -> Any:
        """The listener hears of code to build even if this has been cancelled by then."""
        try:
            self._channel.send(task)
        except OSError:
            self.kill("died")
            raise lost() from None
        except Exception:  # It couldn't be pickled, so nothing was sent.
            self._on_idle(self)
            raise
        call = self._call = Call(self._loop.create_future(), listener)
        try:
            return await call.reply
        except asyncio.CancelledError:
            self._kill_if_it_lingers(call, abandoned_at=time.monotonic())
            raise
        finally:
            del call  # Else an error's traceback forms a cycle, which keeps the request's body in memory.

    def kill(self, reason: Ending) -> None:
        if not self.alive:
            return
        self.alive = False
        self._loop.remove_reader(self._channel)
        self._channel.close()
        self.process.kill()
        self._settle(lost())
        self.ended.set_result(reason)

    def _kill_if_it_lingers(self, call: Call, abandoned_at: float) -> None:
        """Time spent loading is given back, and as much again for the first use of what was loaded.

        Else each retry of a hasty client would find a new worker, and kill it.
        """
        if self._call is not call:
            return
        allowed = GRACE_SECONDS + min(2 * call.loading_seconds, self._settings.max_compile_seconds)
        if time.monotonic() - abandoned_at >= allowed:
            self.kill("cancelled")
        else:
            self._loop.call_later(GRACE_SECONDS, self._kill_if_it_lingers, call, abandoned_at)

    def _settle(self, outcome: Any) -> None:
        call, self._call = self._call, None
        if call and isinstance(outcome, Unbuilt):
            call.listener(outcome)
        if call is None or call.reply.cancelled():
            return
        if isinstance(outcome, Error):
            call.reply.set_exception(outcome)
        else:
            call.reply.set_result(outcome)

    def _on_readable(self) -> None:
        try:
            message = self._channel.receive()
        except (EOFError, OSError):
            self.kill("died")
            return
        match message:
            case Started(targets):
                self.targets = targets
                with suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PGRP, self.process.pid, os.nice(0) + NICENESS[self._role])
                self._on_idle(self)
            case Finished(outcome, spent):
                self._settle(outcome)
                if spent:
                    self.kill("recycled")
                else:
                    self._on_idle(self)
            case _ if call := self._call:
                if isinstance(message, Loading):
                    call.loaded_for = call.loading_seconds
                    call.loading_since = time.monotonic() if message.is_under_way else None
                if isinstance(message, Wish) or not call.reply.cancelled():
                    call.listener(message)


def lost() -> Error:
    return Error("worker_lost", "The worker process ended before it answered. Send the request again.")


def _spawn(role: Role, channel: socket.socket) -> subprocess.Popen[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name.upper() != "GRADPIPE_API_KEYS"}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The child has them blocked from its first moment.
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "gradpipe_service.worker", role, str(channel.fileno())],
            pass_fds=[channel.fileno()],
            stdin=subprocess.DEVNULL,
            env=dict.fromkeys(THREAD_COUNTS, str(usable_cores())) | inherited,
            process_group=0,  # So that one call sets the priority of all of its threads.
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
