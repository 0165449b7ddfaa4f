"""The result of a whole batch, from those of its shards."""

from collections.abc import Iterable

import numpy as np

from gradpipe.errors import Error
from gradpipe.results import Arrays, Result
from gradpipe_service.cluster.shards import Shard
from gradpipe_service.settings import Settings

MOST_WARNINGS = 20


class Joiner:
    """`sample`, the result of a few items, tells the names, dtypes and shapes."""

    def __init__(self, call: Shard, items: int, sample: Result, output_names: Iterable[str]) -> None:
        self._items = items
        self._sample = sample
        by_output = {f"_grad_loss_{output}_wrt_{name}" for output in output_names for name in call.batch}
        stacked = by_output | {f"_dummy{name}" for name in by_output}
        self._stacked = {
            "outputs": set() if call.loss_only else set(sample.outputs),
            "gradients": stacked if call.options.get("layout") == "per_output" else set(call.batch),
        }

    def require_memory(self, settings: Settings) -> None:
        size = self._items * sum(
            array[:1].nbytes
            for field, stacked in self._stacked.items()
            for name, array in getattr(self._sample, field).items()
            if name in stacked
        )
        if size > settings.max_memory_bytes:
            remedy = "Send fewer items, or name only the shared inputs in `wrt`."
            raise settings.too_large(f"The results of all items take {size} bytes", "max_memory_bytes", remedy)

    def join(self, cuts: list[slice], results: Iterable[Result]) -> Result:
        """Sums are taken in `float64` and in the order of the items, whichever shard finished first."""
        whole = {field: self._empty(field) for field in self._stacked}
        warnings: dict[str, str] = {}
        parts = iter(results)
        for cut in cuts:
            try:
                part = next(parts)
            except Error as error:
                if error.code not in ("out_of_bounds", "arithmetic_error"):
                    raise
                raise Error(error.code, _placed(error.detail, cut), error.pointer, error.column) from None
            for field, arrays in whole.items():
                for name, array in getattr(part, field).items():
                    if name in self._stacked[field]:
                        arrays[name][cut] = array
                    else:
                        arrays[name] += array
            for warning in part.warnings:
                warnings.setdefault(warning, _placed(warning, cut))
        with np.errstate(over="ignore"):
            gradients = {
                name: array.astype(self._sample.gradients[name].dtype, copy=False)
                for name, array in whole["gradients"].items()
            }
        return Result(whole["outputs"], gradients, warnings=list(warnings.values())[:MOST_WARNINGS])

    def _empty(self, field: str) -> Arrays:
        return {
            name: np.empty((self._items, *like.shape[1:]), like.dtype)
            if name in self._stacked[field]
            else np.zeros(like.shape)
            for name, like in getattr(self._sample, field).items()
        }


def _placed(message: str, cut: slice) -> str:
    return f"{message} Items are counted from {cut.start}, where this shard starts." if cut.start else message
