"""A PyTorch module as a pipeline, and a pipeline as a `torch.autograd.Function`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradpipe.bridges.calls import AnyPipeline, Call, Group, name_arguments, one_or_all
from gradpipe.importing.examples import NamedAxes
from gradpipe.importing.writer import Imported
from gradpipe.settings import EngineSettings

__all__ = ["from_torch", "to_torch"]


def from_torch(module: Callable[..., Any], /, *, sizes: NamedAxes | None = None, **examples: Any) -> Imported:
    """The pipeline of `module(**examples)`, and its weights. `sizes` names the axes whose length may vary."""
    from gradpipe.importing.torch import import_module  # The exporter takes seconds to load.

    return import_module(module, examples, sizes or {}, EngineSettings())


def to_torch(pipeline: AnyPipeline) -> Callable[..., Any]:
    """A function of the pipeline's inputs, by position or name, that returns its output or a tuple of them."""

    def function(*positional: Any, **named: Any) -> Any:
        inputs = name_arguments(pipeline, positional, named)
        tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor)}
        call = Call(pipeline, {name: value for name, value in inputs.items() if name not in tensors})
        return one_or_all(_apply(call, [tensors]).values())

    return function


def _apply(call: Call, groups: Sequence[Group]) -> Group:
    call, operands = call.taking(groups)
    return dict(zip(call.results, Route.apply(call, *operands), strict=True))  # type: ignore[no-untyped-call]


class Route(torch.autograd.Function):
    """Its derivatives are routes too, so PyTorch can transform them again."""

    @staticmethod
    def forward(call: Call, *operands: Tensor) -> tuple[Tensor, ...]:
        device = next((x.device for x in operands if not x.is_cpu), "cpu")
        return tuple(torch.from_numpy(y).to(device) for y in call.run([x.numpy(force=True) for x in operands]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, *operands = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        ctx.save_for_forward(*operands)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, results = ctx.call, list[Tensor | None]()
        given = {name: x for name, x in zip(call.results, cotangents, strict=True) if x is not None}
        groups, needed = (
            call.grouped(ctx.saved_tensors),
            call.grouped(flag or None for flag in ctx.needs_input_grad[1:]),
        )
        for k, (group, wanted) in enumerate(zip(groups, needed, strict=True)):
            found = call.pulled(_apply, groups, k, wanted, given)
            results += [
                found[name].sum_to_size(x.shape) if name in wanted and found else None for name, x in group.items()
            ]
        return None, *results

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call = ctx.call
        return tuple(
            map(call.pushed(_apply, call.grouped(ctx.saved_tensors), call.grouped(tangents)).get, call.results)
        )

    @staticmethod
    def vmap(_: Any, axes: Sequence[int | None], call: Call, *operands: Tensor) -> tuple[Any, Any]:
        leading = (x[None] if axis is None else x.movedim(axis, 0) for x, axis in zip(operands, axes[1:], strict=True))
        results = Route.apply(replace(call, levels=call.levels + 1), *leading)  # type: ignore[no-untyped-call]
        return results, (0,) * len(results)
