"""Which derivatives can be other than 0: a derivative's program, with sets of 64 bits in place of its numbers.

An element's bits are the union of those of its terms, so an output's bits tell which seeds reach it. Coefficients
are gone, and a choice that floats decide takes both sides. So the forward values are usually not needed at all.
They still are for a subscript or a number of steps that floats decide, which is followed as in the call.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from gradpipe.autodiff.directions import linear_in
from gradpipe.ir import build
from gradpipe.ir.calls import CALLEES
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Expr, Load, Require, Select, Tensor, ordered
from gradpipe.ir.rewrite import bottom_up, map_statements, rename, sliced
from gradpipe.ir.statements import (
    Block,
    Call,
    Check,
    For,
    If,
    Loop,
    Program,
    Statement,
    Store,
    fill,
    guarded,
    index_over,
    nest,
    reads,
    stores,
    under_conditions,
    walk,
    writes,
)
from gradpipe.ir.views import is_inside

NONE = build.const(0)


def reach(program: Program, seeds: Collection[Tensor]) -> Program:
    """The seeds and the outputs become `int64`. It is only for inputs on which the forward pass has succeeded."""
    linear = linear_in(program, seeds)
    bits = {tensor: replace(tensor, dtype=INT) for tensor in ordered(linear)}
    floats = decided_by(program.body, {p.tensor for p in program.parameters if p.tensor.dtype in FLOATS} - linear)
    branches = (statement for statement in walk(program.body) if isinstance(statement, If))
    partial = writes(store for branch in branches for store in stores(branch.body) if not store.combine)
    body = rename(Unions(bits, floats, partial).block(program.body, is_certain=True), bits)

    outputs = tuple(bits[output] for output in program.outputs)
    unchecked = sliced(map_statements(body, lambda s: () if isinstance(s, Check) else (s,)), outputs)
    body = unchecked if floats.isdisjoint(reads(unchecked)) else sliced(body, outputs)
    clearing = tuple(statement for notice in program.notices for statement in fill(notice.flag, 0))
    parameters = tuple(replace(p, tensor=bits.get(p.tensor, p.tensor)) for p in program.parameters)
    return replace(program, parameters=parameters, body=clearing + body, outputs=outputs)


def decided_by(block: Block, sources: Iterable[Tensor]) -> frozenset[Tensor]:
    """These, and the tensors whose values may depend on them."""
    found, size = set(sources), -1
    while size != len(found):
        size = len(found)
        for statement in walk(block):
            loaded = (tensor for part in statement.expressions() for tensor in part.tensors)
            if not found.isdisjoint(statement.arguments if isinstance(statement, Call) else loaded):
                found |= {*statement.writes, *getattr(statement, "locals", ())}
            if isinstance(statement, Loop):
                found |= {carry.state for carry in statement.carries if carry.next in found}
    return frozenset(found)


@dataclass(frozen=True)
class Unions:
    """Floats decide the values of `floats`. The `partial` tensors are set in a branch, and can be read only with it.

    What `is_certain` runs in the call too. The rest might not, so its subscripts may be anything.
    """

    bits: dict[Tensor, Tensor]
    floats: frozenset[Tensor]
    partial: frozenset[Tensor]
    known: dict[tuple[Expr, bool], Expr] = field(default_factory=dict)

    def block(self, block: Block, is_certain: bool) -> Block:
        return tuple(new for statement in block for new in self.statement(statement, is_certain))

    def statement(self, statement: Statement, is_certain: bool) -> Block:
        match statement:
            case Store(tensor, index, value, combine) if tensor in self.bits:
                index, target = index if is_certain else tuple(map(harmless, index)), self.bits[tensor]
                union = self.of(value, is_certain)
                store = Store(target, index, target[index] | union if combine else union)
                return (store,) if is_certain else guarded(is_inside(index, target.shape), store)
            case Call(callee, arguments, results) if self.bits.keys() & results:
                given, made = ([self.bits[t] for t in group if t in self.bits] for group in (arguments, results))
                return mixed(given, made, CALLEES[callee].batch_axes)
            case If(condition, body) if self.is_either_way(condition, *body):
                return self.block(tuple(s for s in body if not isinstance(s, Check)), is_certain=False)
            case If(condition, body) if not is_certain:
                return guarded(harmless(condition), *self.block(body, is_certain))
            case For() | Loop():
                body = self.block(statement.body, is_certain)
                added = ordered(writes(body) - statement.writes - {*statement.locals, *self.bits.values()})
                return (replace(statement, body=body, locals=(*statement.locals, *added)),)
            case If():
                return (replace(statement, body=self.block(statement.body, is_certain)),)
            case Check() if not is_certain:
                return ()
        return (statement,)

    def is_either_way(self, condition: Expr, *body: Statement) -> bool:
        """Whether floats decide it, and it does nothing but add terms."""
        return not self.floats.isdisjoint(condition.tensors) and all(
            isinstance(s, Check)
            or (isinstance(s, Store) and s.combine and s.tensor in self.bits and self.can_be_read(*s.expressions()))
            for s in under_conditions(body)
        )

    def can_be_read(self, *parts: Expr) -> bool:
        return all(self.partial.isdisjoint(part.tensors) for part in parts)

    def of(self, node: Expr, is_certain: bool) -> Expr:
        if self.bits.keys().isdisjoint(node.tensors):
            return NONE
        if (node, is_certain) not in self.known:
            self.known[node, is_certain] = self.derive(node, is_certain)
        return self.known[node, is_certain]

    def derive(self, node: Expr, is_certain: bool) -> Expr:
        match node:
            case Load(tensor, index):
                return self.bits[tensor][index] if is_certain else harmless(self.bits[tensor][index])
            case Select(condition, then, otherwise):
                if not self.floats.isdisjoint(condition.tensors) and self.can_be_read(then, otherwise):
                    return union(self.of(then, False), self.of(otherwise, False))
                condition = condition if is_certain else harmless(condition)
                return build.select(condition, self.of(then, is_certain), self.of(otherwise, is_certain))
        return union(*(self.of(arg, is_certain) for arg in node.args))


def union(*sets: Expr) -> Expr:
    return reduce(Expr.__or__, [members for members in dict.fromkeys(sets) if members is not NONE] or [NONE])


def harmless(root: Expr) -> Expr:
    """It raises no error, and reads 0 outside a tensor."""

    def guard(node: Expr) -> Expr:
        if isinstance(node, Load):
            return build.select(is_inside(node.args, node.tensor.shape), node, 0)
        return node.value if isinstance(node, Require) else node

    return bottom_up(guard)(root)


def mixed(arguments: list[Tensor], results: list[Tensor], batch_axes: slice) -> Block:
    """Within each item of a call's batch, every element of the arguments reaches every element of the results."""
    batch = min((tensor.shape[batch_axes] for tensor in (*arguments, *results)), key=len)
    total = Tensor("reached", INT, batch)
    block = fill(total, 0)
    for tensor in (*arguments, *results):
        index = index_over(tensor.shape)
        item = index[batch_axes][-len(batch) :] if batch else ()
        gather, spread = Store(total, item, total[item] | tensor[index]), Store(tensor, index, total[item])
        block += nest(index, tensor.shape, spread if tensor in results else gather)
    return block
