"""Deadlines and a cap for connections. uvicorn has a deadline only between requests, which any byte ends."""

import asyncio
import resource
from contextlib import suppress
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from gradpipe_service.patience import Patience
from gradpipe_service.settings import Settings

# For a request's head, for the rest of a body that was refused, and for any pause once the service is stopping.
BRIEF_SECONDS = 10
# Its socket, its body in shared memory and that memory's map; and one more for workers, the store and new arrivals.
DESCRIPTORS_PER_CONNECTION = 4


class Connections:
    """At the cap, a new one replaces the one that has waited longest for its client. So silence keeps nobody out."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.open: set[Connection] = set()
        self.expendable: dict[Connection, None] = {}

    def admit(self, connection: "Connection") -> None:
        self.open.add(connection)
        if len(self.open) > self.settings.max_connections:
            next(iter(self.expendable), connection).drop()

    def discard(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self.expendable.pop(connection, None)


class Connection(H11Protocol):
    """It is dropped when its client keeps it waiting. While a route reads a body, that is left to the route."""

    def __init__(self, peers: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._peers = peers
        self._stall_seconds = peers.settings.max_stall_seconds
        self._patience: Patience | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # So that `pause_writing` tells of any byte that is left unsent.
        self._peers.admit(self)
        self._review()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._wait(None)
        self._peers.discard(self)

    def data_received(self, data: bytes) -> None:
        was_waiting_for = self._awaited()
        super().data_received(data)
        if self._awaited() != was_waiting_for:
            self._review()
        elif self._patience and was_waiting_for == "body":
            self._patience.credit(len(data))

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._review()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._review()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._review()

    def shutdown(self) -> None:
        super().shutdown()
        self._is_stopping = True
        self._review()

    def drop(self) -> None:
        """Closing would wait until the client had read what is left."""
        self._peers.discard(self)
        self.transport.abort()

    def _awaited(self) -> str | None:
        """What the client owes."""
        if self.flow.write_paused:
            return "reading"
        is_answered = self.cycle is None or self.cycle.response_complete
        if self.conn.their_state is h11.SEND_BODY:
            return "body" if is_answered or self._is_stopping else None
        if not is_answered:
            return None
        return "request" if self.cycle and not self.conn.trailing_data[0] else "head"

    def _review(self) -> None:
        brief = min(BRIEF_SECONDS, self._stall_seconds)
        match self._awaited():
            case None:
                self._wait(None)
            case "request":
                self._wait(self.timeout_keep_alive)
            case "reading" if not self._is_stopping:
                self._wait(self._stall_seconds)
            case _:
                self._wait(brief)

    def _wait(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._patience = self._timer = None
        self._peers.expendable.pop(self, None)
        if seconds is not None and self in self._peers.open:
            self._patience = Patience(seconds, self._peers.settings.min_bytes_per_second)
            self._peers.expendable[self] = None
            self._drop_if_overdue(self._patience)

    def _drop_if_overdue(self, patience: Patience) -> None:
        if self.loop.time() >= patience.deadline:
            self.drop()
        else:
            self._timer = self.loop.call_at(patience.deadline, self._drop_if_overdue, patience)


def affordable_connections(wanted: int) -> int:
    """Raises this process's limit on descriptors as far as they need, and as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted * DESCRIPTORS_PER_CONNECTION
    if 0 <= soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // DESCRIPTORS_PER_CONNECTION
    return wanted
