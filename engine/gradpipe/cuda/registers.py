"""Rewrites within one thread: state as plain copies, scalars in registers, and long sums in runs."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from gradpipe.cuda.nodes import ONE, ZERO, Strided, has_barrier
from gradpipe.cuda.ownership import Accesses
from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOAT32
from gradpipe.ir.expr import Tensor, Var, ordered, union
from gradpipe.ir.rewrite import Place, locals_in, map_statements, relocate
from gradpipe.ir.statements import Block, For, If, Loop, Statement, Store, copy, reads, stores, walk, writes
from gradpipe.passes.memory.registers import start_of

# Gives a loop's replacement, and adds any new locals to the list.
LoopRule = Callable[[For | Loop, list[Tensor]], Block]


def without_carries(block: Iterable[Statement]) -> Block:
    """A thread can't swap buffers, so each step ends by copying its next state."""

    def rule(loop: Statement) -> Block:
        if not isinstance(loop, Loop):
            return (loop,)
        goes_on = Tensor("goes_on", BOOL)
        body = (
            *loop.body,
            *([] if loop.condition is None else [Store(goes_on, (), loop.condition)]),
            *([Store(loop.count, (), loop.var - loop.start + 1)] if loop.count else []),
            *(statement for carry in loop.carries for statement in copy(carry.state, carry.next)),
        )
        counting = (Store(loop.count, (), ZERO),) if loop.count else ()
        if loop.condition is None:
            return (*counting, For(loop.var, loop.start, loop.stop, body, loop.locals, loop.reverse))
        owned = (*loop.locals, goes_on)
        return (*counting, Loop(loop.var, loop.start, loop.stop, body, owned, loop.reverse, condition=goes_on[()]))

    return map_statements(block, rule)


def register(total: Tensor) -> Place:
    return lambda index: (total, ())


def scalar_like(tensor: Tensor) -> Tensor:
    return replace(tensor, shape=())


def scalars_in_registers(block: Block) -> tuple[Block, tuple[Tensor, ...]]:
    """The block with the scalars that it writes held in new locals. One that gives a shape stays in memory."""
    touched = (reads(block) | writes(block)).union(locals_in(block))
    sizes = union(extent.tensors for tensor in touched for extent in tensor.shape)
    held = {tensor: scalar_like(tensor) for tensor in ordered(writes(block) - sizes) if not tensor.shape}
    before = (Store(local, (), tensor[()]) for tensor, local in held.items() if not is_set_first(tensor, block))
    after = (Store(tensor, (), local[()]) for tensor, local in held.items())
    moved = relocate(block, {tensor: register(local) for tensor, local in held.items()})
    return (*before, *moved, *after), tuple(held.values())


def is_set_first(tensor: Tensor, block: Block) -> bool:
    first = next(statement for statement in block if tensor in statement.reads | statement.writes)
    return isinstance(first, Store) and not first.combine and tensor not in first.reads


def map_loops(block: Block, rule: LoopRule, owned: list[Tensor]) -> Block:
    """Replace each outermost loop. `owned` gets the locals that this adds."""
    result: list[Statement] = []
    for statement in block:
        match statement:
            case If(condition, body):
                result.append(If(condition, map_loops(body, rule, owned)))
            case For() | Loop():
                result += rule(statement, owned)
            case _:
                result.append(statement)
    return tuple(result)


def within_body(loop: For | Loop, rule: LoopRule) -> Statement:
    owned = list(loop.locals)
    body = map_loops(loop.body, rule, owned)
    return replace(loop, body=body, locals=tuple(owned))


def blocked(block: Block, run: int, owned: list[Tensor], spared: Collection[Tensor]) -> Block:
    """A long innermost loop sums `float32` terms a run at a time, so that its error grows slowly."""

    def rule(loop: For | Loop, added: list[Tensor]) -> Block:
        is_innermost = not any(isinstance(inner, For | Loop) for inner in walk(loop.body))
        is_long = (loop.stop - loop.start).bounds[1] > run
        if isinstance(loop, Loop) or loop.reverse or has_barrier(loop) or not (is_innermost and is_long):
            return (within_body(loop, rule),)
        accesses = Accesses(loop)
        others = {*spared, *(store.tensor for store in stores(loop.body) if store.value.dtype != FLOAT32)}
        sums = [t for t in ordered(loop.writes - others) if not t.shape and accesses.combiner(t) == "add"]
        if not sums:
            return (loop,)
        runs = {total: replace(total, dtype=FLOAT32) for total in sums}
        step = loop.step if isinstance(loop, Strided) else ONE
        first = Var(f"first_{loop.var.name}", loop.var.bounds)
        stop = first + build.minimum(loop.stop - first, run * step)
        body = (
            *(start_of(part, "add") for part in runs.values()),
            *relocate([replace(loop, start=first, stop=stop)], {t: register(part) for t, part in runs.items()}),
            *(Store(total, (), part[()], "add") for total, part in runs.items()),
        )
        return (Strided(first, loop.start, loop.stop, body, tuple(runs.values()), step=run * step),)

    return map_loops(block, rule, owned)
