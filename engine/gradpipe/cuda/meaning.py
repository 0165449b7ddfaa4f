"""What a mapped program means, and the rules that it keeps: the IR's interpreter and verifier, for launches."""

from collections.abc import Iterator, Sequence
from math import nan

from gradpipe.cuda.geometry import Geometry
from gradpipe.cuda.nodes import (
    BLOCK,
    LANE,
    TEAM,
    THREAD,
    Barrier,
    Launch,
    Let,
    Room,
    Strided,
    Vote,
    has_barrier,
)
from gradpipe.ir import build
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.expr import Tensor
from gradpipe.ir.interpreter import Array, Known, Machine
from gradpipe.ir.statements import Block, For, Loop, Statement
from gradpipe.ir.verifier import Scopes, expect

ROOM = 256  # given to each local whose size the runtime would guess


class DeviceScopes(Scopes):
    def block(self, block: Block, recurrent: frozenset[Tensor]) -> None:
        super().block(block, recurrent)
        self.variables.difference_update(statement.var for statement in block if isinstance(statement, Let))

    def statement(self, statement: Statement, recurrent: frozenset[Tensor]) -> None:
        placed = (BLOCK, THREAD, LANE) if isinstance(statement, Launch) else ()
        self.variables.update(placed)
        super().statement(statement, recurrent)
        self.variables.difference_update(placed)
        if isinstance(statement, Let):
            self.variables.add(statement.var)
        if isinstance(statement, Vote):
            self.assigned.add(statement.result)

    def independent(self, loop: For) -> None:
        """Only running its threads shows which of them a store is left to."""


class Host(Machine):
    """Runs the blocks of a launch one after another, and the threads of each in turn from barrier to barrier."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry

    def values_of(self, loop: For | Loop) -> Sequence[int]:
        return super().values_of(loop)[:: self.value(loop.step, {}) if isinstance(loop, Strided) else 1]

    def execute(self, statement: Statement, known: Known) -> None:
        if isinstance(statement, Let):
            self.variables[statement.var] = ROOM if isinstance(statement, Room) else self.value(statement.value, known)
        elif isinstance(statement, Launch):
            self.launch(statement)
        else:
            super().execute(statement, known)

    def launch(self, launch: Launch) -> None:
        size, teams = self.value(launch.size, {}), self.value(launch.stop, {})
        is_alone = build.is_const(launch.stop, 1) and build.is_const(launch.size, 1) and not launch.shared
        width = 1 if is_alone else self.geometry.block
        for block in range(-(-teams * size // width)):
            for tensor in launch.shared:  # idle teams read their part before it is written, and ignore what they find
                elements = self.array(tensor).elements
                elements[:] = [self.value(build.const(nan, tensor.dtype), {})] * len(elements)
            threads = [Thread(self, launch, block, number, size) for number in range(width)]
            running = {thread: thread.until_barriers(launch.body) for thread in threads}
            while waiting := {thread: barrier for thread in threads if (barrier := next(running[thread], None))}:
                expect(len(waiting) == width and len(set(waiting.values())) == 1, "threads part at a barrier", launch)
                if isinstance(vote := waiting[threads[0]], Vote):
                    result = any(thread.value(vote.ballot, {}) for thread in threads)
                    for thread in threads:
                        thread.array(vote.result).elements[0] = result


class Thread(Host):
    def __init__(self, host: Host, launch: Launch, block: int, number: int, size: int) -> None:
        super().__init__(host.geometry)
        self.host, self.private = host, changes(launch).tensors.difference(launch.writes).union(launch.locals)
        team = (block * host.geometry.block + number) // size
        self.variables = host.variables | {BLOCK: block, THREAD: number, TEAM: team, LANE: number % size}

    def array(self, tensor: Tensor) -> Array:
        return super().array(tensor) if tensor in self.private else self.host.array(tensor)

    def until_barriers(self, block: Block) -> Iterator[Barrier]:
        for statement in block:
            if isinstance(statement, Barrier):
                yield statement
            elif not has_barrier(statement):
                self.execute(statement, {})
            elif isinstance(statement, For | Loop):
                for _ in self.steps(statement):
                    yield from self.until_barriers(statement.body)
            elif self.value(statement.expressions()[0], {}):
                yield from self.until_barriers(statement.children())
