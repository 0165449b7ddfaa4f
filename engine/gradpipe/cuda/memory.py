"""Device memory, which is slow to allocate and slower to free, and so is kept from one run to the next."""

from collections import defaultdict, deque
from contextlib import suppress

from gradpipe.cuda.device import Device

STEPS = 8  # sizes between one power of two and the next
IDLE_SHARE = 4  # idle buffers are freed once they hold this fraction of the device


def rounded(size: int) -> int:
    step = max((1 << size.bit_length()) // (2 * STEPS), 8)
    return max(-(-size // step), 1) * step


class Pool:
    """A buffer may be given back while kernels that use it are queued: the next user's come after them.

    It takes no lock, since an array gives its buffer back whenever it is collected.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.idle: dict[int, deque[int]] = defaultdict(deque)

    def take(self, size: int) -> int:
        """For a `rounded` size. Raises `MemoryError`."""
        with suppress(IndexError):
            return self.idle[size].pop()
        if sum(each * len(spare) for each, spare in list(self.idle.items())) > self.device.memory_bytes // IDLE_SHARE:
            self.clear()
        try:
            return self.device.allocate(size)
        except MemoryError:
            self.clear()
            return self.device.allocate(size)

    def give_back(self, address: int, size: int) -> None:
        self.idle[size].append(address)

    def clear(self) -> None:
        with self.device.current():
            for spare in list(self.idle.values()):
                with suppress(IndexError):
                    while True:
                        self.device.free(spare.pop())
