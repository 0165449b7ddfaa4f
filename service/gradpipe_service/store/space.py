"""One team's part of the store. The default space has the store's root, and any other `spaces/NAME`."""

from gradpipe_service.keys import DEFAULT_SPACE
from gradpipe_service.store.blobs import Blobs, Subfolder
from gradpipe_service.store.holds import Holds
from gradpipe_service.store.jobs import JobStore
from gradpipe_service.store.models import ModelStore
from gradpipe_service.store.pins import Pins
from gradpipe_service.store.pipelines import PipelineStore
from gradpipe_service.store.quota import SPACES
from gradpipe_service.store.tensors import TensorStore


class Space:
    """Every method of its parts blocks, so the event loop calls them with `asyncio.to_thread`."""

    def __init__(self, name: str, blobs: Blobs) -> None:
        self.name = name
        self.blobs = blobs
        self.holds = Holds(blobs)
        pins = Pins(blobs, self.holds)
        self.pipelines = PipelineStore(blobs, self.holds, pins)
        self.tensors = TensorStore(blobs, self.holds, pins)
        self.jobs = JobStore(blobs, self.holds, self.tensors)
        self.models = ModelStore(blobs, pins, self.pipelines, self.tensors)


def part_of(volume: Blobs, space: str) -> Blobs:
    return volume if space == DEFAULT_SPACE else Subfolder(volume, f"{SPACES}/{space}")
