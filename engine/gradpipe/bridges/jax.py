"""A JAX function as a pipeline, and a pipeline as a JAX function.

The second is one primitive, which runs as a host callback. Its parameter `call` says which route it takes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gradpipe.bridges.calls import AnyPipeline, Call, Group, float_names, name_arguments, one_or_all
from gradpipe.client import RemoteModel, StoredTensor
from gradpipe.errors import Error
from gradpipe.importing.examples import NamedAxes
from gradpipe.importing.jax import import_function
from gradpipe.importing.writer import Imported
from gradpipe.settings import EngineSettings
from gradpipe.shapes import Sizes, UnknownSizeError

__all__ = ["from_jax", "to_jax"]

Types = dict[str, jax.ShapeDtypeStruct]
Outputs = tuple[tuple[str, jax.ShapeDtypeStruct], ...]  # the pipeline's, for one item


def from_jax(function: Callable[..., Any], /, *, sizes: NamedAxes | None = None, **examples: Any) -> Imported:
    """The pipeline of `function(**examples)`, and its weights. `sizes` names the axes whose length may vary."""
    return import_function(function, examples, sizes or {}, EngineSettings())


def to_jax(pipeline: AnyPipeline) -> Callable[..., Any]:
    """A function of the pipeline's inputs, by position or name, that returns its output or a tuple of them."""

    def function(*positional: Any, **named: Any) -> Any:
        inputs = name_arguments(pipeline, positional, named)
        arrays = {name: value for name, value in inputs.items() if isinstance(value, jax.Array)}
        call = Call(pipeline, {name: value for name, value in inputs.items() if name not in arrays})
        return one_or_all(_apply(tuple(_output_types(pipeline, inputs).items()), call, [arrays]).values())

    return function


def _apply(outputs: Outputs, call: Call, groups: Sequence[Group]) -> Group:
    call, operands = call.taking(groups)
    return dict(zip(call.results, _primitive.bind(*operands, call=call, outputs=outputs), strict=True))


def _result_types(*operands: Any, call: Call, outputs: Outputs) -> list[Any]:
    mapped = np.broadcast_shapes(*(x.shape[: call.levels] for x in operands))
    inputs = {name: _type(x.shape[call.levels :], x.dtype) for name, x in call.grouped(operands)[0].items()}
    types = map((inputs if call.wrt else dict(outputs)).__getitem__, call.results)
    return [jax.core.ShapedArray(mapped + kind.shape, kind.dtype) for kind in types]


def _callback(*operands: Any, call: Call, outputs: Outputs) -> Any:
    def on_host(*operands: Any) -> list[np.ndarray]:
        results = call.run([*map(np.asarray, operands)])
        return [result.astype(kind.dtype, copy=False) for result, kind in zip(results, types, strict=True)]

    types = [
        _type(kind.shape, kind.dtype) for kind in _result_types(*map(jax.typeof, operands), call=call, outputs=outputs)
    ]
    return jax.pure_callback(on_host, types, *operands)


def _push(operands: Sequence[Any], tangents: Sequence[Any], *, call: Call, outputs: Outputs) -> tuple[Any, Any]:
    results = _primitive.bind(*operands, call=call, outputs=outputs)
    found = call.pushed(partial(_apply, outputs), call.grouped(operands), call.grouped(map(_unless_zero, tangents)))
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [*map(found.get, call.results, zeros)]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call, outputs: Outputs) -> list[Any]:
    """JAX's complex cotangents are the conjugates of ours."""
    given = {
        name: jnp.conj(x) for name, x in zip(call.results, map(_unless_zero, cotangents), strict=True) if x is not None
    }
    groups, results = call.grouped(operands), []
    for k, group in enumerate(groups):
        wanted = {name: x.aval for name, x in group.items() if ad.is_undefined_primal(x)}
        known = [{name: x for name, x in each.items() if not ad.is_undefined_primal(x)} for each in groups]
        found = call.pulled(partial(_apply, outputs), known, k, wanted, given)
        results += [
            _summed(jnp.conj(found[name]), wanted[name]) if name in wanted and found else None for name in group
        ]
    return results


def _summed(x: Any, like: Any) -> Any:
    """Over the items that share an operand."""
    return x.sum([axis for axis, extent in enumerate(like.shape) if extent == 1], keepdims=True).astype(like.dtype)


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call, outputs: Outputs) -> tuple[Any, Any]:
    leading = (
        x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(map(jnp.asarray, operands), axes, strict=True)
    )
    results = _primitive.bind(*leading, call=replace(call, levels=call.levels + 1), outputs=outputs)
    return results, [0] * len(results)


def _unless_zero(tangent: Any) -> Any:
    return None if isinstance(tangent, ad.Zero) or jax.typeof(tangent).dtype == jax.dtypes.float0 else tangent


_primitive = Primitive("gradpipe")
_primitive.multiple_results = True
_primitive.def_impl(_callback)
_primitive.def_abstract_eval(_result_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_callback), cacheable=False)
ad.primitive_jvps[_primitive] = _push
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch


def _types(values: Mapping[str, Any]) -> Types:
    return {name: _type(np.shape(value), jax.numpy.result_type(value)) for name, value in values.items()}


def _type(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))


def _output_types(pipeline: AnyPipeline, inputs: Group) -> Types:
    if isinstance(pipeline, RemoteModel):
        inputs = pipeline.bound | inputs
    known = {name: value for name, value in inputs.items() if not isinstance(value, jax.core.Tracer | StoredTensor)}
    integers = {spec.name for spec in pipeline.inputs if not spec.shape} - set(float_names(pipeline.inputs))
    sizes = Sizes(pipeline.pipeline, {name: known.get(name) for name in integers & inputs.keys()})
    for spec in pipeline.inputs:
        if spec.name in inputs:
            sizes.bind(spec, np.shape(inputs[spec.name]) or ())
    try:
        return {spec.name: _type(sizes.shape(spec), spec.dtype) for spec in pipeline.outputs}
    except UnknownSizeError as unknown:
        try:  # Outside jit and vmap the values are at hand, and a run shows the shapes.
            arrays = {
                name: np.asarray(jax.lax.stop_gradient(value)) if isinstance(value, jax.Array) else value
                for name, value in inputs.items()
            }
        except jax.errors.TracerArrayConversionError:
            detail = f"An output's shape depends on {unknown}, which has no value under jit or vmap."
            raise Error("shape_mismatch", f"{detail} Make it static, or call the function outside them.") from None
    return _types(pipeline.forward(arrays).outputs)
