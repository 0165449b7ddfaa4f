"""A pipeline as a JAX function, for `jit`, `grad`, `vmap` and `hessian`.

Each of the pipeline's methods is a host callback. Reverse mode is a `custom_vjp`, whose two halves have a `custom_jvp`
each, so forward mode over reverse mode works too.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from gradpipe.bridges.calls import AnyPipeline, float_names, name_arguments, one_or_all
from gradpipe.errors import Error
from gradpipe.results import Arrays
from gradpipe.shapes import Sizes, UnknownSizeError

__all__ = ["to_jax"]

Values = dict[str, Any]
Types = dict[str, jax.ShapeDtypeStruct]


def to_jax(pipeline: AnyPipeline) -> Callable[..., Any]:
    """A function of the pipeline's inputs, by position or name, that returns its output or a tuple of them."""

    def function(*positional: Any, **named: Any) -> Any:
        inputs = name_arguments(pipeline, positional, named)
        arrays = {name: value for name, value in inputs.items() if isinstance(value, jax.Array)}
        constants = {name: value for name, value in inputs.items() if name not in arrays}
        call = Call(pipeline, constants, _types(arrays), _output_types(pipeline, inputs))
        outputs = _differentiable(call)(arrays)
        return one_or_all([outputs[spec.name] for spec in pipeline.outputs])

    return function


@dataclass(frozen=True)
class Call:
    """One call, less the arrays that JAX tracks. Its methods are the callbacks."""

    pipeline: AnyPipeline
    constants: Values
    inputs: Types
    outputs: Types

    def forward(self, inputs: Values) -> Values:
        def run(inputs: Arrays) -> Arrays:
            batch, items = _as_batch(inputs, self.inputs)
            return self.pipeline.forward(self.constants | items, batch).outputs

        return _callback(run, self.outputs, inputs)

    def gradient(self, wrt: list[str], inputs: Values, cotangents: Values) -> Values:
        def run(inputs: Arrays, cotangents: Arrays) -> Arrays:
            mapped = _mapped_shape((inputs, self.inputs), (cotangents, self.outputs))
            # Each item needs a gradient of its own, even for an input that all share.
            batch, items = _as_batch(inputs, self.inputs, mapped, wrt)
            _, cotangents = _as_batch(cotangents, self.outputs, mapped, cotangents)
            result = self.pipeline.gradient(self.constants | items, _conjugates(cotangents), wrt, batch=batch)
            return _conjugates(result.gradients)

        return _callback(run, {name: self.inputs[name] for name in wrt}, inputs, cotangents)

    def jvp(self, inputs: Values, tangents: Values) -> Values:
        def run(inputs: Arrays, tangents: Arrays) -> Arrays:
            return self.pipeline.jvp(self.constants | inputs, tangents).tangents

        types = {name: self.outputs[name] for name in float_names(self.pipeline.outputs)}
        return _callback(run, types, inputs, tangents, batched=False)

    def hvp(self, wrt: list[str], inputs: Values, tangents: Values, cotangents: Values) -> Values:
        def run(inputs: Arrays, tangents: Arrays, cotangents: Arrays) -> Arrays:
            result = self.pipeline.hvp(self.constants | inputs, tangents, _conjugates(cotangents), wrt)
            return _conjugates(result.products)

        types = {name: self.inputs[name] for name in wrt}
        return _callback(run, types, inputs, tangents, cotangents, batched=False)


def _differentiable(call: Call) -> Callable[[Values], Values]:
    def forward_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Values, Values]:
        pushed = call.jvp(primals[0], _nonzero(tangents[0]))
        zeros = {name: np.zeros(kind.shape, jax.dtypes.float0) for name, kind in call.outputs.items()}
        return call.forward(*primals), zeros | pushed

    def gradient_jvp(wrt: list[str], primals: tuple[Values, ...], tangents: tuple[Values, ...]) -> tuple[Any, Any]:
        inputs, cotangents = primals
        along_inputs, along_cotangents = map(_nonzero, tangents)
        terms = [call.hvp(wrt, inputs, along_inputs, cotangents)] if along_inputs else []
        terms += [call.gradient(wrt, inputs, along_cotangents)] if along_cotangents else []
        return call.gradient(wrt, *primals), {name: sum(term[name] for term in terms) for name in wrt}

    def record(inputs: Values) -> tuple[Values, tuple[Values, dict[str, None]]]:
        values = {name: primal.value for name, primal in inputs.items()}
        floats = [name for name in float_names(call.pipeline.inputs) if name in inputs]
        wrt = dict.fromkeys(name for name in floats if inputs[name].perturbed)  # Keys stay static in a residual.
        return _with_jvp(call.forward, forward_jvp)(values), (values, wrt)

    def pull_back(recorded: tuple[Values, dict[str, None]], cotangents: Values) -> tuple[Values]:
        inputs, wrt, cotangents = recorded[0], list(recorded[1]), _nonzero(cotangents)
        gradient = _with_jvp(partial(call.gradient, wrt), partial(gradient_jvp, wrt))
        return (dict.fromkeys(inputs) | (gradient(inputs, cotangents) if wrt and cotangents else {}),)

    function = jax.custom_vjp(call.forward)
    function.defvjp(record, pull_back, symbolic_zeros=True)
    return function


def _conjugates(arrays: Arrays) -> Arrays:
    """JAX's complex cotangents are the conjugates of ours."""
    return {name: np.asarray(np.conj(array)) if array.dtype.kind == "c" else array for name, array in arrays.items()}


def _with_jvp(function: Callable[..., Values], rule: Callable[..., Any]) -> Callable[..., Values]:
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _nonzero(tangents: Values) -> Values:
    return {
        name: tangent
        for name, tangent in tangents.items()
        if not isinstance(tangent, SymbolicZero) and jax.typeof(tangent).dtype != jax.dtypes.float0
    }


def _callback(run: Callable[..., Arrays], types: Types, *arguments: Values, batched: bool = True) -> Values:
    """Under `vmap`, a `batched` callback gets a leading axis for each level, of length 1 where nothing is mapped."""

    def on_host(*arguments: Values) -> Arrays:
        arrays = jax.tree.map(np.asarray, arguments)
        mapped = _mapped_shape(*zip(arrays, unmapped, strict=True))
        results = run(*arrays)
        return {
            name: results[name].astype(kind.dtype, copy=False).reshape(mapped + kind.shape)
            for name, kind in types.items()
        }

    unmapped = [_types(values) for values in arguments]
    method = "expand_dims" if batched else "sequential"
    return dict(jax.pure_callback(on_host, types, *arguments, vmap_method=method))


def _mapped_shape(*groups: tuple[Arrays, Types]) -> tuple[int, ...]:
    """The leading axes that `vmap` has added."""
    return np.broadcast_shapes(
        *(array.shape[: array.ndim - types[name].ndim] for arrays, types in groups for name, array in arrays.items())
    )


def _as_batch(
    arrays: Arrays, types: Types, mapped: tuple[int, ...] | None = None, always: Collection[str] = ()
) -> tuple[list[str], Arrays]:
    """Folds `vmap`'s axes into the one of a batch, or drops them from an array that all items share."""
    mapped = _mapped_shape((arrays, types)) if mapped is None else mapped
    count, batch, items = math.prod(mapped), [], {}
    for name, array in arrays.items():
        shape = types[name].shape
        if count != 1 and (name in always or any(extent != 1 for extent in array.shape[: len(mapped)])):
            batch.append(name)
            items[name] = np.broadcast_to(array, mapped + shape).reshape(count, *shape)
        else:
            items[name] = array.reshape(shape)
    return batch, items


def _types(values: Mapping[str, Any]) -> Types:
    return {name: _type(np.shape(value), jax.numpy.result_type(value)) for name, value in values.items()}


def _type(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))  # type: ignore[no-untyped-call]


def _output_types(pipeline: AnyPipeline, inputs: Values) -> Types:
    known = {name: value for name, value in inputs.items() if not isinstance(value, jax.core.Tracer)}
    integers = {spec.name for spec in pipeline.inputs if not spec.shape} - set(float_names(pipeline.inputs))
    sizes = Sizes(pipeline.pipeline, {name: known.get(name) for name in integers & inputs.keys()})
    for spec in pipeline.inputs:
        if spec.name in inputs:
            sizes.bind(spec, np.shape(inputs[spec.name]))
    try:
        return {spec.name: _type(sizes.shape(spec), spec.dtype) for spec in pipeline.outputs}
    except UnknownSizeError as unknown:
        try:  # Outside jit and vmap the values are at hand, and a run shows the shapes.
            arrays = {
                name: np.asarray(known[name] if name in known else jax.lax.stop_gradient(value))
                for name, value in inputs.items()
            }
        except jax.errors.TracerArrayConversionError:
            detail = f"An output's shape depends on {unknown}, which has no value under jit or vmap."
            raise Error("shape_mismatch", f"{detail} Make it static, or call the function outside them.") from None
    return _types(pipeline.forward(arrays).outputs)
