"""A worker: runs the tasks that arrive on the socket whose descriptor is its one argument."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil
import structlog

import gradpipe.runtime.compiled  # noqa: F401  Loaded now, so that the first request doesn't wait for it.
from gradpipe.errors import Error
from gradpipe.runtime.buffers import release_idle
from gradpipe.runtime.targets import describe_targets
from gradpipe_service import logs
from gradpipe_service.workers.channel import Channel, Finished, Started
from gradpipe_service.workers.context import Context

PR_SET_PDEATHSIG = 1
IDLE_SECONDS = 5
# A quicker task can't have loaded code or filled memory, and would feel the cost of looking.
QUICK_SECONDS = 0.002

log = structlog.get_logger()


class TaskLoop:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._context = Context(channel.receive(), channel)
        logs.configure(self._context.settings)
        channel.send(Started(describe_targets()))
        self._process = psutil.Process()
        self._first_memory = self._private_memory()

    def run(self) -> None:
        while True:
            if not select.select([self._channel], [], [], IDLE_SECONDS)[0]:
                release_idle()
            self._serve(*self._channel.receive())

    def _serve(self, request_id: str | None, task: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        started = time.monotonic()
        try:
            outcome = task(self._context, *arguments)
        except Error as error:
            outcome = error.with_traceback(None)
        except MemoryError:
            outcome = self._context.settings.too_large(
                "The machine ran out of memory", "max_memory_bytes", "Use smaller tensors."
            )
        except Exception:
            log.exception("task failed", request_id=request_id, worker=os.getpid())
            outcome = Error("internal", logs.BUG)
        quick = time.monotonic() - started < QUICK_SECONDS
        self._channel.send(Finished(outcome, spent=not quick and self._is_spent()))

    def _is_spent(self) -> bool:
        """Compiled code is never freed, so only a new process gets that memory back."""
        settings = self._context.settings
        if sum(each.variants for each in self._context.loaded.values()) >= settings.max_worker_variants:
            return True
        allowance = self._first_memory + settings.max_memory_bytes
        if self._private_memory() > allowance:
            release_idle()
            return self._private_memory() > allowance
        return False

    def _private_memory(self) -> int:
        memory = self._process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))


def main() -> None:
    if sys.platform == "linux":  # A worker in a native loop wouldn't notice that the server has died.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    with contextlib.suppress(EOFError, ConnectionError):
        TaskLoop(Channel(connection)).run()


if __name__ == "__main__":
    main()
