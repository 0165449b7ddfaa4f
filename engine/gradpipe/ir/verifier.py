"""The rules that every program keeps, before and after each pass. A breach is our bug, never the user's."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from gradpipe.ir.analysis.dependence import dependence
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.calls import CALLEES
from gradpipe.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT
from gradpipe.ir.expr import Affine, Apply, Expr, Load, Require, Select, Tensor, Var, nodes
from gradpipe.ir.operators import OPERATORS
from gradpipe.ir.printer import show_block, show_expr
from gradpipe.ir.rewrite import locals_in
from gradpipe.ir.statements import (
    GUESSING,
    THREADS,
    Block,
    Call,
    Check,
    For,
    If,
    Loop,
    Program,
    Statement,
    Store,
    expressions_in,
    stores,
    walk,
    writes,
)


class MalformedError(AssertionError):
    """A program that breaks the IR's rules."""


def expect(holds: object, rule: str, culprit: object) -> None:
    if not holds:
        raise MalformedError(f"{rule}: {described(culprit)}")


def described(culprit: object) -> str:
    if isinstance(culprit, Statement):
        return show_block([culprit])
    if isinstance(culprit, tuple | set | frozenset):
        return ", ".join(map(described, culprit))
    return show_expr(culprit) if isinstance(culprit, Expr) else repr(culprit)


def verify(program: Program, scopes: "type[Scopes] | None" = None) -> None:
    """A target that adds statements of its own gives the `scopes` that know them."""
    inputs = {parameter.tensor for parameter in program.parameters}
    sizes = {extent for parameter in program.parameters for extent in parameter.extents}
    written = writes(program.body)
    expect(not written & inputs, "an input is written", written & inputs)
    expect(not (escaped := written.intersection(locals_in(program.body))), "a local is written outside", escaped)
    expect(set(program.results) <= written, "an output is never written", set(program.results) - written)
    expect(len(set(program.results)) == len(program.results), "an output is repeated", program.results)
    (scopes or Scopes)(sizes | {THREADS, GUESSING}, inputs | written, inputs).block(program.body, frozenset())
    for node in nodes(*expressions_in(program.body)):
        verify_types(node)


@dataclass(frozen=True)
class Scopes:
    """Walks a program in order. `assigned` has the tensors in scope that some earlier statement sets."""

    variables: set[Var]
    tensors: set[Tensor]
    assigned: set[Tensor]
    counters: set[Var] = field(default_factory=set)  # those of the variables that loops bind

    def block(self, block: Block, recurrent: frozenset[Tensor]) -> None:
        """The `recurrent` tensors are written by a loop around the block, so earlier iterations may have set them."""
        for statement in block:
            self.statement(statement, recurrent)

    def statement(self, statement: Statement, recurrent: frozenset[Tensor]) -> None:
        self.visible(statement.expressions()[: 2 if isinstance(statement, Loop) else None], recurrent)
        match statement:
            case Store(tensor, index, value, combine):
                widened = (combine, tensor.dtype, value.dtype) == ("add", FLOAT64, FLOAT32)
                expect(value.dtype == tensor.dtype or widened, "a store changes type", statement)
                expect(tensor in self.tensors, "a store is out of scope", statement)
                expect(not combine or tensor in self.assigned, "a tensor is combined into, but not set", statement)
                verify_index(tensor, index)
                self.visible(tensor.shape, recurrent)
                expect(all(self.counters.isdisjoint(n.free) for n in tensor.shape), "a shape varies in a loop", tensor)
                self.assigned.add(tensor)
            case Call(callee, arguments, results):
                expect(callee in CALLEES and self.tensors.issuperset(results), "a call is out of scope", statement)
                expect(self.assigned.issuperset(arguments), "an argument is read before it is written", statement)
                self.assigned.update(results)
            case Check(condition) | If(condition):
                expect(condition.dtype == BOOL, "a condition is not a bool", condition)
                self.block(statement.children(), recurrent)
            case For() | Loop():
                self.loop(statement, recurrent | statement.writes)

    def loop(self, loop: For | Loop, recurrent: frozenset[Tensor]) -> None:
        expect(loop.var not in self.variables, "a variable is bound twice", loop.var)
        expect(loop.start.dtype == loop.stop.dtype == INT, "a bound is not int64", loop)
        expect(self.tensors.isdisjoint(loop.locals), "a local is declared twice", loop.locals)
        self.variables.add(loop.var)
        self.counters.add(loop.var)
        self.tensors.update(loop.locals)
        if isinstance(loop, For):
            self.independent(loop)
            self.block(loop.body, recurrent)
        else:
            expect(all(carry.state in self.assigned for carry in loop.carries), "a state has no first value", loop)
            self.block(loop.body, recurrent)
            self.visible(loop.expressions()[2:], recurrent)
            self.assigned.update(filter(None, [loop.count]))
            for carry in loop.carries:
                expect(carry.next in loop.locals and carry.next in self.assigned, "a next state is not set", carry.next)
                expect(carry.state.dtype == carry.next.dtype, "a state changes type", carry.state)
                expect(len(carry.state.shape) == len(carry.next.shape), "a state changes rank", carry.state)
        self.variables.remove(loop.var)
        self.counters.remove(loop.var)
        self.tensors.difference_update(loop.locals)
        self.assigned.difference_update(loop.locals)

    def independent(self, loop: For) -> None:
        """Threads find their rows at run time, so for them the interpreter has the last word."""
        if loop.lanes > 1:
            expect(
                not dependence(loop).is_sequential(loop.var), "the lanes of a vector loop depend on one another", loop
            )
        if loop.threaded and loop.stop.bounds[1] > 1:
            shared = [s for s in stores(loop.body) if s.tensor in loop.writes and changes(loop).spare(*s.index)]
            expect(not shared, "every thread stores to one element", tuple(shared))

    def visible(self, parts: Iterable[Expr], recurrent: frozenset[Tensor]) -> None:
        for part in parts:
            expect(part.free <= self.variables, "a variable is unbound", part)
            expect(part.tensors <= self.tensors, "a tensor is out of scope or never written", part)
            expect(part.tensors - self.assigned <= recurrent, "a tensor is read before it is written", part)


def verify_single_assignment(block: Block, tensors: Set[Tensor]) -> None:
    """None of these tensors is written once a statement has read it, but for a loop's state by its own loop."""
    read: set[Tensor] = set()
    for statement in block:
        states = {carry.state for loop in walk([statement]) if isinstance(loop, Loop) for carry in loop.carries}
        late = (statement.writes & read & tensors) - states
        expect(not late, "a tensor that carries a derivative is written after it is read", late)
        read |= statement.reads
        if not isinstance(statement, For) or statement.reads.isdisjoint(statement.writes):
            verify_single_assignment(statement.children(), tensors)


def verify_index(tensor: Tensor, index: tuple[Expr, ...]) -> None:
    expect(len(index) == len(tensor.shape), "an index has the wrong rank", tensor)
    expect(all(part.dtype == INT for part in index), "an index is not int64", index)


def verify_types(node: Expr) -> None:
    dtypes = {arg.dtype for arg in node.args}
    match node:
        case Load(tensor, index):
            verify_index(tensor, index)
        case Affine():
            expect(dtypes == {INT}, "a sum of integers is not int64", node)
        case Select(condition, then, otherwise):
            expect(condition.dtype == BOOL and then.dtype == otherwise.dtype, "a select is ill-typed", node)
        case Require(ok):
            expect(ok.dtype == BOOL and all(d.dtype == INT for d in node.details), "a check is ill-typed", node)
        case Apply(op, args):
            operator = OPERATORS[op]
            expect(len(args) == operator.arity, "an operator has the wrong arity", node)
            expect(len(dtypes) == 1 and dtypes <= set(operator.operands), f"{op} is given {dtypes}", node)
