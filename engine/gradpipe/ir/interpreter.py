"""The meaning of any program, at any stage of a compile, one element at a time. Compiled code is tested against it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir.analysis.dependence import ASSIGN, LOAD
from gradpipe.ir.calls import Callee, Closure, compute
from gradpipe.ir.dtypes import DTYPES, FLOATS, INT, convert
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Fault, Load, Require, Select, Tensor
from gradpipe.ir.operators import OPERATORS
from gradpipe.ir.rewrite import Index
from gradpipe.ir.statements import (
    COMBINES,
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
)
from gradpipe.ir.verifier import expect
from gradpipe.ir.views import JOINED

SCALARS = {dtype: np.dtype(dtype).type for dtype in DTYPES}
Known = dict[Expr, Any]


def interpret(program: Program, arguments: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """The program's results, given an array for each parameter."""
    return Machine().results(program, arguments)


@dataclass(eq=False)
class Array:
    """An element is None until it is written."""

    tensor: Tensor
    shape: tuple[int, ...]
    elements: list[Any]

    @staticmethod
    def of(tensor: Tensor, array: NDArray[Any]) -> "Array":
        return Array(tensor, array.shape, list(array.flat) if tensor.dtype in FLOATS else array.ravel().tolist())

    def numpy(self) -> NDArray[Any]:
        expect(None not in self.elements, "a tensor is not written in full", self.tensor)
        return np.array(self.elements, self.tensor.dtype).reshape(self.shape)


@dataclass
class Race:
    """Watches iterations that run at once. Two may touch one element only if both do so in one of the `shared` ways."""

    loop: Statement
    shared: Collection[str]
    runner: object = None
    touched: dict[tuple[Array, int], tuple[object, str]] = field(default_factory=dict)

    def touch(self, array: Array, position: int, mode: str) -> None:
        runner, earlier = self.touched.get((array, position), (self.runner, mode))
        mode, is_alone = mode if mode == earlier else ASSIGN, runner == self.runner
        expect(is_alone or mode in self.shared, "parallel iterations meet", (array.tensor, self.loop))
        self.touched[array, position] = runner if is_alone else self, mode


class Machine:
    """Leaving a tensor, reading what was never written, and a race are bugs in the program, and raise an error.

    Floats are NumPy scalars, and other values Python's own. `operations` counts the operators applied to floats.
    """

    def __init__(self) -> None:
        self.memory: dict[Tensor, Array] = {}
        self.variables: dict[Expr, int] = {THREADS: 3, GUESSING: 0, JOINED: 0}
        self.races: list[Race] = []
        self.operations = 0

    def results(self, program: Program, arguments: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        for parameter, array in zip(program.parameters, arguments, strict=True):
            self.memory[parameter.tensor] = Array.of(parameter.tensor, array)
            self.variables |= zip(parameter.extents, array.shape, strict=True)
        with np.errstate(all="ignore"):
            self.run(program.body)
        return [self.array(tensor).numpy() for tensor in program.results]

    def array(self, tensor: Tensor) -> Array:
        if tensor not in self.memory:
            shape = tuple(max(self.value(extent, {}), 0) for extent in tensor.shape)
            self.memory[tensor] = Array(tensor, shape, [None] * prod(shape))
        return self.memory[tensor]

    def locate(self, tensor: Tensor, index: Index, known: Known, mode: str) -> tuple[list[Any], int]:
        array, position, length = self.array(tensor), 0, 1
        for part, extent in zip(index, array.shape, strict=True):
            length *= extent
            if part is not JOINED:
                if not 0 <= (subscript := self.value(part, known)) < length:
                    expect(False, f"the subscript {subscript} is out of bounds, unchecked", tensor[index])
                position, length = position * length + subscript, 1
        for race in self.races:
            race.touch(array, position, mode)
        return array.elements, position

    def value(self, node: Expr, known: Known) -> Any:
        if (value := known.get(node)) is None:
            value = known[node] = self.evaluate(node, known)
        return value

    def evaluate(self, node: Expr, known: Known) -> Any:
        if isinstance(node, Apply):
            if node.op == "custom":
                return self.value(node.args[0], known)
            return self.applied(node.op, [self.value(arg, known) for arg in node.args], node.args[0].dtype, node.dtype)
        if isinstance(node, Load):
            elements, position = self.locate(node.tensor, node.args, known, LOAD)
            expect((element := elements[position]) is not None, "an element is read before it is written", node)
            return element
        match node:
            case Const(value):
                return SCALARS[node.dtype](value) if node.dtype in FLOATS else value
            case Affine():
                parts = zip(node.args, node.scales, strict=True)
                return convert(node.offset + sum(scale * self.value(arg, known) for arg, scale in parts), INT)
            case Select(condition, then, otherwise):
                return self.value(then if self.value(condition, known) else otherwise, known)
            case Require(ok, value):
                self.check(ok, node.fault, node.details, known)
                return self.value(value, known)
        return self.variables[node]

    def applied(self, op: str, operands: Iterable[Any], dtype: str, result_type: str) -> Any:
        is_float = dtype in FLOATS
        self.operations += is_float
        result = OPERATORS[op].value(*(operands if is_float else map(SCALARS[dtype], operands)))
        if result_type in FLOATS:
            return SCALARS[result_type](result)
        return convert(result.item() if isinstance(result, np.generic) else result, result_type)

    def check(self, ok: Expr, fault: Fault, details: Iterable[Expr], known: Known) -> None:
        if not self.value(ok, known):
            raise fault.error(self.value(detail, known) for detail in details)

    def run(self, block: Block) -> None:
        """A value is `known` until a statement writes what it was computed from."""
        known: Known = {}
        for statement in block:
            self.execute(statement, known)
            if len(block) > 1:
                known = {node: x for node, x in known.items() if node.tensors.isdisjoint(statement.writes)}

    def execute(self, statement: Statement, known: Known) -> None:
        match statement:
            case Store(tensor, index, Load() as source, None) if tensor.origin is source.tensor.origin:
                # A copy in another layout may take along elements that are never written, or used.
                there, at = self.locate(source.tensor, source.args, known, LOAD)
                elements, position = self.locate(tensor, index, known, ASSIGN)
                elements[position] = there[at]
            case Store(tensor, index, value, combine):
                elements, position = self.locate(tensor, index, known, combine or ASSIGN)
                new = self.value(value, known)
                if combine and elements[position] is None:
                    return  # it stays unset, and may not be read: threads merge whole copies of a tensor set in part
                if combine:
                    new = self.applied(combine, (elements[position], new), tensor.dtype, tensor.dtype)
                elements[position] = new
            case Check(ok, fault, details):
                self.check(ok, fault, details, known)
            case Call(Closure(record=Callee(expansion=expand))) if expand:
                self.run(expand(statement, lambda extent: self.value(extent, {})) or ())
            case Call(callee, arguments, results):
                computed = [np.empty(self.array(result).shape, result.dtype) for result in results]
                compute(callee, [self.array(argument).numpy() for argument in arguments], computed)
                self.memory |= {t: Array.of(t, array) for t, array in zip(results, computed, strict=True)}
            case If(condition, body) if self.value(condition, known):
                self.run(body)
            case For() | Loop():
                for _ in self.steps(statement):
                    self.run(statement.body)

    def values_of(self, loop: For | Loop) -> Sequence[int]:
        values = range(self.value(loop.start, {}), self.value(loop.stop, {}))
        return values[::-1] if loop.reverse else values

    def steps(self, loop: For | Loop) -> Iterator[None]:
        """Yields whenever the body is to run. Lanes may combine into one element, but threads may not."""
        is_parallel = isinstance(loop, For) and (loop.threaded or loop.lanes > 1)
        race = Race(loop, (LOAD,) if isinstance(loop, For) and loop.threaded else (LOAD, *COMBINES))
        values, steps = self.values_of(loop), 0
        self.races += [race] * is_parallel
        for value in values:
            race.runner = self.variables[loop.var] = value
            for local in loop.locals:
                self.memory.pop(local, None)
            yield
            steps += 1
            if isinstance(loop, Loop):
                goes_on = loop.condition is None or self.value(loop.condition, {})
                self.memory |= {carry.state: self.array(carry.next) for carry in loop.carries}
                if not goes_on:
                    break
        del self.races[len(self.races) - is_parallel :]
        if isinstance(loop, Loop) and loop.count:
            self.array(loop.count).elements[0] = steps
