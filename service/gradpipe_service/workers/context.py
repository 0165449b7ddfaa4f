"""What a task finds in its worker."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import gradpipe
from gradpipe_service.settings import Settings
from gradpipe_service.store import open_blobs
from gradpipe_service.store.code import share_code
from gradpipe_service.store.loader import Loader
from gradpipe_service.store.pipelines import PipelineStore, StoredPipeline
from gradpipe_service.store.tensors import TensorStore
from gradpipe_service.workers.channel import Channel, Progress, TimeLimit

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

T = TypeVar("T")


class Context:
    """A task's first argument.

    Workers store nothing but holds and shared code. A task returns what it wants saved, so that no write is ever killed
    halfway and one process keeps the quota.
    """

    def __init__(self, settings: Settings, channel: Channel) -> None:
        self.settings = settings
        self.blobs = blobs = open_blobs(settings)
        self.loader = Loader(blobs, settings)
        self.pipelines = PipelineStore(blobs)
        self.tensors = TensorStore(blobs)
        if settings.shared_code_secret:
            share_code(blobs, settings.shared_code_secret)
        self.loaded: dict[str, CompiledPipeline] = {}
        self._channel = channel

    def load(self, stored: StoredPipeline) -> "CompiledPipeline":
        if stored.id not in self.loaded:
            record = json.loads(stored.record)
            self.loaded[stored.id] = gradpipe.compile(record["pipeline"], record["target"], settings=self.settings)
        return self.loaded[stored.id]

    def report(self, progress: object) -> None:
        """Passes `progress` to the `on_progress` of whoever started the task."""
        self._channel.send(Progress(progress))

    def limit_time(self, seconds: float) -> None:
        """Shortens the task's time, which counts from when it was submitted."""
        self._channel.send(TimeLimit(seconds))


def with_pipeline(context: Context, stored: StoredPipeline, task: Callable[..., T], *arguments: Any) -> T:
    return task(context, context.load(stored), *arguments)
