"""The rules that every program keeps, before and after each pass. A breach is our bug, never the user's."""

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


def verify(program: Program) -> None:
    inputs = {parameter.tensor for parameter in program.parameters}
    sizes = {extent for parameter in program.parameters for extent in parameter.extents}
    written = writes(program.body)
    expect(not written & inputs, "an input is written", written & inputs)
    expect(
        not written & set(locals_in(program.body)),
        "a local is written outside its loop",
        written & set(locals_in(program.body)),
    )
    expect(set(program.results) <= written, "an output is never written", set(program.results) - written)
    expect(len(set(program.results)) == len(program.results), "an output is repeated", program.results)
    statements = list(walk(program.body))
    assigned = {store.tensor for store in statements if isinstance(store, Store) and not store.combine}
    assigned |= writes(call for call in statements if isinstance(call, Call))
    unset = {store.tensor for store in statements if isinstance(store, Store)} - assigned
    expect(not unset, "a tensor is combined into, but never set", unset)
    verify_scopes(program.body, sizes | {THREADS, GUESSING}, inputs | written)
    for node in nodes(*(part for statement in walk(program.body) for part in statement.expressions())):
        verify_types(node)


def verify_scopes(block: Block, variables: set[Var], tensors: set[Tensor]) -> None:
    for statement in block:
        inner_variables, inner_tensors = variables, tensors
        outer = statement.expressions()
        match statement:
            case Store(tensor, index, value, combine):
                widened = (combine, tensor.dtype, value.dtype) == ("add", FLOAT64, FLOAT32)
                expect(value.dtype == tensor.dtype or widened, "a store changes type", statement)
                expect(tensor in tensors, "a store is out of scope", statement)
                verify_index(tensor, index)
                outer += tensor.shape
            case Check(condition) | If(condition):
                expect(condition.dtype == BOOL, "a condition is not a bool", condition)
            case For() | Loop():
                expect(statement.var not in variables, "a variable is bound twice", statement.var)
                expect(statement.start.dtype == statement.stop.dtype == INT, "a bound is not int64", statement)
                expect(tensors.isdisjoint(statement.locals), "a local is declared twice", statement.locals)
                inner_variables, inner_tensors = variables | {statement.var}, tensors | set(statement.locals)
                outer = outer[:2]
        if isinstance(statement, Loop):
            for carry in statement.carries:
                expect(carry.next in statement.locals, "a next state is not the loop's local", carry)
                expect(carry.state.dtype == carry.next.dtype, "a state changes type", carry)
                expect(len(carry.state.shape) == len(carry.next.shape), "a state changes rank", carry)
            verify_visible(statement.expressions()[2:], inner_variables, inner_tensors)
        verify_visible(outer, variables, tensors)
        verify_scopes(statement.children(), inner_variables, inner_tensors)


def verify_visible(parts: tuple[Expr, ...], variables: set[Var], tensors: set[Tensor]) -> None:
    for part in parts:
        expect(part.free <= variables, "a variable is unbound", part.free - variables)
        expect(part.tensors <= tensors, "a tensor is out of scope or never written", part.tensors - tensors)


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
