"""What the bridges share: a pipeline's routes as one family of calls, which holds the derivatives of its members."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gradpipe.dtypes import INEXACT
from gradpipe.errors import Error
from gradpipe.results import Arrays, Result, TensorSpec

if TYPE_CHECKING:
    from gradpipe.client import RemotePipeline
    from gradpipe.runtime.compiled import CompiledPipeline

AnyPipeline: TypeAlias = "CompiledPipeline | RemotePipeline"
Group = dict[str, Any]  # a framework's tensors, by name
Apply = Callable[["Call", Sequence[Group]], Group]  # makes a call in a way that the framework tracks


@dataclass(frozen=True)
class Call:
    """Its operands are groups: the inputs, then any tangents, and last the cotangents if it has `wrt`.

    With tangents alone it is the derivative along each in turn, and with cotangents the gradient of that. It is linear
    in every group but the first. Each `vmap` gives all operands a leading axis, of length 1 where it maps nothing.
    """

    pipeline: AnyPipeline
    constants: Mapping[str, Any]
    names: tuple[tuple[str, ...], ...] = ()  # in each group
    wrt: tuple[str, ...] = ()
    levels: int = 0  # of vmap

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    @property
    def results(self) -> Sequence[str]:
        outputs = self.pipeline.outputs
        return self.wrt or (float_names(outputs) if self.names[1:] else [spec.name for spec in outputs])

    def taking(self, groups: Sequence[Group]) -> tuple["Call", list[Any]]:
        """With the operands by position, as frameworks pass them."""
        if len(groups) > 3:
            raise Error("invalid_request", "A pipeline has first and second derivatives, but no third.")
        return replace(self, names=tuple(map(tuple, groups))), [x for group in groups for x in group.values()]

    def grouped(self, operands: Iterable[Any]) -> list[Group]:
        """Less those that are None."""
        rest = iter(operands)
        return [{name: x for name in names if (x := next(rest)) is not None} for names in self.names]

    def pushed(self, apply: Apply, groups: Sequence[Group], changes: Sequence[Group]) -> Group:
        """The tangents of its results."""
        floats = float_names(self.pipeline.inputs)
        along = {name: change for name, change in changes[0].items() if name in floats}
        terms = [[groups[0], along, *groups[1:]]] if along else []
        terms += [[*groups[:k], change, *groups[k + 1 :]] for k, change in enumerate(changes) if k and change]
        found = [apply(self, term) for term in terms]
        return reduce(lambda a, b: {name: a[name] + b[name] for name in a}, found) if found else {}

    def pulled(
        self, apply: Apply, groups: Sequence[Group], k: int, wanted: Collection[str], cotangents: Group
    ) -> Group:
        """The cotangents of some operands in group k, for each item of a `vmap`."""
        if not (wanted and cotangents):
            return {}
        others = [group for position, group in enumerate(groups) if position != k or not k]
        if self.wrt and k != len(groups) - 1:
            return apply(replace(self, wrt=tuple(wanted)), [others[0], cotangents, *others[1:]])
        return apply(replace(self, wrt=() if self.wrt else tuple(wanted)), [*others, cotangents])

    def run(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        mapped = np.broadcast_shapes(*(x.shape[: self.levels] for x in operands))
        count, groups = math.prod(mapped), self.grouped(operands)

        def folded(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x, mapped + x.shape[self.levels :]).reshape(count, *x.shape[self.levels :])

        if not self.levels:
            return [*map(self.route(groups).__getitem__, self.results)]
        if count != 1 and len(groups) == 1 + bool(self.wrt):
            # Each item needs a gradient of its own, even for an input that all share.
            batch = [
                name for name, x in groups[0].items() if name in self.wrt or math.prod(x.shape[: self.levels]) != 1
            ]
            inputs = {
                name: folded(x) if name in batch else x.reshape(x.shape[self.levels :]) for name, x in groups[0].items()
            }
            found = self.route(
                [inputs, *({name: folded(x) for name, x in group.items()} for group in groups[1:])], batch
            )
            return [found[name].reshape(mapped + found[name].shape[1:]) for name in self.results]
        items = [self.route(self.grouped(item)) for item in zip(*map(folded, operands), strict=True)]
        stacks = [np.stack([item[name] for item in items]) for name in self.results]
        return [stack.reshape(mapped + stack.shape[1:]) for stack in stacks]

    def route(self, groups: Sequence[Arrays], batch: Sequence[str] = ()) -> Arrays:
        pipeline, inputs, wrt = self.pipeline, {**self.constants, **groups[0]}, list(self.wrt)
        match groups[1:]:
            case []:
                return heeded(pipeline.forward(inputs, list(batch))).outputs
            case [cotangents] if wrt:
                return heeded(pipeline.gradient(inputs, cotangents, wrt, batch=list(batch))).gradients
            case [tangents]:
                return heeded(pipeline.jvp(inputs, tangents)).tangents
            case [tangents, cotangents] if wrt:
                return heeded(pipeline.hvp(inputs, tangents, cotangents, wrt)).products
        return self.along_both(inputs, *groups[1:])

    def along_both(self, inputs: Arrays, first: Arrays, second: Arrays) -> Arrays:
        """No route gives this, so it takes a Hessian-vector product for each element of the outputs."""
        outputs = heeded(self.pipeline.forward(inputs)).outputs
        found = {name: np.zeros_like(outputs[name]) for name in self.results}
        for name, result in found.items():
            for position in np.ndindex(result.shape):
                for unit in (1, 1j)[: 1 + np.iscomplexobj(result)]:
                    cotangent = np.zeros_like(result)
                    cotangent[position] = unit
                    products = heeded(self.pipeline.hvp(inputs, first, {name: cotangent}, list(second))).products
                    result[position] += unit * sum(np.vdot(products[key], x).real for key, x in second.items())
        return found


def heeded(result: Result) -> Result:
    for text in result.warnings:
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    return result


def name_arguments(pipeline: AnyPipeline, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    names = [spec.name for spec in pipeline.inputs]
    inputs = dict(zip(names, positional, strict=False))
    if len(positional) > len(names) or named.keys() - names[len(positional) :]:
        raise Error("invalid_request", f"The inputs are {', '.join(names)}. Give each once, by position or by name.")
    return inputs | dict(named)


def float_names(specs: Iterable[TensorSpec]) -> list[str]:
    return [spec.name for spec in specs if spec.dtype in INEXACT]


def one_or_all(outputs: Iterable[Any]) -> Any:
    first, *others = outputs
    return (first, *others) if others else first
