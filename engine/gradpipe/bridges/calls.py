"""What the bridges share: frameworks pass tensors by position, and a pipeline takes them by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from gradpipe.dtypes import INEXACT
from gradpipe.errors import Error
from gradpipe.results import TensorSpec

if TYPE_CHECKING:
    from gradpipe.client import RemotePipeline
    from gradpipe.runtime.compiled import CompiledPipeline

AnyPipeline: TypeAlias = "CompiledPipeline | RemotePipeline"


def name_arguments(pipeline: AnyPipeline, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    names = [spec.name for spec in pipeline.inputs]
    inputs = dict(zip(names, positional, strict=False))
    if len(positional) > len(names) or named.keys() - names[len(positional) :]:
        raise Error("invalid_request", f"The inputs are {', '.join(names)}. Give each once, by position or by name.")
    return inputs | dict(named)


def float_names(specs: Iterable[TensorSpec]) -> list[str]:
    return [spec.name for spec in specs if spec.dtype in INEXACT]


def one_or_all(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
