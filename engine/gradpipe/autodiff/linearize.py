"""Forward mode: beside each store that depends on a seeded input, a store of its tangent."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from gradpipe.autodiff.rules import RULES, partials
from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import own_cost
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Expr, Load, Require, Select, Tensor
from gradpipe.ir.rewrite import map_statements, replacing
from gradpipe.ir.statements import Block, Carry, For, Loop, Statement, Store, walk

WORTH_READING_BACK = 10  # the cost of an operator whose stored result is cheaper to load than to compute


class Tangents:
    """The tangent of each expression, or None where it is zero whatever the data."""

    def __init__(self, tensors: Mapping[Tensor, Tensor]) -> None:
        self.tensors = tensors
        self.known: dict[Expr, Expr | None] = {}

    def of(self, node: Expr) -> Expr | None:
        if node.dtype not in FLOATS or self.tensors.keys().isdisjoint(node.tensors):
            return None
        if node not in self.known:
            self.known[node] = self.derive(node)
        return self.known[node]

    def derive(self, node: Expr) -> Expr | None:
        match node:
            case Load(tensor, index) if tensor in self.tensors:
                return self.tensors[tensor][index]
            case Select(condition, then, otherwise):
                sides = self.of(then), self.of(otherwise)
                if sides != (None, None):
                    return build.select(condition, *(0 if side is None else side for side in sides))
            case Require(ok, value) if (tangent := self.of(value)) is not None:
                return build.require(ok, tangent, node.fault, node.details)
            case Apply("cast", (operand,)) if (tangent := self.of(operand)) is not None:
                return build.cast(tangent, node.dtype)
            case Apply(op, args) if op in RULES:
                tangents = [self.of(arg) for arg in args]
                if any(tangent is not None for tangent in tangents):
                    terms = [
                        build.apply("chain", partial, tangent)
                        for partial, tangent in zip(partials(node), tangents, strict=True)
                        if tangent is not None
                    ]
                    total = reduce(Expr.__add__, terms)
                    return total if total.tensors else None
        return None


def carries_derivative(statement: Statement) -> bool:
    """Minima, maxima and products get theirs from the front end, through the `custom` operator."""
    return isinstance(statement, Store) and statement.combine in (None, "add")


def varied(block: Block, seeds: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """A tangent tensor for each tensor that the seeds reach."""
    tangents = dict(seeds)

    def reach(tensor: Tensor) -> None:
        tangents.setdefault(tensor, tensor.derivative())

    size = -1
    while size != len(tangents):
        size = len(tangents)
        for statement in walk(block):
            if isinstance(statement, Store) and carries_derivative(statement) and statement.tensor not in tangents:
                if Tangents(tangents).of(statement.value) is not None:
                    reach(statement.tensor)
            elif isinstance(statement, Loop):
                for carry in statement.carries:
                    if carry.state in tangents or carry.next in tangents:
                        reach(carry.state)
                        reach(carry.next)
    return tangents


def linearize(block: Block, seeds: Mapping[Tensor, Tensor]) -> tuple[Block, dict[Tensor, Tensor]]:
    """The block with its tangents, given those of some inputs, and every tensor that has one.

    y[i] = exp(x[i])  ->  y[i] = exp(x[i]); d_y[i] = y[i] * d_x[i]
    """
    tensors = varied(block, seeds)
    tangents = Tangents(tensors)
    # By the time of the reverse pass, a state no longer holds its first value.
    states = {carry.state for loop in walk(block) if isinstance(loop, Loop) for carry in loop.carries}

    def extend(statement: Statement) -> Block:
        match statement:
            case Store(tensor, index, value, combine) if tensor in tensors and carries_derivative(statement):
                tangent = tangents.of(value)
                if tangent is None:
                    if combine:
                        return (statement,)
                    tangent = build.const(0, tensor.dtype)
                if not combine and tensor not in states and own_cost(value) >= WORTH_READING_BACK:
                    tangent = replacing({value: tensor[index]})(tangent)
                return statement, Store(tensors[tensor], index, tangent, combine)
            case For() | Loop():
                added = tuple(tensors[local] for local in statement.locals if local in tensors)
                statement = replace(statement, locals=statement.locals + added)
        if isinstance(statement, Loop):
            carried = [Carry(tensors[c.state], tensors[c.next]) for c in statement.carries if c.state in tensors]
            statement = replace(statement, carries=(*statement.carries, *carried))
        return (statement,)

    return map_statements(block, extend), tensors
