"""A launch as the source of a function for `cuda.jit`."""

from dataclasses import dataclass

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.nodes import BLOCK, LANE, ONE, TEAM, THREAD, Barrier, Launch, Let, Strided, Vote, is_sticky, volume
from gradpipe.cuda.source import Source, literal, stored_as
from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT, convert, identity
from gradpipe.ir.expr import Const, Expr, Fault, Load, Tensor, Var
from gradpipe.ir.rewrite import Index, locals_in
from gradpipe.ir.statements import Block, Check, For, If, Loop, Store, may_fail

VALUE = "value"


@dataclass(frozen=True)
class Kernel:
    """`source` defines `kernel`. Each parameter is an `int64` `VALUE`, or points to elements of the type named.

    The first points to the run's status: the number of its fault, or 0, and then that fault's details.
    """

    source: str
    parameters: tuple[str, ...]
    threads: int


def print_kernel(
    launch: Launch, geometry: Geometry, on_host: frozenset[Tensor], careful: bool, faults: dict[Fault, int]
) -> tuple[Kernel, list[Tensor | Expr]]:
    """The kernel, and what to pass it after the status."""
    source = KernelSource(launch, geometry, on_host, careful, faults)
    source.block(launch.body)
    names = ", ".join(["status", *source.arguments.values()])
    # Later kernels rely on the checks of earlier ones, so after a fault they must not run.
    lines = [f"def kernel({names}):", "    if status[0] != 0:", "        return", *source.prologue, *source.lines]
    types = [stored_as(argument.dtype) if isinstance(argument, Tensor) else VALUE for argument in source.arguments]
    threads = 1 if launch.stop is ONE and launch.size is ONE and not launch.shared else geometry.block
    return Kernel("\n".join(lines) + "\n", (INT, *types), threads), list(source.arguments)


class KernelSource(Source):
    def __init__(
        self, launch: Launch, geometry: Geometry, on_host: frozenset[Tensor], careful: bool, faults: dict[Fault, int]
    ) -> None:
        super().__init__(careful, faults)
        self.launch, self.geometry, self.on_host = launch, geometry, on_host
        self.private = frozenset(locals_in([launch]))
        self.may_fault = may_fail(launch)
        self.prologue: list[str] = []
        self.arguments: dict[Tensor | Expr, str] = {}
        self.declared: dict[Tensor | Expr, str] = {}

    def argument(self, passed: Tensor | Expr) -> str:
        if passed not in self.arguments:
            self.arguments[passed] = self.fresh("a" if isinstance(passed, Tensor) else "n")
        return self.arguments[passed]

    def declare(self, subject: Tensor | Expr, letter: str, text: str) -> str:
        """A name that is set at the top of the kernel."""
        if subject not in self.declared:
            self.declared[subject] = self.fresh(letter)
            self.prologue.append(f"    {self.declared[subject]} = {text}")
        return self.declared[subject]

    def constant(self, node: Const) -> str:
        text = super().constant(node)
        return self.declare(node, "c", text) if node.dtype in FLOATS else text

    def variable(self, var: Var) -> str:
        if var is THREAD or var is BLOCK:
            return self.declare(var, "i", f"int64(cuda.{'threadIdx' if var is THREAD else 'blockIdx'}.x)")
        if var is TEAM:
            return self.value((BLOCK * self.geometry.block + THREAD) // self.launch.size)
        return self.value(THREAD & (self.launch.size - 1)) if var is LANE else self.argument(var)

    def is_register(self, tensor: Tensor) -> bool:
        return tensor in self.private and not tensor.shape

    def is_free(self, load: Load) -> bool:
        return not load.args and (load.tensor in self.private or load.tensor not in self.launch.writes)

    def memory(self, tensor: Tensor) -> str:
        if self.is_register(tensor):
            return self.declare(tensor, "r", literal(convert(0, tensor.dtype), tensor.dtype))
        if tensor in self.private or tensor in self.launch.shared:
            space, length = "local" if tensor in self.private else "shared", max(volume(tensor.shape).bounds[1], 1)
            return self.declare(tensor, "m", f"cuda.{space}.array({length}, {stored_as(tensor.dtype)})")
        return self.argument(tensor)

    def load(self, tensor: Tensor, index: Index) -> str:
        if tensor in self.on_host:
            return self.argument(tensor[()])
        if self.is_register(tensor):
            return self.memory(tensor)
        array, offset = self.memory(tensor), self.offset(tensor, index)
        is_constant = tensor not in self.private and tensor not in self.launch.writes
        text = f"fetch({array}, {offset})" if is_constant else f"{array}[{offset}]"
        text = text if tensor.dtype in FLOATS else f"{text} != 0" if tensor.dtype == BOOL else f"int64({text})"
        return self.declare(tensor[()], "s", text) if is_constant and not index else self.assign(text)

    def fail(self, number: int, details: list[str]) -> None:
        """Of several threads, the first to fail reports. One that has left holds up no barrier."""
        with self.indented(f"if claim(status, {number})"):
            for position, detail in enumerate(details, 1):
                self.line(f"status[{position}] = {detail}")
        self.line("cuda.threadfence()")
        self.line("return")

    def block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Store():
                    self.store(statement)
                case Check(ok, fault, details):
                    self.check(ok, fault, details)
                case If(condition, body):
                    with self.indented(f"if {self.value(condition)}"):
                        self.block(body)
                case For() | Loop():
                    self.loop(statement)
                case Let(var, value):
                    self.known[var] = self.value(value)
                case Barrier():
                    self.barrier(statement)

    def store(self, store: Store) -> None:
        tensor, index, combine = store.tensor, store.index, store.combine
        value = build.cast(store.value, tensor.dtype)
        if not (combine and tensor in self.launch.atomic):
            self.write(tensor, index, build.apply(combine, tensor[index], value) if combine else value)
        elif is_sticky(store):
            with self.indented(f"if {self.value(build.apply('ne', store.value, identity(combine, tensor.dtype)))}"):
                self.write(tensor, index, value)
        else:
            offset, term = self.offset(tensor, index), self.value(value)
            self.line(f"atomic_{combine}({self.memory(tensor)}, {offset}, {tensor.dtype}({term}))")
        self.forget([tensor])

    def write(self, tensor: Tensor, index: Index, value: Expr) -> None:
        if self.is_register(tensor):
            self.line(f"{self.memory(tensor)} = {self.value(value)}")
            return
        offset, text = self.offset(tensor, index), self.value(value)
        text = text if tensor.dtype in (INT, *FLOATS) else f"{stored_as(tensor.dtype)}({text})"
        self.line(f"{self.memory(tensor)}[{offset}] = {text}")

    def loop(self, loop: For | Loop) -> None:
        """With `while`, since numba's `range` divides to count its steps."""
        start, stop = (self.settled(bound, loop) for bound in (loop.start, loop.stop))
        step = self.value(loop.step) if isinstance(loop, Strided) else "1"
        counter = self.fresh("i")
        self.line(f"{counter} = {stop if loop.reverse else start}")
        self.forget(loop.writes.union(loop.locals))
        with self.indented(f"while {counter} {f'> {start}' if loop.reverse else f'< {stop}'}"):
            if loop.reverse:
                self.line(f"{counter} -= 1")
            self.known[loop.var] = counter
            self.block(loop.body)
            if isinstance(loop, Loop) and loop.condition is not None:
                with self.indented(f"if not {self.value(loop.condition)}"):
                    self.line("break")
            if not loop.reverse:
                self.line(f"{counter} += {step}")

    def settled(self, bound: Expr, loop: For | Loop) -> str:
        """A bound is evaluated once, even if it is a register that the loop changes."""
        name = self.value(bound)
        return name if bound.tensors.isdisjoint(loop.writes) else self.assign(name)

    def barrier(self, barrier: Barrier) -> None:
        if isinstance(barrier, Vote):
            self.line(f"{self.memory(barrier.result)} = cuda.syncthreads_or(int32({self.value(barrier.ballot)})) != 0")
            self.forget([barrier.result])
        else:
            self.line("cuda.syncthreads()")
        if self.may_fault:
            # A thread that failed has left its share undone, and its check unmet.
            with self.indented("if has_failed(status)"):
                self.line("return")
        self.forget(self.launch.writes)
