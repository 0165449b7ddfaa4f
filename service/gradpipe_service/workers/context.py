"""What a task finds in its worker."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import gradpipe
from gradpipe_service.keys import DEFAULT_SPACE
from gradpipe_service.settings import Settings
from gradpipe_service.store.code import SharedCode
from gradpipe_service.store.loader import Kept, Loader
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.store.space import Space
from gradpipe_service.store.versions import Version
from gradpipe_service.workers.channel import Channel, Loading, Progress, TimeLimit

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

T = TypeVar("T")


class Context:
    """A task's first argument. Each space has its own, with its own compiled code, so that none can sense another's.

    Workers store nothing but holds and shared code. A task returns what it wants saved, so that no write is ever killed
    halfway and one process keeps the quota.
    """

    def __init__(self, settings: Settings, space: Space, kept: Kept, channel: Channel) -> None:
        if space.name != DEFAULT_SPACE:
            settings = settings.model_copy(update={"cache_dir": settings.cache_dir / "spaces" / space.name})
        self.settings = settings
        self.space = space
        self.loader = Loader(space, kept, settings)
        self.shared_code = SharedCode(space.blobs, settings.shared_code_secret) if settings.shared_code_secret else None
        self.loaded: dict[str, CompiledPipeline] = {}
        self.model: Version | None = None
        """What the running task was called as, if not by a pipeline's id."""
        self._channel = channel

    def load(self, stored: StoredPipeline) -> "CompiledPipeline":
        if stored.id not in self.loaded:
            self._channel.send(Loading(True))
            try:
                record = json.loads(stored.record)
                self.loaded[stored.id] = gradpipe.compile(record["pipeline"], record["target"], settings=self.settings)
            finally:
                self._channel.send(Loading(False))
        return self.loaded[stored.id]

    def report(self, progress: object) -> None:
        """Passes `progress` to the `on_progress` of whoever started the task."""
        self._channel.send(Progress(progress))

    def limit_time(self, seconds: float) -> None:
        """Shortens the task's time, which counts from when it was submitted."""
        self._channel.send(TimeLimit(seconds))


def with_pipeline(context: Context, stored: StoredPipeline, task: Callable[..., T], *arguments: Any) -> T:
    context.model = stored.model
    try:
        return task(context, context.load(stored), *arguments)
    finally:
        context.model = None
