"""A routine whose derivative its author gives. It stays a call until every derivative has been taken."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from gradpipe.ir.calls import Closure
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.rewrite import sliced
from gradpipe.ir.statements import Block, Call
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.routines import Routine, Run
from gradpipe.library.solvers.vectors import Vector


@dataclass(frozen=True)
class Custom:
    """The first `count` parameters of `value` are the float inputs.

    Each rule takes the parameters of `value`, then its results, and last the tangents of the float inputs or the
    cotangents of the float results. A rule that is missing is the transpose of the other.
    """

    value: Routine
    count: int
    jvp: Routine | None
    vjp: Routine | None

    def call(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Call:
        return Call(Closure.of("custom", self.tangent, None, self.expansion), tuple(arguments), tuple(results))

    def expansion(self, call: Call, typical: Callable[[Expr], float]) -> Block:
        script = Script(call.results[0].stage)
        return written(script, call.results, self.value.run(script, call.arguments).value)

    def tangent(self, call: Call, tangents: Mapping[Tensor, Tensor]) -> Block:
        script = Script(call.results[0].stage)
        given = [tangents.get(x) or zeros(script, [x])[0] for x in call.arguments[: self.count]]
        results = tuple(tangents[y] for y in call.results if y.dtype in FLOATS)
        linear = Closure.of("custom_tangent", self.second_tangent, self.transpose, self.linear_expansion)
        return *script.statements, Call(linear, (*call.arguments, *call.results, *given), results)

    # The rest is for that linear call.

    def pushed(self, script: Script, call: Call) -> Vector:
        point, tangents = call.arguments[: -self.count], call.arguments[-self.count :]
        return applied(script, self.jvp, self.vjp, point, tangents, call.results)

    def linear_expansion(self, call: Call, typical: Callable[[Expr], float]) -> Block:
        script = Script(call.results[0].stage)
        return written(script, call.results, self.pushed(script, call))

    def transpose(self, call: Call, linear: Collection[Tensor]) -> Block:
        script = Script(call.results[0].stage)
        point, tangents = call.arguments[: -self.count], call.arguments[-self.count :]
        shares = applied(script, self.vjp, self.jvp, point, call.results, tangents)
        for tensor, view in zip(tangents, shares.parts, strict=True):
            if tensor in linear:
                script.write(tensor, view, "add")
        return sliced(tuple(script.statements), [tensor for tensor in tangents if tensor in linear])

    def second_tangent(self, call: Call, tangents: Mapping[Tensor, Tensor]) -> Block:
        script = Script(call.results[0].stage)
        results = self.pushed(script, call).tensors(script)
        varied = [tensor for tensor in dict.fromkeys(call.arguments) if tensor in tangents]
        change = Run(tuple(script.statements), results).pushed(
            script, varied, Vector.of(map(tangents.__getitem__, varied))
        )
        return written(script, [tangents[result] for result in call.results], change)


def applied(
    script: Script,
    rule: Routine | None,
    opposite: Routine | None,
    point: Sequence[Tensor],
    seeds: Sequence[Tensor],
    like: Sequence[Tensor],
) -> Vector:
    """The rule's results, which are `like` these tensors."""
    if rule:
        return rule.run(script, [*point, *seeds]).value
    assert opposite
    origin = zeros(script, like)
    return opposite.run(script, [*point, *origin]).pulled(script, origin, Vector.of(seeds))


def zeros(script: Script, like: Sequence[Tensor]) -> list[Tensor]:
    fresh = [replace(tensor, name="zeros", origin=object()) for tensor in like]
    for tensor in fresh:
        script.write(tensor, Vector((View.of(tensor),)).filled(0).parts[0])
    return fresh


def written(script: Script, tensors: Sequence[Tensor], values: Vector) -> Block:
    for tensor, view in zip(tensors, values.parts, strict=True):
        script.write(tensor, view)
    return sliced(tuple(script.statements), tensors)
