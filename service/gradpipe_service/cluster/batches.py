"""Deciding whether a batch is worth cutting into shards, and where."""

import json
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gradpipe.errors import Error, pointer_to
from gradpipe.results import Result
from gradpipe_service.cluster.joining import Joiner
from gradpipe_service.cluster.shards import Shard, run_shard
from gradpipe_service.store.arrays import Source, StoredArray
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.workers.context import Context

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline
    from gradpipe_service.cluster.dispatch import Cluster

SAMPLE_SHARE, MOST_SAMPLED = 64, 1024
SHARDS_PER_WORKER = 2  # One runs while the other's result travels, and a slow worker has one to give away.
NO_CLUSTER = "No Dask worker could be reached (GRADPIPE_DASK_SCHEDULER), so the batch ran on one machine."


class ShardedPipeline:
    """A compiled pipeline whose batched calls take stored arrays, of which only a shard is in memory at a time.

    It serves one run or, with `for_a_fit`, the many equal calls of one fit. Then the first call's plan is kept,
    rows stay where they were read, and the outputs are only the summed loss.
    """

    def __init__(self, context: Context, compiled: "CompiledPipeline", for_a_fit: bool = False) -> None:
        self._context = context
        self._compiled = compiled
        self._for_a_fit = for_a_fit
        document = {"pipeline": compiled.pipeline.document(), "target": compiled.target}
        self._stored = StoredPipeline(compiled.id, json.dumps(document).encode())
        self._joiner: Joiner | None = None
        self._is_large = False
        self._most_workers = 0
        self._homes: dict[int, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def bind(self, inputs: Mapping[str, Any], batch: Iterable[str] = ()) -> dict[str, Any]:
        """Stored arrays stay as they are; empty ones stand in for them while names and ranks are checked."""
        stored = {name: each for name, each in inputs.items() if isinstance(each, StoredArray)}
        stand_ins = {name: np.zeros((0,) * len(each.shape), each.dtype) for name, each in stored.items()}
        return self._compiled.bind({**inputs, **stand_ins}, batch) | stored

    def forward(self, inputs: Mapping[str, Source], batch: list[str]) -> Result:
        runner = ShardedPipeline(self._context, self._compiled) if self._for_a_fit else self  # its plan is a gradient's
        return runner._run(Shard(self._stored, "forward", batch, inputs))

    def hvp(self, *_: Any, **options: Any) -> Result:
        """A fit then takes differences of gradients."""
        raise Error("invalid_request", "A batch in shards has no Hessian products.")

    def gradient(
        self,
        inputs: Mapping[str, Source],
        batch: list[str],
        cotangents: Mapping[str, Source] | None = None,
        **options: Any,
    ) -> Result:
        return self._run(Shard(self._stored, "gradient", batch, inputs, cotangents or {}, options, self._for_a_fit))

    def _run(self, call: Shard) -> Result:
        started = time.perf_counter()
        if (items := _count_items(call)) < 2:
            return self._run_here(call)
        self._joiner = self._joiner or self._sample(call, items)
        if not self._is_large:
            return self._run_here(call)

        settings, cluster = self._context.settings, _cluster_of(self._context)
        workers = cluster.workers() if cluster else []
        self._most_workers = max(self._most_workers, len(workers))
        cuts = self._cuts(call, items)
        shards = [call[cut] for cut in cuts]
        if cluster and workers:
            limit = "max_job_seconds" if self._for_a_fit else "max_run_seconds"
            results = cluster.run(shards, workers, self._homes, limit)
        else:
            results = (self._run_here(shard) for shard in shards)
        with closing(results):
            result = self._joiner.join(cuts, results)
        result.warnings += [NO_CLUSTER] * bool(settings.dask_scheduler and not workers)
        result.seconds = time.perf_counter() - started
        return result

    def _run_here(self, shard: Shard) -> Result:
        return run_shard(self._context, shard, keep=self._for_a_fit)

    def _sample(self, call: Shard, items: int) -> Joiner:
        """Runs the first few items. Sizes can't tell the work: an item may be one product, or a long simulation."""
        settings = self._context.settings
        stored_bytes = sum(each.nbytes for each in call.batched.values() if isinstance(each, StoredArray))
        count = max(1, min(items // SAMPLE_SHARE, MOST_SAMPLED, items * self._shard_bytes // max(stored_bytes, 1)))
        sample = run_shard(self._context, call[:count], keep=False)
        is_slow = bool(settings.dask_scheduler) and sample.seconds * items / count >= settings.dask_min_seconds
        self._is_large = is_slow or stored_bytes > self._shard_bytes
        joiner = Joiner(call, items, sample, [spec.name for spec in self._compiled.outputs])
        joiner.require_memory(settings)
        return joiner

    def _cuts(self, call: Shard, items: int) -> list[slice]:
        """They depend on no timing, so a cluster of one size always gives the same sums."""
        count = math.ceil(sum(each.nbytes for each in call.batched.values()) / self._shard_bytes)
        if workers := self._most_workers:
            count = workers * max(SHARDS_PER_WORKER, math.ceil(count / workers))
        count = max(1, min(count, items))
        return [slice(*ends) for ends in pairwise(items * shard // count for shard in range(count + 1))]

    @property
    def _shard_bytes(self) -> int:
        settings = self._context.settings
        return max(1, min(settings.shard_bytes, settings.max_memory_bytes // 4))


@cache
def _cluster_of(context: Context) -> "Cluster | None":
    """A connection to Dask, which is an extra and so imported only when it is set up."""
    if not context.settings.dask_scheduler:
        return None
    from gradpipe_service.cluster.dispatch import Cluster

    return Cluster(context.settings, context.space.name)


def _count_items(call: Shard) -> int:
    """0 if a batched tensor is missing or has no axis: then the pipeline itself says what is wrong."""
    if not set(call.batch) <= set(call.inputs) or not all(each.shape for each in call.batched.values()):
        return 0
    (items, _), *others = ((each.shape[0], place) for place, each in call.batched.items())
    for length, (field, name) in others:
        if length != items:
            detail = f"The batch axis of {name:.80} has length {length}, but the first batched input's has {items}."
            raise Error("shape_mismatch", detail, pointer_to(field, name))
    return int(items)
