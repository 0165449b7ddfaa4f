"""The way from a pipeline to a runner for each variant, through the cache."""

import gc
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from gradpipe.errors import Error
from gradpipe.ir.model import Model
from gradpipe.ir.statements import Program, reads
from gradpipe.language.identity import pipeline_id
from gradpipe.language.lower import lower
from gradpipe.language.models import Pipeline
from gradpipe.passes.order import plain
from gradpipe.passes.setting import Setting
from gradpipe.runtime import nonfinite
from gradpipe.runtime.cache import ArtifactCache, artifact_key
from gradpipe.runtime.dispatch import Dispatcher
from gradpipe.runtime.targets import Runner, Target, TargetName, cpu, target_named
from gradpipe.runtime.variants import Variant, derive, forward_program
from gradpipe.settings import EngineSettings

STACK_BYTES = (255 if sys.platform == "win32" else 512) * 2**20  # Python on Windows refuses 256 MiB
STACK_FRAMES = 500_000
T = TypeVar("T")

_compiling = threading.Lock()


def with_deep_stack(work: Callable[[], T]) -> T:
    """Passes recurse over expressions, which inlined functions can make as deep as the limit on nodes."""
    with _compiling, ThreadPoolExecutor(1) as executor:
        frames, stack = sys.getrecursionlimit(), threading.stack_size(STACK_BYTES)
        sys.setrecursionlimit(max(frames, STACK_FRAMES))
        collects = gc.isenabled()
        gc.disable()  # a compile makes many objects and few cycles; collecting meanwhile adds a fifth to its time
        try:
            result = executor.submit(work)
            threading.stack_size(stack)
            result.exception()
        finally:
            sys.setrecursionlimit(frames)
            if collects:
                gc.enable()
    try:
        return result.result()
    except (Error, MemoryError):
        raise
    except Exception as error:
        where = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        detail = f"The compiler failed{where} ({cause}). That is a bug in gradpipe: please report it with the pipeline."
        raise Error("internal", detail) from error


class Compiler:
    """`without` names scheduler passes to leave out, for tests."""

    # A service's worker may have others build what the cache lacks. They get only the pipeline, target and variant.
    builder: ClassVar[Callable[[Pipeline, TargetName, Variant, str], bytes] | None] = None
    orderer: ClassVar[Callable[[Pipeline, TargetName, Variant, str], None] | None] = None  # likewise, without waiting

    def __init__(
        self, pipeline: Pipeline, target: TargetName, settings: EngineSettings, without: frozenset[str] = frozenset()
    ) -> None:
        self.id = pipeline_id(pipeline, target)
        self._source = pipeline, target
        self.model: Model = with_deep_stack(lambda: lower(pipeline, settings))
        self.target = target_named(target)
        self.settings = settings
        estimates = {
            size: given for size, name in self.model.sizes.items() if (given := self.model.estimates.get(name))
        }
        self.setting = Setting(self.target.machine, estimates, without)
        self.cache = ArtifactCache(settings.cache_dir, settings.max_cache_bytes)
        self.runners: dict[Variant, Runner] = {}
        self.dispatchers: dict[Variant, Dispatcher] = {}
        self.built = 0
        self._inputs_read: dict[Variant, list[str]] = {}

    def derived(self, variant: Variant, setting: Setting | None = None) -> tuple[Program, Setting]:
        return derive(self.model, variant, setting or self.setting, self.settings.tape_bytes)

    def scheduled(self, variant: Variant) -> Program:
        program, setting = self.derived(variant)
        if variant.is_plain:
            program = plain(program, setting)
            return nonfinite.watched(program, variant.watch) if variant.watch else program
        return self.target.schedule(nonfinite.flagged(program), setting)

    def inputs_read(self, variant: Variant) -> list[str]:
        """Those whose elements can change its results."""
        if variant not in self._inputs_read:
            program, _ = with_deep_stack(lambda: self.derived(variant))
            used, pairs = reads(program.body), zip(self.model.inputs, program.parameters, strict=False)
            self._inputs_read[variant] = [entry.spec.name for entry, parameter in pairs if parameter.tensor in used]
        return self._inputs_read[variant]

    def runner(self, variant: Variant, arguments: Sequence[Any]) -> Runner:
        """The code for arguments of these sizes."""
        if variant.is_plain or not self.settings.specialise:
            return self.load(variant)
        if (dispatcher := self.dispatchers.get(variant)) is None:
            dispatcher = self.dispatchers[variant] = with_deep_stack(lambda: self._dispatcher(variant))
        return dispatcher.runner(arguments)

    def _dispatcher(self, variant: Variant) -> Dispatcher:
        return Dispatcher(variant, forward_program(self.model, variant.batch), self.setting, self)

    def has(self, variant: Variant) -> bool:
        return variant in self.runners or self.cache.get(self._key(variant)) is not None

    def order(self, variant: Variant) -> None:
        def build() -> None:
            with suppress(Error, RuntimeError):  # other code serves meanwhile; the latter is raised as Python exits
                self.load(variant)

        if Compiler.orderer:
            Compiler.orderer(*self._source, variant, self._key(variant))
        elif not Compiler.builder:
            threading.Thread(target=build, name="gradpipe-compile").start()

    def load(self, variant: Variant) -> Runner:
        if variant not in self.runners:
            artifact = self.artifact(variant)
            self.runners.setdefault(variant, self._target_of(variant).load(artifact, self.settings))
        return self.runners[variant]

    def artifact(self, variant: Variant) -> bytes:
        def build() -> bytes:
            if (artifact := self.cache.get(key)) is None:  # unless another thread built it meanwhile
                artifact = self._target_of(variant).build(self.scheduled(variant), variant.careful)
                self.cache.put(key, artifact)
                self.built += 1
            return artifact

        if (artifact := self.cache.get(key := self._key(variant))) is not None:
            return artifact
        return Compiler.builder(*self._source, variant, key) if Compiler.builder else with_deep_stack(build)

    def was_seen(self) -> bool:
        """Whether this pipeline has been compiled here before. The cache holds an empty entry for each that has."""
        if not (is_known := self.cache.get(key := self._key(None)) is not None):
            self.cache.put(key, b"")
        return is_known

    def _key(self, variant: Variant | None) -> str:
        shaping = self.settings.tape_bytes, self.settings.max_extent, sorted(self.setting.without)
        return artifact_key(self.id, variant, self._target_of(variant or Variant()).identity, shaping)

    def _target_of(self, variant: Variant) -> Target:
        return cpu() if variant.is_plain else self.target
