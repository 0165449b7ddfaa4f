"""The meaning of any program, one element at a time. Compiled code is tested against it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir import build
from gradpipe.ir.calls import compute
from gradpipe.ir.dtypes import INT, Number, convert
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Load, Require, Select, Tensor, Var
from gradpipe.ir.statements import GUESSING, THREADS, Block, Call, Check, For, If, Loop, Program, Store
from gradpipe.ir.verifier import expect


def interpret(program: Program, arguments: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """The program's results, given an array for each parameter."""
    machine = Machine()
    for parameter, array in zip(program.parameters, arguments, strict=True):
        machine.memory[parameter.tensor] = np.ma.masked_array(array, mask=False)
        machine.variables |= zip(parameter.extents, array.shape, strict=True)
    machine.run(program.body)
    results = [machine.array(tensor) for tensor in program.results]
    expect(not any(result.mask.any() for result in results), "a result is not written in full", program.results)
    return [result.data for result in results]


class Machine:
    """Elements are masked until written. Reading one, or leaving a tensor, is a bug in the program."""

    def __init__(self) -> None:
        self.memory: dict[Tensor, np.ma.MaskedArray[Any, Any]] = {}
        self.variables: dict[Var, int] = {THREADS: 3, GUESSING: 0}

    def array(self, tensor: Tensor) -> np.ma.MaskedArray[Any, Any]:
        if tensor not in self.memory:
            shape = [max(int(self.value(extent, {})), 0) for extent in tensor.shape]
            self.memory[tensor] = np.ma.masked_array(np.zeros(shape, tensor.dtype), mask=True)
        return self.memory[tensor]

    def position(self, tensor: Tensor, index: tuple[Expr, ...], known: dict[Expr, Number]) -> tuple[int, ...]:
        position = tuple(int(self.value(part, known)) for part in index)
        inside = all(0 <= i < n for i, n in zip(position, self.array(tensor).shape, strict=True))
        expect(inside, f"{position} is out of bounds, unchecked", tensor)
        return position

    def read(self, tensor: Tensor, position: tuple[int, ...]) -> Number:
        array = self.array(tensor)
        expect(not np.ma.getmaskarray(array)[position], f"{position} is read before it is written", tensor)
        element: Number = array.item(position)
        return element

    def value(self, node: Expr, known: dict[Expr, Number]) -> Number:
        if node not in known:
            known[node] = self.evaluate(node, known)
        return known[node]

    def evaluate(self, node: Expr, known: dict[Expr, Number]) -> Number:
        match node:
            case Const(value):
                return value
            case Var():
                return self.variables[node]
            case Load(tensor, index):
                return self.read(tensor, self.position(tensor, index, known))
            case Affine():
                parts = zip(node.args, node.scales, strict=True)
                return convert(node.offset + sum(scale * self.value(arg, known) for arg, scale in parts), INT)
            case Select(condition, then, otherwise):
                return self.value(then if self.value(condition, known) else otherwise, known)
            case Require(ok, value):
                self.run((Check(ok, node.fault, node.details),))
                return self.value(value, known)
            case Apply("custom", (value, _, _)):
                return self.value(value, known)
            case Apply(op, args):
                operands = [self.value(arg, known) for arg in args]
                return convert(build.evaluate(op, operands, args[0].dtype), node.dtype)
        raise AssertionError(type(node).__name__)

    def run(self, block: Block) -> None:
        for statement in block:
            known: dict[Expr, Number] = {}
            match statement:
                case Store(tensor, index, value, combine):
                    position, new = self.position(tensor, index, known), self.value(value, known)
                    if combine:
                        new = build.evaluate(combine, [self.read(tensor, position), new], tensor.dtype)
                    self.array(tensor)[position] = convert(new, tensor.dtype)
                case Check(ok, fault, details) if not self.value(ok, known):
                    raise fault.error(int(self.value(detail, known)) for detail in details)
                case If(condition, body) if self.value(condition, known):
                    self.run(body)
                case Call(callee, arguments, results):
                    compute(callee, [self.array(t).data for t in arguments], [self.array(t).data for t in results])
                    for result in results:
                        self.array(result).mask = False
                case For() | Loop():
                    self.iterate(statement)

    def iterate(self, loop: For | Loop) -> None:
        values = range(int(self.value(loop.start, {})), int(self.value(loop.stop, {})))
        steps = 0
        for self.variables[loop.var] in reversed(values) if loop.reverse else values:  # noqa: B020
            for local in loop.locals:
                self.memory.pop(local, None)
            self.run(loop.body)
            steps += 1
            if isinstance(loop, Loop):
                goes_on = loop.condition is None or self.value(loop.condition, {})
                self.memory |= {carry.state: self.array(carry.next) for carry in loop.carries}
                if not goes_on:
                    break
        if isinstance(loop, Loop) and loop.count:
            self.array(loop.count)[()] = steps
