"""The contestants. Each copies the arrays to its own type at once, and compiles on its first call."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from benchmarks.race.workloads import Workload

import gradpipe
from gradpipe.results import Arrays

Call = Callable[[], Sequence[Any]]  # returns the value, then each gradient, once they are ready
TOLERANCES = {"float32": 1e-3, "float64": 1e-9}


def with_gradpipe(workload: Workload, inputs: Arrays, cotangents: Arrays) -> Call:
    importlib.import_module("gradpipe.runtime.compiled")  # no contestant's compile time includes its import
    compiled = cache(lambda: gradpipe.compile(workload.pipeline, "cpu"))
    output, wrt = workload.output, workload.wrt

    def call() -> Sequence[Any]:
        result = compiled().gradient(inputs, cotangents)
        return result.outputs[output], *(result.gradients[name] for name in wrt)

    return call


def with_jax(workload: Workload, inputs: Arrays, cotangents: Arrays) -> Call:
    import jax
    from benchmarks.race import jax_forms

    form = partial(workload.form, jax.numpy) if workload.form else getattr(jax_forms, workload.name)
    form = partial(form, **counts(inputs))
    cotangent = cotangents[workload.output]
    precision = partial(jax.enable_x64, cotangent.dtype == np.float64)

    @jax.jit
    def differentiate(variables: Arrays, data: Arrays, cotangent: jax.Array) -> Sequence[Any]:
        value, pull_back = jax.vjp(lambda variables: form(**data, **variables), variables)
        (gradients,) = pull_back(cotangent)
        return value, *(gradients[name] for name in workload.wrt)

    variables = {name: inputs[name] for name in workload.wrt}
    data = {name: inputs[name] for name in inputs.keys() - variables - form.keywords.keys()}
    with precision():
        arguments = jax.tree.map(jax.numpy.array, (variables, data, cotangent))

    def call() -> Sequence[Any]:
        with precision():
            return jax.block_until_ready(differentiate(*arguments))

    return call


def with_torch(workload: Workload, inputs: Arrays, cotangents: Arrays, *, compiled: bool) -> Call:
    import torch
    from benchmarks.race import torch_forms

    torch.set_flush_denormal(True)  # as the others do
    form = partial(workload.form, torch) if workload.form else getattr(torch_forms, workload.name)
    jit = partial(torch.compile, dynamic=False) if compiled else lambda function: function
    form = partial(form, jit=jit) if "jit" in inspect.signature(form).parameters else jit(form)
    tensors = {name: torch.tensor(x, requires_grad=name in workload.wrt) for name, x in inputs.items()}
    arguments, variables = tensors | counts(inputs), [tensors[name] for name in workload.wrt]
    cotangent = torch.tensor(cotangents[workload.output])

    def call() -> Sequence[Any]:
        value = form(**arguments)
        return value.detach(), *torch.autograd.grad(value, variables, cotangent)

    return call


CONTESTANTS: dict[str, Callable[[Workload, Arrays, Arrays], Call]] = {
    "gradpipe": with_gradpipe,
    "jax": with_jax,
    "torch": partial(with_torch, compiled=False),
    "torch.compile": partial(with_torch, compiled=True),
}


def counts(inputs: Arrays) -> dict[str, int]:
    """The integer scalars, which the peers need as constants."""
    return {name: int(x) for name, x in inputs.items() if x.ndim == 0 and x.dtype.kind == "i"}


def agree(answer: Sequence[Any], reference: Sequence[Any]) -> bool:
    """Whether the arrays have the same shapes and types, and differ by a small part of their norms."""
    return all(
        (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        and np.linalg.norm(ours - theirs) <= TOLERANCES[theirs.dtype.name] * np.linalg.norm(theirs)
        for ours, theirs in zip(map(np.asarray, answer), map(np.asarray, reference), strict=True)
    )
