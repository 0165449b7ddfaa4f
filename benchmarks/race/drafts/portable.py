"""What JAX and PyTorch spell differently. `xp` is `jax.numpy` or `torch`."""

from collections.abc import Callable
from typing import Any

Array = Any


def is_torch(xp: Any) -> bool:
    return xp.__name__ == "torch"


def logsumexp(xp: Any, x: Array, axis: int) -> Array:
    if is_torch(xp):
        return xp.logsumexp(x, axis)
    from jax.nn import logsumexp

    return logsumexp(x, axis)


def sigmoid(xp: Any, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(x / 2)


def segment_sum(xp: Any, terms: Array, at: Array, length: int) -> Array:
    zeros = xp.zeros((length, *terms.shape[1:]))
    return zeros.index_add(0, at, terms) if is_torch(xp) else zeros.at[at].add(terms)


def convolved(xp: Any, x: Array, w: Array, padding: int, dilation: int = 1, groups: int = 1) -> Array:
    """Channels come before the axes of space."""
    if is_torch(xp):
        return getattr(xp, f"conv{x.ndim - 2}d")(x, w, padding=padding, dilation=dilation, groups=groups)
    from jax.lax import conv_general_dilated

    ones = (1,) * (x.ndim - 2)
    pads, dilations = [(padding, padding)] * len(ones), [dilation] * len(ones)
    return conv_general_dilated(x, w, ones, pads, rhs_dilation=dilations, feature_group_count=groups)


def stepped(step: Callable[[Array, Array], Array], state: Array, rows: Array) -> Array:
    for row in rows:
        state = step(state, row)
    return state


def folded(xp: Any, step: Callable[[Array, Array], Array], state: Array, rows: Array) -> Array:
    if is_torch(xp):  # torch.compile is left one step to compile: unrolling them all takes it many minutes
        return xp.compiler.disable(stepped, recursive=False)(step, state, rows)
    from jax.lax import scan

    return scan(lambda state, row: (step(state, row), None), state, rows)[0]
