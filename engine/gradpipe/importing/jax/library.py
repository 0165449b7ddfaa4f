"""Functions of JAX's own library that the language has too, with the same derivatives.

A call is recognised by tracing the function again, since a name may be a user's, or that of a transformed call.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import linalg, special

from gradpipe.importing import arrays
from gradpipe.importing.arrays import call, formula, scalar_of
from gradpipe.importing.jax.rules import abstract, differentiated
from gradpipe.importing.jax.walker import Equation
from gradpipe.importing.values import Value

MOST_MAPPED = 2  # levels of vmap


def solve(mapped: int, a: Value, b: Value) -> list[Value]:
    if b.rank - mapped == 1:
        return [arrays.squeeze(x, [x.rank - 1]) for x in solve(-1, a, arrays.unsqueeze(b, b.rank))]
    return [call("solve({}, {})", a, b, shape=(*arrays.batch_shape(a, b), *b.shape[-2:]))]


def signed_logdet(_: int, a: Value) -> list[Value]:
    """The matrix is scaled so that its determinant can neither overflow nor vanish."""
    logdet = call("logdet({})", a, shape=a.shape[:-2])
    level = arrays.reshape(logdet, [*logdet.shape, 1, 1])
    scaled = formula("stop_gradient({0} * exp(-where(isinf({1}), 0, {1}) / {n}))", a, level, n=a.shape[-1])
    return [formula("sign({})", call("det({})", scaled, shape=logdet.shape)), logdet]


def logaddexp(_: int, a: Value, b: Value) -> list[Value]:
    return [formula("softplus({})", a) if scalar_of(b) == 0 else formula("logaddexp({}, {})", a, b)]


FUNCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., list[Value]]]] = {
    "det": (jnp.linalg.det, lambda _, a: [call("det({})", a, shape=a.shape[:-2])]),
    "expm": (linalg.expm, lambda _, a: [call("expm({})", a)]),
    "inv": (jnp.linalg.inv, lambda _, a: [call("inv({})", a)]),
    "log_ndtr": (special.log_ndtr, lambda _, x: [formula("log_ndtr({})", x)]),
    "logaddexp": (jnp.logaddexp, logaddexp),
    "relu": (jax.nn.relu, lambda _, x: [formula("relu({})", x)]),
    "signbit": (jnp.signbit, lambda _, x: [formula("{0} < 0 or 1 / {0} < 0", x, dtype="bool")]),
    "slogdet": (jnp.linalg.slogdet, signed_logdet),
    "solve": (jnp.linalg.solve, solve),
    "xlogy": (special.xlogy, lambda _, x, y: [formula("xlogy({}, {})", x, y)]),
}


def recognised(equation: Equation, operands: tuple[Value, ...]) -> list[Value] | None:
    eqn = equation.eqn
    name = body_of(eqn).debug_info.func_name
    if name not in FUNCTIONS or {x.dtype for x in operands} not in ({"float32"}, {"float64"}):
        return None
    function, entry = FUNCTIONS[name]
    for mapped in range(MOST_MAPPED + 1):
        try:
            (own,) = jax.make_jaxpr(function)(*(abstract(atom.aval) for atom in eqn.invars)).eqns
        except (TypeError, ValueError):
            own = None
        while own is not None and own.primitive is not eqn.primitive and len(inner := body_of(own).eqns) == 1:
            own = inner[0] if "call_jaxpr" in inner[0].params else None
        if own is not None and own.primitive is eqn.primitive and fingerprint(own) == fingerprint(eqn):
            return entry(mapped, *operands)
        function = jax.vmap(function)
    return None


def body_of(eqn: Any) -> Any:
    return (eqn.params.get("call_jaxpr") or eqn.params["jaxpr"]).jaxpr


def fingerprint(eqn: Any) -> list[str]:
    rules = [differentiated(eqn, "jvp", [True] * len(eqn.invars))] if eqn.primitive.name == "custom_jvp_call" else []
    return [body_of(eqn).debug_info.func_src_info, *map(str, [body_of(eqn), *rules])]
