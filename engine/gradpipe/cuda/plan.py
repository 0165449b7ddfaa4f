"""A mapped program as kernels and the host's plan, a Python function that queues them.

The plan calls the methods of a `Run`. It waits for the device only where it reads from it: for a loop's stop
condition, or for a count or a range that a kernel worked out.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.kernels import Kernel, print_kernel
from gradpipe.cuda.nodes import BLOCKS, OUT_OF_ROOM, Launch, Let, Preset, Room, divided_up
from gradpipe.cuda.source import Source
from gradpipe.ir.dtypes import BYTES, INTEGERS
from gradpipe.ir.expr import Const, Expr, Fault, Load, Require, Tensor, Var, nodes, ordered, union
from gradpipe.ir.rewrite import Index
from gradpipe.ir.statements import Block, Call, Check, For, If, Loop, Program, Statement, Store, walk, writes

WORD = 8
OUT_OF_ROOM_NUMBER = 1


@dataclass(frozen=True)
class Plan:
    """`source` defines `plan(run)`, which returns the outputs and then the notices' flags.

    A run starts with a copy of `frame`: the status, then a word for each scalar on the device. So one copy takes the
    scalar inputs over, each a (parameter, word) in `scalars`, and one brings back the status and the scalar results.
    """

    source: str
    kernels: tuple[Kernel, ...]
    frame: tuple[int, ...]
    scalars: tuple[tuple[int, int], ...]
    faults: tuple[Fault, ...]
    notices: tuple[str, ...]


def print_plan(program: Program, geometry: Geometry, careful: bool) -> Plan:
    source = PlanSource(program, geometry, careful)
    source.block(program.body, writes(program.body), frozenset(program.results))
    results = [f"run.result({source.located(result)}, {result.dtype!r})" for result in program.results]
    source.line(f"return [{', '.join(results)}]")
    details = most_details(program.body)
    scalars = [
        (position, 1 + details + source.words[tensor])
        for tensor, position in source.inputs.items()
        if tensor in source.words
    ]
    lines = ["def plan(run):", f"    scalars = run.frame + {WORD * (1 + details)}", *source.prologue, *source.lines]
    return Plan(
        "\n".join(lines) + "\n",
        tuple(source.kernels),
        (0,) * (1 + details) + tuple(source.presets.get(word, 0) for word in source.words.values()),
        tuple(scalars),
        tuple(source.faults),
        tuple(notice.text for notice in program.notices),
    )


def most_details(block: Block) -> int:
    statements = list(walk(block))
    parts = nodes(*(part for statement in statements for part in statement.expressions()))
    return max((len(each.details) for each in (*statements, *parts) if isinstance(each, Check | Require)), default=0)


def host_statements(block: Block) -> Iterable[Statement]:
    for statement in block:
        if not isinstance(statement, Launch):
            yield statement
            yield from host_statements(statement.children())


class PlanSource(Source):
    """A tensor's name holds its address on the device, or for those `on_host`, its value."""

    def __init__(self, program: Program, geometry: Geometry, careful: bool) -> None:
        super().__init__(careful, {OUT_OF_ROOM: OUT_OF_ROOM_NUMBER})
        self.geometry = geometry
        self.inputs = {parameter.tensor: position for position, parameter in enumerate(program.parameters)}
        self.sizes = {
            extent: f"run.arguments[{position}].shape[{axis}]"
            for position, parameter in enumerate(program.parameters)
            for axis, extent in enumerate(parameter.extents)
        } | {BLOCKS: "run.blocks"}
        statements = list(host_statements(program.body))
        self.on_host = frozenset(
            [tensor for tensor in self.inputs if tensor.dtype in INTEGERS and not tensor.shape]
            + [statement.tensor for statement in statements if type(statement) is Store]
            + [statement.count for statement in statements if isinstance(statement, Loop) and statement.count]
        )
        self.shared = union(launch.shared for launch in walk(program.body) if isinstance(launch, Launch))
        self.prologue: list[str] = []
        self.names: dict[Tensor | Var, str] = {}
        self.words: dict[Tensor, int] = {}
        self.presets: dict[int, int] = {}
        self.kernels: dict[Kernel, int] = {}

    def variable(self, var: Var) -> str:
        if var not in self.names:
            self.names[var] = self.fresh("n")
            self.prologue.append(f"    {self.names[var]} = {self.sizes[var]}")
        return self.names[var]

    def name(self, tensor: Tensor) -> str:
        if tensor not in self.names:
            name = self.names[tensor] = self.fresh("a")
            if tensor in self.on_host:
                start = f"int(run.arguments[{self.inputs[tensor]}])" if tensor in self.inputs else "0"
                self.prologue.append(f"    {name} = {start}")
            elif not tensor.shape:
                self.words[tensor] = len(self.words)
                self.prologue.append(f"    {name} = scalars + {WORD * self.words[tensor]}")
            elif tensor in self.inputs:
                self.prologue.append(f"    {name} = run.input({self.inputs[tensor]})")
        return self.names[tensor]

    def located(self, tensor: Tensor) -> str:
        return f"{self.name(tensor)}, [{', '.join(map(self.value, tensor.shape))}]"

    def is_free(self, load: Load) -> bool:
        return load.tensor in self.on_host

    def load(self, tensor: Tensor, index: Index) -> str:
        if tensor in self.on_host:
            return self.name(tensor)
        return self.assign(f"run.read({self.name(tensor)}, {self.offset(tensor, index)}, {tensor.dtype!r})")

    def fail(self, number: int, details: list[str]) -> None:
        self.line(f"run.fail({number}, [{', '.join(details)}])")

    def block(self, block: Block, owned: Iterable[Tensor], kept: frozenset[Tensor] = frozenset()) -> None:
        """Each owned array lives from its first use to its last, or on if it is `kept`."""
        arrays = {tensor for tensor in owned if tensor.shape and tensor not in self.shared}
        touched = [ordered((statement.reads | statement.writes) & arrays) for statement in block]
        first = {tensor: position for position, tensors in reversed(list(enumerate(touched))) for tensor in tensors}
        last = {tensor: position for position, tensors in enumerate(touched) for tensor in tensors}
        for position, statement in enumerate(block):
            ending = [tensor for tensor in touched[position] if last[tensor] == position and tensor not in kept]
            inner = [tensor for tensor in ending if first[tensor] == position and isinstance(statement, If)]
            for tensor in touched[position]:
                if first[tensor] == position and tensor not in inner:
                    extents = "".join(f", {self.value(extent)}" for extent in tensor.shape)
                    self.line(f"{self.name(tensor)} = run.allocate({BYTES[tensor.dtype]}{extents})")
            self.statement(statement, inner)
            self.release(tensor for tensor in ending if tensor not in inner)

    def release(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.line(f"run.release({self.name(tensor)})")

    def statement(self, statement: Statement, owned: list[Tensor]) -> None:
        match statement:
            case Launch():
                self.launch(statement)
            case Call(callee, arguments, results):
                lists = (", ".join(map(self.passed_to_host, tensors)) for tensors in (arguments, results))
                self.line(f"run.call({callee!r}, [{next(lists)}], [{next(lists)}])")
            case Room(var, guess, number):
                self.known[var] = self.assign(f"run.rooms.setdefault({number}, {self.value(guess)})")
            case Let(var, value):
                self.known[var] = self.assign(self.value(value)) if value.tensors else self.value(value)
            case Preset(tensor, _, Const(number)):
                self.name(tensor)
                self.presets[self.words[tensor]] = int.from_bytes(np.array(number, tensor.dtype).tobytes(), "little")
            case Store(tensor, _, value):
                self.line(f"{self.name(tensor)} = {self.value(value)}")
            case Check(ok, fault, details):
                self.check(ok, fault, details)
            case If(condition, body):
                with self.indented(f"if {self.value(condition)}"):
                    self.block(body, owned)
            case For() | Loop():
                self.loop(statement)
        self.forget(statement.writes)

    def passed_to_host(self, tensor: Tensor) -> str:
        return f"({self.located(tensor)}, {tensor.dtype!r}, {tensor in self.on_host})"

    def launch(self, launch: Launch) -> None:
        kernel, passed = print_kernel(launch, self.geometry, self.on_host, self.careful, self.faults)
        blocks = self.value(divided_up(launch.stop * launch.size, self.geometry.block))
        arguments = "".join(f", {self.argument(argument)}" for argument in passed)
        self.line(f"run.launch({self.kernels.setdefault(kernel, len(self.kernels))}, {blocks}{arguments})")

    def argument(self, passed: Tensor | Expr) -> str:
        return self.name(passed) if isinstance(passed, Tensor) else self.value(passed)

    def loop(self, loop: For | Loop) -> None:
        carries, condition, count = (
            (loop.carries, loop.condition, loop.count) if isinstance(loop, Loop) else ((), None, None)
        )
        # Sizes that are on the device are read now, so that no step has to wait for them.
        shapes = union(extent.tensors for tensor in loop.reads | loop.writes for extent in tensor.shape)
        for size in ordered(shapes - loop.writes):
            if not size.shape:
                self.value(size[()])
        steps = f"range({self.value(loop.start)}, {self.value(loop.stop)})"
        if count:
            self.line(f"{self.name(count)} = 0")
        self.forget(loop.writes.union(loop.locals))
        counter = self.fresh("i")
        with self.indented(f"for {counter} in {f'reversed({steps})' if loop.reverse else steps}"):
            self.known[loop.var] = counter
            tested = frozenset() if condition is None else condition.tensors.intersection(loop.locals)
            kept = tested.union(carry.next for carry in carries)
            self.block(loop.body, loop.locals, kept)
            goes_on = None if condition is None else self.value(condition)
            if count:
                self.line(f"{self.name(count)} += 1")
            for carry in carries:
                state, following = self.name(carry.state), self.name(carry.next)
                self.line(f"{state}, {following} = {following}, {state}")
            self.release(tensor for tensor in ordered(kept) if tensor.shape)
            if goes_on:
                with self.indented(f"if not {goes_on}"):
                    self.line("break")
