"""How long to wait for a client."""

import asyncio


class Patience:
    """It lasts `seconds`, and each byte restores a little. So a pause exhausts it, and so does a drip."""

    def __init__(self, seconds: float, bytes_per_second: float) -> None:
        self._clock = asyncio.get_running_loop().time
        self._seconds = seconds
        self._bytes_per_second = bytes_per_second
        self.deadline = self._clock() + seconds

    def credit(self, size: int) -> None:
        self.deadline = min(self.deadline + size / self._bytes_per_second, self._clock() + self._seconds)
