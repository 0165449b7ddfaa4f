"""Whose turn it is for a worker."""

import asyncio
from collections import Counter, deque

from gradpipe.errors import Error
from gradpipe_service.settings import Settings


class Line:
    """Each space has a queue of its own, and a free place goes to the space that holds the fewest.

    A running call can't be put aside. So beyond `size` there may be a spare place, only for a space that holds none.
    """

    def __init__(self, settings: Settings, size: int, has_spare: bool) -> None:
        self.places = size + has_spare
        self.taken = 0
        self._settings = settings
        self._size = size
        self._held = Counter[str]()
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    async def enter(self, space: str) -> None:
        if self._has_room_for(space):
            self._take(space)
            return
        if len(self._queues.get(space, ())) >= self._settings.max_queued_runs:
            limit = self._settings.cite("max_queued_runs")
            raise Error("overloaded", f"Every worker is busy and the queue is full ({limit}). Try again soon.")
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue = self._queues.setdefault(space, deque())
        queue.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(space)
            elif turn in queue:
                queue.remove(turn)
            raise

    def leave(self, space: str) -> None:
        self._held[space] -= 1
        self.taken -= 1
        while ready := [each for each, queue in self._queues.items() if queue and self._has_room_for(each)]:
            space = min(ready, key=self._held.__getitem__)
            queue = self._queues[space] = self._queues.pop(space)  # Among equals, it goes last next time.
            if not (turn := queue.popleft()).cancelled():
                self._take(space)
                turn.set_result(None)

    def _has_room_for(self, space: str) -> bool:
        return self.taken < (self._size if self._held[space] else self.places)

    def _take(self, space: str) -> None:
        self._held[space] += 1
        self.taken += 1
