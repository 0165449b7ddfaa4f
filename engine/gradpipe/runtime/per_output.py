"""The `per_output` layout of gradients, which is that of Halide's gradient generators."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gradpipe.dtypes import INEXACT
from gradpipe.errors import Error, pointer_to
from gradpipe.ir.dtypes import FLOAT32
from gradpipe.ir.model import Model
from gradpipe.results import Signature, TensorSpec

COTANGENT_PREFIX = "_grad_loss_for_"


@dataclass(frozen=True)
class Entry:
    """The gradient of one output for one input. Unless it `is_computed`, it is zeros."""

    spec: TensorSpec
    output: str
    input: str
    is_computed: bool


def cotangent_dtype(output: TensorSpec) -> str:
    return output.dtype if output.dtype in INEXACT else FLOAT32


def entries(model: Model, wrt: Iterable[str] | None = None) -> Iterator[Entry]:
    inputs = [entry.spec for entry in model.inputs]
    inputs = [spec for spec in inputs if (spec.shape if wrt is None else spec.name in wrt)]
    seen = set()
    for position, output in enumerate(model.outputs):
        for source in inputs:
            is_read = source.name in output.sources
            name = f"{'' if is_read else '_dummy'}_grad_loss_{output.spec.name}_wrt_{source.name}"
            if name in seen:
                detail = f"Two gradients would both be named {name}. Rename {output.spec.name} or {source.name}."
                raise Error("invalid_pipeline", detail, pointer_to("outputs", position))
            seen.add(name)
            spec = TensorSpec(name, source.dtype if is_read else cotangent_dtype(output.spec), source.shape)
            is_computed = is_read and source.dtype in INEXACT and output.spec.dtype in INEXACT
            yield Entry(spec, output.spec.name, source.name, is_computed)


def signature(model: Model) -> Signature:
    outputs = [entry.spec for entry in model.outputs]
    cotangents = [TensorSpec(COTANGENT_PREFIX + spec.name, cotangent_dtype(spec), spec.shape) for spec in outputs]
    gradients = [entry.spec for entry in entries(model)]
    names = {spec.name for spec in gradients}
    for position, spec in enumerate(cotangents):
        if spec.name in names:
            detail = f"A cotangent and a gradient would both be named {spec.name}. Rename the output."
            raise Error("invalid_pipeline", detail, pointer_to("outputs", position))
    return Signature([*(entry.spec for entry in model.inputs), *cotangents], gradients)
