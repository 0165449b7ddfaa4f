"""Messages between the HTTP process and a worker, over a Unix socket."""

import pickle
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gradpipe.errors import Error
from gradpipe_service.payloads import INLINE_BYTES, Segment, join

LENGTH = struct.Struct("!I")
MAX_SEGMENTS = 64

Role = Literal["calls", "compiles", "jobs", "shards"]
Targets = list[dict[str, str]]


class Task(NamedTuple):
    """`function(context, *arguments)`, in a space. `artifacts` are those that were built for it, by key."""

    request_id: str | None
    space: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    artifacts: dict[str, bytes]


@dataclass(frozen=True)
class Started:
    targets: Targets


@dataclass(frozen=True)
class Loading:
    """Brackets the time in which a worker loads a pipeline that is new to it."""

    is_under_way: bool


@dataclass(frozen=True)
class Unbuilt:
    """The outcome of a task that needs code which nobody has compiled. Only a worker may unpickle the `order`."""

    key: str
    order: bytes


@dataclass(frozen=True)
class Wish:
    """For code that would suit a task's sizes better than what it goes on with. It is delivered through the cache."""

    key: str
    order: bytes


@dataclass(frozen=True)
class Progress:
    report: Any


@dataclass(frozen=True)
class TimeLimit:
    seconds: float


@dataclass(frozen=True)
class Finished:
    """`spent` says that the worker holds so much, or is so likely broken, that it should be replaced."""

    outcome: Any | Error | Unbuilt
    spent: bool


class Channel:
    """Carries any picklable object. Its large buffers, such as arrays, arrive as read-only shared memory.

    What goes through the socket itself is always one short write, so neither side waits in mid-message,
    and an event loop can use a channel directly.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * INLINE_BYTES)
        self._socket = connection

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: object) -> None:
        segments: list[Segment] = []

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if len(view) <= INLINE_BYTES or len(segments) == MAX_SEGMENTS:
                return True
            segments.append(view.obj if isinstance(view.obj, Segment) else _share(view))
            return False

        pickled = pickle.dumps(message, protocol=5, buffer_callback=stays_in_band)
        if len(pickled) > INLINE_BYTES:
            segments.append(_share(pickled))
            pickled = b""
        frame = LENGTH.pack(len(pickled)) + pickled
        if segments:
            frame = frame[socket.send_fds(self._socket, [frame], [each.descriptor for each in segments]) :]
        if frame:
            self._socket.sendall(frame)

    def receive(self) -> Any:
        """The next message. Raises EOFError when the other process has gone."""
        header, descriptors, _, _ = socket.recv_fds(self._socket, LENGTH.size, MAX_SEGMENTS + 1)
        segments = [Segment(descriptor) for descriptor in descriptors]
        if len(header) < LENGTH.size:
            raise EOFError
        (length,) = LENGTH.unpack(header)
        pickled = self._socket.recv(length, socket.MSG_WAITALL) if length else segments.pop()
        if len(pickled) < length:
            raise EOFError
        return pickle.loads(pickled, buffers=segments)


def _share(data: bytes | memoryview) -> Segment:
    segment = join([data])
    assert isinstance(segment, Segment)
    return segment
