"""One worker process, as the HTTP process sees it."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from gradpipe.errors import Error
from gradpipe_service import logs
from gradpipe_service.settings import Settings
from gradpipe_service.workers.channel import Channel, Finished, Progress, Started, TimeLimit

# A new worker takes a second or two, so an abandoned task gets a moment to end by itself.
GRACE_SECONDS = 0.2

Ending = Literal["died", "cancelled", "recycled", "shutdown"]
Listener = Callable[[Progress | TimeLimit], None]


@dataclass
class Call:
    reply: asyncio.Future[Any]
    listener: Listener


class Worker:
    """Calls `on_idle` whenever it can take a task. `ended` resolves, with the reason, once it never will."""

    def __init__(self, settings: Settings, on_idle: Callable[["Worker"], None]) -> None:
        self.targets: list[dict[str, str]] | None = None
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Ending] = self._loop.create_future()
        self._on_idle = on_idle
        self._call: Call | None = None
        self.alive = True
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._channel.send(settings.for_worker())
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name.upper() != "GRADPIPE_API_KEYS"},
                process_group=0,  # Ctrl-C is for the server, which lets running tasks finish.
            )
        self._loop.add_reader(self._channel, self._on_readable)

    async def call(self, task: Callable[..., Any], arguments: tuple[Any, ...], listener: Listener) -> Any:
        try:
            self._channel.send((logs.request_id.get(), task, arguments))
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
            self._loop.call_later(GRACE_SECONDS, self._kill_if_still_on, call)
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
        if not self.ended.cancelled():
            self.ended.set_result(reason)

    def _kill_if_still_on(self, call: Call) -> None:
        if self._call is call:
            self.kill("cancelled")

    def _settle(self, outcome: Any) -> None:
        call, self._call = self._call, None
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
                self._on_idle(self)
            case Finished(outcome, spent):
                self._settle(outcome)
                if spent:
                    self.kill("recycled")
                else:
                    self._on_idle(self)
            case Progress() | TimeLimit() if self._call and not self._call.reply.cancelled():
                self._call.listener(message)


def lost() -> Error:
    return Error("worker_lost", "The worker process ended before it answered. Send the request again.")
