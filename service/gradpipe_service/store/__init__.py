"""What the service keeps: the truth, of which compiled code is only a cache."""

import json
from pathlib import Path

from gradpipe.errors import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store.blobs import Blobs
from gradpipe_service.store.folder import Folder
from gradpipe_service.store.jobs import JobStore
from gradpipe_service.store.pipelines import PipelineStore
from gradpipe_service.store.quota import Quota
from gradpipe_service.store.tensors import TensorStore

FORMAT = 1
FORMAT_KEY = "format.json"


def open_blobs(settings: Settings) -> Blobs:
    if settings.store.startswith("s3://"):
        from gradpipe_service.store.s3 import Bucket

        return Bucket(settings)
    if "://" in settings.store:
        raise Error("invalid_request", "GRADPIPE_STORE must be a folder's path, or s3://BUCKET/PREFIX.")
    folder = Folder(Path(settings.store).expanduser().absolute())
    folder.remove_abandoned_drafts()
    return folder


class Store:
    """Every method here and in its parts blocks, so the event loop calls them with `asyncio.to_thread`."""

    def __init__(self, settings: Settings) -> None:
        blobs = open_blobs(settings)
        self.blobs = Quota(blobs, settings)
        self.pipelines = PipelineStore(self.blobs)
        self.tensors = TensorStore(self.blobs)
        self.jobs = JobStore(self.blobs, self.tensors)
        blobs.put_if_absent(FORMAT_KEY, json.dumps({"format": FORMAT}).encode())
        self.check()
        if hasattr(blobs, "require_conditional_writes"):
            blobs.require_conditional_writes(FORMAT_KEY)
        self.blobs.measure()

    def check(self) -> None:
        """Raises unless the store answers, and in a format that this release knows."""
        if (marker := self.blobs.get(FORMAT_KEY)) is None:
            raise Error("overloaded", f"The store (GRADPIPE_STORE) has lost its {FORMAT_KEY}. Is it mounted?")
        if (found := json.loads(bytes(marker))["format"]) != FORMAT:
            detail = f"The store has format {found}, and this release reads format {FORMAT}. Upgrade gradpipe."
            raise Error("overloaded", detail)
