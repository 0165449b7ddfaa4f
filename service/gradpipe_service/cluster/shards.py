"""A batched call, or the part of one that covers some of its items."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from gradpipe.results import Result
from gradpipe_service.store.arrays import Source
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.workers.context import Context


@dataclass(frozen=True)
class Shard:
    pipeline: StoredPipeline
    operation: Literal["forward", "gradient"]
    batch: list[str]
    inputs: Mapping[str, Source]
    cotangents: Mapping[str, Source] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    loss_only: bool = False
    """Of the outputs, give only the first, summed over the items."""

    @property
    def batched(self) -> dict[tuple[str, str], Source]:
        """By field and name."""
        inputs = {("inputs", name): each for name, each in self.inputs.items() if name in self.batch}
        return inputs | {("cotangents", name): each for name, each in self.cotangents.items()}

    def __getitem__(self, items: slice) -> Self:
        return replace(
            self,
            inputs={name: each[items] if name in self.batch else each for name, each in self.inputs.items()},
            cotangents={name: each[items] for name, each in self.cotangents.items()},
        )


def run_shard(context: Context, shard: Shard, keep: bool) -> Result:
    """With `keep`, the stored rows that it reads stay in this worker's memory for the next call."""
    options = dict(shard.options)
    if shard.cotangents:
        options["cotangents"] = context.loader.load(shard.cotangents, keep)
    method = getattr(context.load(shard.pipeline), shard.operation)
    result: Result = method(context.loader.load(shard.inputs, keep), batch=shard.batch, **options)
    if shard.loss_only:
        name, losses = next(iter(result.outputs.items()))
        result.outputs = {name: np.asarray(losses.sum(dtype=np.float64))}
    return result
