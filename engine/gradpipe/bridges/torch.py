"""A pipeline as a `torch.autograd.Function`, with forward mode and second derivatives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gradpipe.bridges.calls import AnyPipeline, float_names, name_arguments, one_or_all
from gradpipe.results import Arrays

__all__ = ["to_torch"]


def to_torch(pipeline: AnyPipeline) -> Callable[..., Any]:
    """A function of the pipeline's inputs, by position or name, that returns its output or a tuple of them."""

    def function(*positional: Any, **named: Any) -> Any:
        inputs = name_arguments(pipeline, positional, named)
        tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor)}
        constants = {name: value for name, value in inputs.items() if name not in tensors}
        device = next((tensor.device for tensor in tensors.values() if not tensor.is_cpu), torch.device("cpu"))
        call = Call(pipeline, list(tensors), constants, device)
        return one_or_all(Forward.apply(call, *tensors.values()))  # type: ignore[no-untyped-call]

    return function


@dataclass(frozen=True)
class Call:
    """One call, less the tensors that autograd tracks: those are passed beside it, in the order of `names`."""

    pipeline: AnyPipeline
    names: list[str]
    constants: dict[str, Any]
    device: torch.device
    wrt: Sequence[str] = ()

    @property
    def outputs(self) -> list[str]:
        return [spec.name for spec in self.pipeline.outputs]

    def inputs(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        return self.constants | _arrays(self.names, tensors[: len(self.names)])

    def cotangents(self, tensors: Sequence[Tensor]) -> Arrays:
        """They follow the inputs."""
        return _arrays(float_names(self.pipeline.outputs), tensors[len(self.names) :])

    def needed(self, flags: Sequence[bool]) -> list[str]:
        return [name for name, flag in zip(self.names, flags, strict=False) if flag]

    def tensors(self, arrays: Mapping[str, Any], names: Sequence[str]) -> tuple[Any, ...]:
        return tuple(torch.from_numpy(arrays[name]).to(self.device) if name in arrays else None for name in names)


class Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)
        return call.tensors(call.pipeline.forward(call.inputs(inputs)).outputs, call.outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        call = replace(ctx.call, wrt=ctx.call.needed(ctx.needs_input_grad[1:]))
        floats = [cotangent for cotangent in cotangents if cotangent.is_floating_point() or cotangent.is_complex()]
        gradients = Backward.apply(call, *ctx.saved_tensors, *floats)  # type: ignore[no-untyped-call]
        return None, *map(dict(zip(call.wrt, gradients, strict=True)).get, call.names)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, floats = ctx.call, float_names(ctx.call.pipeline.inputs)
        given = {name: tangent for name, tangent in _arrays(call.names, tangents).items() if name in floats}
        return tuple(call.tensors(call.pipeline.jvp(call.inputs(ctx.saved_tensors), given).tangents, call.outputs))


class Backward(torch.autograd.Function):
    """(x, v) -> Jᵀv. Its own pullback of u is the Hessian-vector product for x, and Ju for v."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        result = call.pipeline.gradient(call.inputs(tensors), call.cotangents(tensors), call.wrt)
        return call.tensors(result.gradients, call.wrt)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *directions: Tensor) -> tuple[Tensor | None, ...]:
        call, tensors = ctx.call, ctx.saved_tensors
        inputs, tangents = call.inputs(tensors), _arrays(call.wrt, directions)
        products = call.pipeline.hvp(inputs, tangents, call.cotangents(tensors), call.wrt).products
        needs_cotangents = any(ctx.needs_input_grad[1 + len(call.names) :])
        pushed = call.pipeline.jvp(inputs, tangents).tangents if needs_cotangents else {}
        return None, *call.tensors(products, call.names), *call.tensors(pushed, float_names(call.pipeline.outputs))


def _arrays(names: Sequence[str], tensors: Sequence[Tensor | None]) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in zip(names, tensors, strict=True) if tensor is not None}
