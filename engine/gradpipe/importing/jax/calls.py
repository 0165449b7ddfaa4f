"""Primitives that hold jaxprs: calls, loops, branches, and functions with derivatives of their own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax._src.lax import special

from gradpipe.errors import Error
from gradpipe.importing import arrays
from gradpipe.importing.arrays import formula, reduced, where
from gradpipe.importing.control import UNBOUNDED, Derivatives, Step, Values, choice, custom, loop, while_loop
from gradpipe.importing.indexing import take
from gradpipe.importing.jax.library import recognised
from gradpipe.importing.jax.rules import abstract, differentiated
from gradpipe.importing.jax.walker import PRIMITIVES, Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value

HIGHEST_ORDER = 2  # of any route's derivative. A rule may call its own function, so rules within rules must end.

PRIMITIVES.update(
    closed_call=lambda eq, *operands, call_jaxpr: eq.walker.walk(call_jaxpr, operands, eq.used),
    composite=lambda eq, *operands, jaxpr: eq.walker.walk(jaxpr, operands, eq.used),
    custom_vmap_call=lambda eq, *operands, call: eq.walker.walk(call, operands, eq.used),
    jit=lambda eq, *operands, jaxpr: recognised(eq, operands) or eq.walker.walk(jaxpr, operands, eq.used),
    remat2=lambda eq, *operands, jaxpr: eq.walker.walk(jaxpr, operands, eq.used),
)


@primitive("platform_index")
def platform(equation: Equation, *, platforms: Sequence[Any]) -> Value:
    """The form for any platform, or else that for a CPU."""
    general = [k for k, names in enumerate(platforms) if names is None]
    return equation.builder.constant(
        (general or [k for k, names in enumerate(platforms) if "cpu" in names])[0], "int32"
    )


def with_gaps(values: Sequence[Any], present: Sequence[bool]) -> list[Any]:
    given = iter(values)
    return [next(given) if flag else None for flag in present]


@primitive("cond")
def switch(equation: Equation, which: Value, *operands: Value, branches: Sequence[Any]) -> Sequence[Value]:
    def branch(k: int) -> Values:
        return [*compress(equation.walker.walk(branches[k], operands, equation.used), equation.used)]

    def up_to(k: int) -> Values:
        if not k:
            return branch(0)
        return choice(formula("{} >= {}", which, k, dtype="bool"), partial(branch, k), partial(up_to, k - 1))

    return with_gaps(up_to(len(branches) - 1), equation.used)


@primitive("scan")
def scan(
    equation: Equation, *operands: Value, jaxpr: Any, length: Any, num_consts: int, num_carry: int, reverse: bool
) -> Any:
    constants, starts, rows = split(operands, num_consts, num_carry)
    steps, used = equation.walker.extent(length), [True] * num_carry + equation.used[num_carry:]

    def step(counter: Value, states: Values) -> Step:
        t = formula("{} - {}", steps - 1, counter) if reverse else counter
        results = equation.walker.walk(jaxpr, [*constants, *states, *(take(x, t, 0) for x in rows)], used)
        return Step(*split([*compress(results, used)], num_carry))

    ends, stacks = split(loop(equation.builder, steps, starts, step), num_carry)
    return with_gaps([*ends, *(arrays.flip(x, [0] * reverse) for x in stacks)], used)


@primitive("while")
def while_(
    equation: Equation, *operands: Value, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> Any:
    """Under `vmap` the test has an axis, and an item stops when its own is false."""
    for_test, for_body, starts = split(operands, cond_nconsts, body_nconsts)

    def test(states: Values) -> Value:
        holds: Value = equation.walker.walk(cond_jaxpr, [*for_test, *states])[0]
        return holds

    def for_any(holds: Value) -> Value:
        return reduced("any", holds, range(holds.rank))

    def step(_: Value, states: Values) -> Step:
        following = equation.walker.walk(body_jaxpr, [*for_body, *states])
        if cond_jaxpr.out_avals[0].shape:
            holds = test(states)
            masks = [arrays.unsqueeze(holds, *range(holds.rank, x.rank)) for x in states]
            following = [*map(where, masks, following, states)]
        return Step(following, goes_on=for_any(test(following)))

    return while_loop(starts, for_any(test(starts)), UNBOUNDED, step)


def split(values: Sequence[Any], *lengths: int) -> list[Any]:
    """Into groups of these lengths, and the rest."""
    return [values[: lengths[0]], *split(values[lengths[0] :], *lengths[1:])] if lengths else [values]


def with_rules(
    equation: Equation,
    operands: Values,
    name: str,
    body: Callable[[Values], Values],
    kinds: Sequence[str],
    fixed: int = 0,
) -> Values:
    """The first `fixed` operands have no derivative."""
    walker, eqn = equation.walker, equation.eqn
    varies = [k >= fixed and x.is_float and not x.is_constant for k, x in enumerate(operands)]
    if walker.order >= HIGHEST_ORDER or not any(varies):
        return body(operands)

    def walked(kind: str, inputs: Values, outputs: Values, given: Derivatives) -> Derivatives:
        floats = [y.is_float for y in outputs]
        sources, targets = (varies, floats) if kind == "jvp" else (floats, varies)
        for x in operands[: fixed * (kind == "vjp")]:
            hold_still(x)
        with walker.at_order(walker.order + 1):
            arguments = [*inputs, *filter(None, compress(given, sources))]
            return with_gaps(walker.walk(differentiated(eqn, kind, varies), arguments), targets)

    def within_rule(kind: str, inputs: Values, outputs: Values, given: Derivatives) -> Derivatives:
        """Only a second derivative needs this one, so only that fails for want of it."""
        count = len(walker.missing)
        with suppress(Error, UnsupportedError):
            found = walked(kind, inputs, outputs, given)
            if len(walker.missing) == count:
                return found
        del walker.missing[count:]
        failure = walker.builder.inline(f"require(False, nan, {f'{name} has no second derivative'!r})", "float32", ())
        return [failure] * len(outputs if kind == "jvp" else inputs)

    def value(inputs: Values) -> Values:
        with walker.at_order(HIGHEST_ORDER):  # since it is never differentiated
            return body(inputs)

    return custom(
        name, operands, value, **{kind: partial(within_rule if walker.order else walked, kind) for kind in kinds}
    )


def hold_still(x: Value) -> None:
    """A `custom_vjp` has no derivative for what its function closes over."""
    if x.name in x.builder.weights:
        x.builder.inputs.get(x, {})["differentiable"] = False
    elif x.is_float and not x.is_constant:
        raise UnsupportedError("of a function that closes over an input, and doesn't take it as an argument,")


@primitive("custom_jvp_call", "custom_vjp_call")
def custom_call(equation: Equation, *operands: Value, call_jaxpr: Any, num_consts: int) -> Values:
    kind, name = equation.name.split("_")[1], call_jaxpr.jaxpr.debug_info.func_name
    if kind == "jvp" and (found := recognised(equation, operands)):
        return found
    return with_rules(equation, operands, name, partial(equation.walker.walk, call_jaxpr), [kind], num_consts)


@primitive("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta")
def incomplete_integral(equation: Equation, *operands: Value) -> Values:
    """By the series and continued fractions that JAX itself compiles, which it has no public way to reach."""
    series = partial(getattr(special, f"{equation.name}_impl"), dtype=np.dtype(equation.dtype))
    closed = jax.make_jaxpr(series)(*[abstract(equation.eqn.outvars[0].aval)] * len(operands))

    def body(operands: Values) -> Values:
        return equation.walker.walk(closed, [arrays.broadcast(x, equation.shape) for x in operands])

    if equation.name == "igamma_grad_a":  # which JAX doesn't differentiate
        return body(operands)
    return with_rules(equation, operands, equation.name, body, ["jvp"])


@primitive("custom_linear_solve")
def linear_solve(equation: Equation, *operands: Value, const_lengths: Any, jaxprs: Any) -> Values:
    """An iterative solve takes no step at a tangent of 0, so it can't be transposed there: it gets both rules."""

    def body(operands: Values) -> Values:
        _, _, for_solve, _, b = split(operands, *const_lengths)
        return equation.walker.walk(jaxprs.solve, [*for_solve, *b])

    return with_rules(equation, operands, "linear_solve", body, ["jvp", "vjp"] if jaxprs.transpose_solve else ["jvp"])
