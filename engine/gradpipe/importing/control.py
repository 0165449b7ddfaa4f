"""Loops, branches and blocks. Their bodies are Python functions of values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gradpipe.importing.arrays import broadcast, decided, formula, part, where
from gradpipe.importing.builder import Builder
from gradpipe.importing.extents import Extent, Size
from gradpipe.importing.values import Scope, UnsupportedError, Value

UNBOUNDED = 2**31 - 1  # steps, for a loop that has no cap of its own

Values = Sequence[Value]
Derivatives = Sequence[Value | None]  # None is zero
# From a block's inputs, its outputs and the derivatives that are given, to those that are sought
Rule = Callable[[Values, Values, Derivatives], Derivatives]


class Step(NamedTuple):
    states: Values
    stacked: Values = ()
    goes_on: Value | None = None


def loop(builder: Builder, steps: Extent, starts: Values, step: Callable[[Value, Values], Step]) -> list[Value]:
    """The last states, and then the stacks. `step` takes the counter and the states."""
    counter = builder.placeholder("int64", (), "t")
    states = [builder.placeholder(start.dtype, start.shape) for start in starts]
    with builder.nested() as body:
        following, stacked, goes_on = step(counter, states)
    if goes_on and decided(goes_on):
        goes_on = None
    for state, new in zip(states, following, strict=True):
        is_constant = [isinstance(extent, int) for extent in (*state.shape, *new.shape)]
        if new.rank != state.rank or (all(is_constant) and new.shape != state.shape):
            raise UnsupportedError(f"with a state whose shape changes, from {state.shape} to {new.shape}")
    count = [builder.placeholder("int64", (), "count")] if goes_on and stacked else []
    stacks = [builder.placeholder(x.dtype, (Size.of(count[0].text) if count else steps, *x.shape)) for x in stacked]
    fields: dict[str, Any] = {
        "kind": "loop",
        "steps": steps,
        "counter": counter.text,
        "state": [
            {"name": state.text, "dtype": state.dtype, "init": start.text, "next": new.text}
            for state, start, new in zip(states, starts, following, strict=True)
        ],
        "stages": body,
        "results": [{"name": all.text, "of": x.text, "mode": "stack"} for all, x in zip(stacks, stacked, strict=True)],
    }
    fields |= ({"while": goes_on.text} if goes_on else {}) | ({"count": count[0].text} if count else {})
    builder.emit(fields, [counter, *states, *stacks, *count])
    return [*states, *stacks]


def only_if(condition: Value, body: Callable[[], Values]) -> Values:
    """What the body gives is meaningless where the condition is false."""
    if decided(condition):
        return body()
    with condition.builder.nested() as stages:
        results = [condition.builder.named(x) if x.statement else x for x in body()]
    condition.builder.emit({"kind": "if", "condition": condition.text, "stages": stages}, [])
    return results


def choice(condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
    if (truth := decided(condition)) is not None:
        return then() if truth else otherwise()
    pairs = list(zip(only_if(condition, then), only_if(formula("not {}", condition), otherwise), strict=True))
    for a, b in pairs:
        if a.rank != b.rank or any(m != n and int in (type(m), type(n)) for m, n in zip(a.shape, b.shape, strict=True)):
            raise UnsupportedError(f"with branches of different shapes, {a.shape} and {b.shape}")
    return [where(condition, a, b) for a, b in pairs]


def while_loop(starts: Values, holds: Value, steps: Extent, step: Callable[[Value, Values], Step]) -> list[Value]:
    """The language tests after a step, so the first test, which `holds` is, stands before the loop."""
    ends = only_if(holds, lambda: loop(holds.builder, steps, starts, step))
    return [*(where(holds, end, start) for end, start in zip(ends, starts, strict=False)), *ends[len(starts) :]]


def stacking_while_loop(starts: Values, holds: Value, steps: Extent, step: Callable[[Value, Values], Step]) -> Values:
    """A loop that may be skipped can't stack. So this one ends with an idle step, whose row is cut off."""

    def guarded(counter: Value, states: Values) -> Step:
        def body() -> Values:
            following, stacked, goes_on = step(counter, states[1:])
            more = formula("{} and {} + 1 < {}", goes_on or True, counter, steps, dtype="bool")
            return [more, *following, *stacked]

        found = only_if(states[0], body)
        return Step([*map(partial(where, states[0]), found, states)], found[len(states) :], states[0])

    first = formula("{} and {} > 0", holds, steps, dtype="bool")
    _, *ends = loop(holds.builder, steps + 1, [first, *starts], guarded)
    return [*ends[: len(starts)], *(part(x, 0, 0, x.shape[0] - 1) for x in ends[len(starts) :])]


def custom(name: str, arguments: Values, body: Callable[[Values], Values], **rules: Rule) -> Values:
    """A call of a block with a `jvp`, a `vjp` or both."""
    builder = arguments[0].builder
    passed = [x for x in arguments if not x.is_constant]

    def declared(like: Value, hint: str) -> Value:
        value = builder.placeholder(like.dtype, like.shape)
        value.name = builder.names.claim(hint, prefix="d_")
        return value

    def defined(x: Value, name: str) -> Value:
        value = builder.copy(x)
        value.name = name
        return value

    def derivative(x: Value) -> Value | None:
        if not (x.is_float and x.name):
            return None
        value = builder.placeholder(x.dtype, x.shape)
        value.name = f"d_{x.name}"
        return value

    def literal(x: Value) -> Value:
        return builder.constant(x.known, x.dtype)

    if not any(x.is_float for x in passed):
        return body(arguments)
    inputs = [literal(x) if x.is_constant else declared(x, "arg") for x in arguments]
    with builder.nested(is_closed=True) as stages:
        outputs = [defined(y, builder.names.claim("result", prefix="d_")) for y in body(inputs)]
    block: dict[str, Any] = {
        "name": builder.callees.claim(name),
        "inputs": [{"name": x.text} for x, given in zip(inputs, arguments, strict=True) if not given.is_constant],
        "stages": stages,
        **({"outputs": [y.text for y in outputs]} if outputs[1:] else {"output": outputs[0].text}),
    }
    sought: list[Value] = []
    for kind, rule in rules.items():
        sources, targets = (inputs, outputs) if kind == "jvp" else (outputs, inputs)
        with builder.nested(is_closed=True) as block[kind]:
            found = rule(inputs, outputs, [None if x.is_constant else derivative(x) for x in sources])
            for x, change in zip(targets, found, strict=True):
                if x.is_float and not x.is_constant:
                    change = broadcast(change, x.shape) if change else builder.constant(0, x.dtype)
                    sought.append(defined(change, f"d_{x.name}"))
    results = [builder.placeholder(y.dtype, y.shape) for y in outputs]
    names = {"names": [y.text for y in results]} if results[1:] else {"name": results[0].text}
    statement = builder.emit(names | {"expr": f"{block['name']}({', '.join(map(str, passed))})"}, results)
    statement.block, statement.needs = block, sought
    for scope in (scope for scope in block.values() if isinstance(scope, Scope)):
        scope.owner = statement
    return results
