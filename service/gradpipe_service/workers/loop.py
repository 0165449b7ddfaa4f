"""A worker's life: it runs the tasks that arrive on its channel, one at a time."""

import os
import pickle
import select
import time
from typing import Any

import psutil
import structlog

from gradpipe.errors import Error
from gradpipe.language.models import Pipeline
from gradpipe.runtime.buffers import release_idle
from gradpipe.runtime.cache import ArtifactCache
from gradpipe.runtime.compiler import Compiler
from gradpipe.runtime.targets import TargetName, describe_targets
from gradpipe.runtime.variants import Variant
from gradpipe_service import logs
from gradpipe_service.settings import Settings
from gradpipe_service.store import open_volume
from gradpipe_service.store.loader import Kept
from gradpipe_service.store.space import Space, part_of
from gradpipe_service.workers.channel import Channel, Finished, Role, Started, Task, Unbuilt, Wish
from gradpipe_service.workers.context import Context

KEEP_BUFFERS_SECONDS, KEEP_TENSORS_SECONDS = 5, 600
# A quicker task can't have loaded code or filled memory, and would feel the cost of looking.
QUICK_SECONDS = 0.002

log = structlog.get_logger()


class UnbuiltError(BaseException):
    """Ends a task that would have to compile. As with a cancellation, nothing on its way may catch it."""


class TaskLoop:
    def __init__(self, channel: Channel, role: Role) -> None:
        self._channel = channel
        self._settings: Settings = channel.receive()
        logs.configure(self._settings)
        self._volume = open_volume(self._settings)
        self._kept = Kept(self._settings.max_memory_bytes // 2)
        self._contexts: dict[str, Context] = {}
        self._artifacts: dict[str, bytes] = {}
        if role == "calls":
            Compiler.builder, Compiler.orderer = self._built_elsewhere, self._wish_for
        channel.send(Started(describe_targets()))
        self._process = psutil.Process()
        self._first_memory = self._private_memory()

    def run(self) -> None:
        arrivals = select.poll()
        arrivals.register(self._channel, select.POLLIN)
        while True:
            if not arrivals.poll(1000 * KEEP_BUFFERS_SECONDS):
                release_idle()
                if not arrivals.poll(1000 * KEEP_TENSORS_SECONDS):
                    self._kept.clear()
            self._serve(self._channel.receive())

    def _serve(self, task: Task) -> None:
        started = time.monotonic()
        outcome = self._outcome(task)
        # After some faults, such as an illegal address on a GPU, every later call in the process would fail.
        may_be_broken = isinstance(outcome, Error) and outcome.code == "internal"
        is_quick = time.monotonic() - started < QUICK_SECONDS
        self._channel.send(Finished(outcome, spent=may_be_broken or (not is_quick and self._is_full())))

    def _outcome(self, task: Task) -> Any:
        context = self._context_of(task.space)
        ArtifactCache.shared, self._artifacts = context.shared_code, task.artifacts
        try:
            return task.function(context, *task.arguments)
        except UnbuiltError as error:
            return Unbuilt(*error.args)
        except Error as error:
            return error.with_traceback(None)
        except MemoryError:
            return self._settings.too_large("The machine ran out of memory", "max_memory_bytes", "Use smaller tensors.")
        except Exception:
            log.exception("task failed", request_id=task.request_id, worker=os.getpid())
            return Error("internal", logs.BUG)

    def _context_of(self, space: str) -> Context:
        if space not in self._contexts:
            own = Space(space, part_of(self._volume, space))
            self._contexts[space] = Context(self._settings, own, self._kept, self._channel)
        return self._contexts[space]

    def _built_elsewhere(self, pipeline: Pipeline, target: TargetName, variant: Variant, key: str) -> bytes:
        """An artifact comes with the task's next try, since the cache may be too small for it, or not writable."""
        if key not in self._artifacts:
            raise UnbuiltError(key, pickle.dumps((pipeline, target, variant)))
        return self._artifacts[key]

    def _wish_for(self, pipeline: Pipeline, target: TargetName, variant: Variant, key: str) -> None:
        self._channel.send(Wish(key, pickle.dumps((pipeline, target, variant))))

    def _is_full(self) -> bool:
        """Compiled code is never freed, so only a new process gets that memory back."""
        variants = sum(each.variants for context in self._contexts.values() for each in context.loaded.values())
        if variants >= self._settings.max_worker_variants:
            return True
        allowance = self._first_memory + self._settings.max_memory_bytes
        if self._private_memory() > allowance:
            release_idle()
            self._kept.clear()
            return self._private_memory() > allowance
        return False

    def _private_memory(self) -> int:
        memory = self._process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
