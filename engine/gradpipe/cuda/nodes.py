"""The statements that the CUDA target adds to the IR, and small things to build them with.

A *team* is a power of two of adjacent threads, its *lanes*, that work together on one point of a nest. It is
anything from one thread to a whole block.
"""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from math import prod

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, BYTES, FLOAT64, INT
from gradpipe.ir.expr import Apply, Const, Expr, Fault, Load, Require, Tensor, Var, nodes
from gradpipe.ir.records import record
from gradpipe.ir.statements import THREADS, Block, For, Statement, Store, guarded, remembered
from gradpipe.ir.views import is_inside

MOST_POINTS = 2**53
PRIVATE_BYTES = 512  # a local array up to this size lives in its thread's own memory

BLOCKS = THREADS  # how many blocks the device holds at once
BLOCK, THREAD = Var("block", (0, 2**31)), Var("thread", (0, 1023))
TEAM, LANE = Var("team", (0, 2**40)), Var("lane", (0, 1023))
ZERO, ONE = build.const(0), build.const(1)

OUT_OF_ROOM = Fault("too_large", "Local tensor {} needs {} elements.", "")


@record
class Launch(For):
    """A kernel of `stop` teams, each of `size` lanes. Every thread runs the body, with `locals` of its own.

    The last block is filled up with teams past `stop`. Stores that combine into the `atomic` tensors may collide.
    Each block has its own `shared` tensors.
    """

    _: KW_ONLY
    size: Expr
    atomic: frozenset[Tensor] = frozenset()
    shared: frozenset[Tensor] = frozenset()


@record
class Strided(For):
    """`for var in range(start, stop, step)`."""

    _: KW_ONLY
    step: Expr


@record
class Barrier(Statement):
    """Waits for the block's other threads, whose writes can then be read."""

    def expressions(self) -> tuple[Expr, ...]:
        return ()


@record
class Vote(Barrier):
    """A barrier that sets the local `result` if `ballot` holds in any thread of the block."""

    result: Tensor
    ballot: Expr


@record
class Let(Statement):
    """Names a value for the statements that follow."""

    var: Var
    value: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)


@record
class Room(Let):
    """A guess at the size of a local that only the device knows.

    A thread that needs more fails with `OUT_OF_ROOM` and this `number`, and the run starts again with more.
    """

    number: int


@record
class Preset(Store):
    """A scalar's first value, a constant, which goes to the device with the inputs and needs no kernel."""


def named(name: str, value: Expr, setup: list[Statement]) -> Expr:
    """A variable for a value that the host computes, with a statement added to `setup`. A shape may use it."""
    if isinstance(value, Const):
        return value
    var = Var(name, value.bounds)
    setup.append(Let(var, value))
    return var


def trips(loop: For) -> Expr:
    return build.trip_count(loop.start, loop.stop)


def volume(extents: Iterable[Expr]) -> Expr:
    """A product that stops at `MOST_POINTS`, where integers would wrap. No run gets that far."""
    lengths = [build.maximum(extent, 0) for extent in extents]
    if len(lengths) == 1 or prod(length.bounds[1] for length in lengths) <= MOST_POINTS:
        return build.minimum(build.product(lengths), MOST_POINTS)
    total: Expr = build.const(1, FLOAT64)
    for length in lengths:
        total = total * build.cast(length, FLOAT64)
    return between(build.cast(total, INT), 0, MOST_POINTS)


def between(value: Expr, low: Expr | int, high: Expr | int) -> Expr:
    return build.maximum(build.minimum(value, high), low)


def divided_up(total: Expr, part: Expr | int) -> Expr:
    return (total + part - 1) // part


def unflatten(point: Expr, loops: Sequence[For]) -> dict[Var, Expr]:
    """The loops' variables at a position in their box. The last loop moves fastest."""
    values = {}
    for loop in reversed(loops[1:]):
        length = build.maximum(trips(loop), 1)
        values[loop.var], point = loop.start + point % length, point // length
    return values | {loop.var: loop.start + point for loop in loops[:1]}


def if_inside(store: Store) -> Block:
    """For a store that has left the loops and conditions which kept its index in bounds."""
    return guarded(is_inside(store.index, store.tensor.shape), store)


def is_sticky(store: Store) -> bool:
    """Whether every term that changes anything sets the same value, so that colliding stores need no atomics.

    That holds for `any`, for `all`, and for the sum of `0 * x` that looks for NaN.
    """
    match store.combine, store.value:
        case "add", Apply("mul", (Const(0), _)):
            return True
    return store.combine is not None and store.tensor.dtype == BOOL


def has_atomics(tensor: Tensor) -> bool:
    return tensor.dtype == BOOL or BYTES[tensor.dtype] >= 4


def is_private(local: Tensor) -> bool:
    size = volume(local.shape)
    fixed = all(isinstance(extent, Const) for extent in local.shape)
    return fixed and size.bounds[1] * BYTES[local.dtype] <= PRIVATE_BYTES


def is_harmless(*roots: Expr) -> bool:
    """Whether these can be evaluated anywhere: they read no array and can't fail."""
    return not any(isinstance(node, Require) or (isinstance(node, Load) and node.args) for node in nodes(*roots))


@remembered
def has_barrier(statement: Statement) -> bool:
    return isinstance(statement, Barrier) or any(map(has_barrier, statement.children()))
