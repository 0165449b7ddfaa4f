"""Forward mode: beside each store that depends on a seeded input, a store of its tangent."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

from gradpipe.autodiff.rules import RULES, partials
from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import WORTH_STORING, own_cost
from gradpipe.ir.calls import CALLEES
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Expr, Load, Require, Select, Tensor, ordered
from gradpipe.ir.rewrite import map_statements, replacing
from gradpipe.ir.statements import Block, Call, Carry, For, Loop, Statement, Store, walk, writes


class Tangents:
    """The tangent of each expression, or None where it is zero whatever the data."""

    def __init__(self, tensors: Mapping[Tensor, Tensor]) -> None:
        self.tensors = tensors
        self.known: dict[Expr, Expr | None] = {}

    def of(self, node: Expr) -> Expr | None:
        if node.dtype not in FLOATS or not any(tensor in self.tensors for tensor in node.tensors):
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

    def reached(statement: Statement) -> Iterable[Tensor]:
        match statement:
            case Store(tensor, _, value) if tensor not in tangents and carries_derivative(statement):
                return () if Tangents(tangents).of(value) is None else (tensor,)
            case Call(callee, arguments, results) if CALLEES[callee].tangent and tangents.keys() & arguments:
                return [result for result in results if result.dtype in FLOATS]
            case Loop():
                pairs = [(carry.state, carry.next) for carry in statement.carries]
                return [tensor for pair in pairs if tangents.keys() & pair for tensor in pair]
        return ()

    size = -1
    while size != len(tangents):
        size = len(tangents)
        for statement in walk(block):
            tangents |= {tensor: tensor.derivative() for tensor in reached(statement) if tensor not in tangents}
    return tangents


def linearize(block: Block, seeds: Mapping[Tensor, Tensor]) -> tuple[Block, dict[Tensor, Tensor]]:
    """The block with its tangents, given those of some inputs, and the tangent of every tensor that has one.

    y[i] = exp(x[i])  ->  y[i] = exp(x[i]); d_y[i] = y[i] * d_x[i]
    """
    tensors = varied(block, seeds)
    tangents = Tangents(tensors)
    # By the time of the reverse pass, a state no longer holds its first value.
    states = {carry.state for loop in walk(block) if isinstance(loop, Loop) for carry in loop.carries}
    temporaries: set[Tensor] = set()  # of calls' rules, still to be declared

    def extend(statement: Statement) -> Block:
        match statement:
            case Store(tensor, index, value, combine) if tensor in tensors and carries_derivative(statement):
                tangent = tangents.of(value)
                if tangent is None:
                    if combine:
                        return (statement,)
                    tangent = build.const(0, tensor.dtype)
                if not combine and tensor not in states and own_cost(value) >= WORTH_STORING:
                    tangent = replacing({value: tensor[index]})(tangent)
                return statement, Store(tensors[tensor], index, tangent, combine)
            case Call(callee, _, results) if (rule := CALLEES[callee].tangent) and tensors.keys() & results:
                derived = rule(statement, tensors)
                temporaries.update(writes(derived).difference(map(tensors.get, results)))
                return statement, *derived
            case For() | Loop():
                own = ordered(temporaries & statement.writes) if temporaries else []
                temporaries.difference_update(own)
                added = (*(tensors[local] for local in statement.locals if local in tensors), *own)
                statement = replace(statement, locals=statement.locals + added) if added else statement
        if isinstance(statement, Loop):
            carried = [Carry(tensors[c.state], tensors[c.next]) for c in statement.carries if c.state in tensors]
            statement = replace(statement, carries=(*statement.carries, *carried))
        return (statement,)

    return map_statements(block, extend), tensors


def linear_tensors(block: Block, tangents: Iterable[Tensor]) -> frozenset[Tensor]:
    """The tangents of a linearized block, and the temporaries that calls' rules compute from them."""
    linear, size = set(tangents), -1
    while size != len(linear):
        size = len(linear)
        for statement in walk(block):
            if isinstance(statement, Store | Call) and not linear.isdisjoint(statement.reads):
                linear |= statement.writes
            elif isinstance(statement, Loop):
                linear.update(*(pair for c in statement.carries if linear & (pair := {c.state, c.next})))
    return frozenset(linear)
