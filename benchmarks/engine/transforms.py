"""Hessian-vector products and batches, against JAX's."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from benchmarks.engine.problems import BATCHED, CURVED, Problem
from benchmarks.measuring import compare, print_header, print_row, run_fresh
from benchmarks.race.contestants import agree

import gradpipe
from gradpipe.results import Arrays

ITEMS = 1000


def hvp() -> None:
    """Value, gradient and Hessian-vector product in one call. JAX's is forward over reverse."""
    print_header("problem", "gradient, ms", "hvp, ms", "hvp / gradient", "JAX's hvp, ms", "speed-up")
    for name in CURVED:
        gradient, ours, theirs = run_fresh(time_hvp, name).values()
        print_row(name, 1e3 * gradient, 1e3 * ours, ours / gradient, 1e3 * theirs, theirs / ours)


def time_hvp(name: str) -> dict[str, float]:
    problem, rng = CURVED[name], np.random.default_rng(0)
    compiled, inputs = gradpipe.compile(problem.pipeline, "cpu"), problem.sample(rng)
    tangents = {name: rng.normal(size=inputs[name].shape).astype(inputs[name].dtype) for name in compiled.wrt}
    *arguments, direction = on_device(inputs, compiled.wrt, tangents)

    @jax.jit
    def in_jax(variables: Arrays, data: Arrays, direction: Arrays) -> tuple[jax.Array, Arrays, Arrays]:
        at = partial(value_and_gradient(problem), data=data)
        (value, gradients), (_, products) = jax.jvp(at, (variables,), (direction,))
        return value, gradients, products

    result = compiled.hvp(inputs, tangents)
    check(name, (result.outputs, result.gradients, result.products), in_jax(*arguments, direction))
    return compare(
        gradient=partial(compiled.gradient, inputs),
        ours=partial(compiled.hvp, inputs, tangents),
        theirs=lambda: jax.block_until_ready(in_jax(*arguments, direction)),
    )


def batch() -> None:
    """Value and gradient of 1,000 small problems in one call."""
    print_header("problem", "batch, ms", "1,000 calls, ms", "jax.vmap, ms", "speed-up over jax.vmap")
    for name in BATCHED:
        ours, singly, theirs = run_fresh(time_batch, name).values()
        print_row(name, 1e3 * ours, 1e3 * singly, 1e3 * theirs, theirs / ours)


def time_batch(name: str) -> dict[str, float]:
    problem, rng = BATCHED[name], np.random.default_rng(0)
    compiled, items = gradpipe.compile(problem.pipeline, "cpu"), [problem.sample(rng) for _ in range(ITEMS)]
    inputs = {name: np.stack([item[name] for item in items]) for name in items[0]}
    arguments = on_device(inputs, compiled.wrt)
    in_jax = jax.jit(jax.vmap(value_and_gradient(problem)))
    batched = partial(compiled.gradient, inputs, batch=list(inputs))

    result = batched()
    check(name, (result.outputs, result.gradients), in_jax(*arguments))
    return compare(
        ours=batched,
        singly=lambda: [compiled.gradient(item) for item in items],
        theirs=lambda: jax.block_until_ready(in_jax(*arguments)),
    )


def value_and_gradient(problem: Problem) -> Callable[..., tuple[jax.Array, Arrays]]:
    return jax.value_and_grad(lambda variables, data: problem.in_jax(**variables, **data))


def on_device(inputs: Arrays, wrt: list[str], *others: Arrays) -> tuple[Arrays, ...]:
    """JAX's copies of the variables, the other inputs, and `others`. Sets JAX's precision to that of the variables."""
    jax.config.update("jax_enable_x64", inputs[wrt[0]].dtype == np.float64)
    variables, data = {name: inputs[name] for name in wrt}, {name: inputs[name] for name in inputs.keys() - wrt}
    return jax.tree.map(jax.numpy.array, (variables, data, *others))


def check(name: str, ours: object, theirs: object) -> None:
    if not agree(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        raise SystemExit(f"{name}: gradpipe disagrees with JAX.")
