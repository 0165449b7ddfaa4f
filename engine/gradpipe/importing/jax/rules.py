"""An equation's own derivatives, as jaxprs."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import jax
import numpy as np

from gradpipe.importing.values import UnsupportedError


def abstract(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def is_inexact(atom: Any) -> bool:
    return bool(jax.numpy.issubdtype(atom.aval.dtype, np.inexact))


def differentiated(eqn: Any, kind: str, varies: Sequence[bool]) -> Any:
    """A `jvp` maps the operands and the tangents of those that vary to the tangents of the float results.

    A `vjp` goes the other way. Its complex cotangents are the language's, which are the conjugates of JAX's.
    """
    floats = [*map(is_inexact, eqn.outvars)]

    def rule(operands: list[Any], given: list[Any]) -> Any:
        def function(*varied: Any) -> list[Any]:
            own = iter(varied)
            arguments = (next(own) if flag else x for x, flag in zip(operands, varies, strict=True))
            results = eqn.primitive.bind(*arguments, **eqn.primitive.get_bind_params(eqn.params))
            return [*compress(results if eqn.primitive.multiple_results else [results], floats)]

        if kind == "jvp":
            return jax.jvp(function, [*compress(operands, varies)], given)[1]
        return conjugates(jax.vjp(function, *compress(operands, varies))[1](conjugates(given)))

    given = compress(eqn.invars, varies) if kind == "jvp" else compress(eqn.outvars, floats)
    try:
        closed = jax.make_jaxpr(rule)(*([abstract(atom.aval) for atom in atoms] for atoms in (eqn.invars, given)))
    except jax.errors.UnexpectedTracerError:
        closed = None
    except Exception as error:  # The rule is the user's code.
        raise UnsupportedError(f"with a rule that JAX can't trace ({error!s:.150})") from error
    if closed is None or any(isinstance(constant, jax.core.Tracer) for constant in closed.consts):
        raise UnsupportedError("with a rule that closes over an input, and doesn't take it as an argument,")
    return closed


def conjugates(arrays: Sequence[Any]) -> list[Any]:
    return [jax.numpy.conj(x) if jax.numpy.iscomplexobj(x) else x for x in arrays]
