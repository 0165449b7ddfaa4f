"""What a run needs of a GPU, or of the simulator."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import NDArray

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.kernels import Kernel

Launcher = Callable[[int, Sequence[int]], None]  # takes the number of blocks, and the arguments


class UnavailableError(Exception):
    """Says why no device can be used."""


class Device(Protocol):
    """Launches and copies take effect in the order of the calls, whichever threads make them.

    `identity` holds all that compiled code depends on, and `blocks` is how many the device runs at once.
    """

    name: str
    identity: str
    geometry: Geometry
    blocks: int
    memory_bytes: int

    def compile(self, kernel: Kernel) -> bytes: ...

    def current(self) -> AbstractContextManager[Any]:
        """The methods below are called inside this."""

    def load(self, kernel: Kernel, code: bytes) -> Launcher: ...

    def allocate(self, size: int) -> int:
        """An address. Raises `MemoryError`."""

    def free(self, address: int) -> None: ...

    def upload(self, address: int, array: NDArray[Any]) -> None: ...

    def download(self, array: NDArray[Any], address: int) -> None:
        """Waits for all that is queued."""

    def admit(self, address: int, size: int, stream: int | None) -> bool:
        """Whether kernels can read another library's memory. It waits for the stream that writes it."""
