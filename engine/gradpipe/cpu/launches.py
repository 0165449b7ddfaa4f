"""Running the parts of a kernel on numba's threading layer, whose `parallel_for` calls a ufunc's inner loop."""

from enum import IntEnum

from gradpipe.cpu import ir
from gradpipe.cpu.frame import ALONE, NEEDS_THREADS, Word
from gradpipe.cpu.function import Function, Unit
from gradpipe.cpu.instructions import Builder
from gradpipe.cpu.ir import I32, I64, POINTER
from gradpipe.cpu.subnormals import subnormals_flushed


class Context(IntEnum):
    """The first words of what a kernel is given, which the launch fills in."""

    KERNEL = 0
    FRAME = 1
    PARTS = 2
    NEXT_PART = 3


def launch(f: Function, kernel: ir.Function, context: ir.Value, parts: ir.Value) -> None:
    b = f.b
    with b.if_else(b.icmp_signed("==", parts, I64(1))) as (alone, together):
        with alone:
            b.call(kernel, [f.frame, context, I64(0), I64(0)])
        with together:
            b.call(f.unit.module.functions.get("launch") or emit_launch(f.unit), [context, kernel, f.frame, parts])


def emit_launch(unit: Unit) -> ir.Function:
    function = unit.internal("launch", POINTER, POINTER, POINTER, I64)
    context, kernel, frame, parts = function.args
    b = Builder(function, unit.processor.features)
    address, threads = b.word(frame, Word.PARALLEL_FOR), b.word(frame, Word.THREADS)
    with b.if_then(b.icmp_signed("==", address, I64(0)), likely=False):
        b.store(I64(NEEDS_THREADS), b.element(frame, I64, Word.FAULT))
        b.ret_void()
    for position, word in zip(Context, (kernel, frame, parts, threads), strict=True):
        b.store(word, b.element(context, I64, position))
    # One "array" that starts at 0 with a stride of 1: its address is the number of the thread. It has an
    # element for each thread, however few the parts: `workqueue` gives all of a shorter one to its last thread.
    arguments = b.variable(I64, 3)
    pointers = [b.element(arguments, I64, position) for position in range(3)]
    for pointer, word in zip(pointers, (I64(0), threads, I64(1)), strict=True):
        b.store(word, pointer)
    worker = emit_worker(unit)
    with b.if_else(b.icmp_signed("==", address, I64(ALONE))) as (in_turn, at_once):
        with in_turn:
            b.call(worker, [*pointers, context])
        with at_once:
            parallel_for = b.word(frame, Word.PARALLEL_FOR, POINTER)
            b.call(parallel_for, [worker, *pointers, context, I64(0), I64(1), b.trunc(threads, I32)])
    b.ret_void()
    return function


def emit_worker(unit: Unit) -> ir.Function:
    """A thread runs the part of its own number, and then whichever is next, until none is left."""
    worker = unit.internal("worker", POINTER, POINTER, POINTER, POINTER)
    arrays, lengths, _, context = worker.args
    b = Builder(worker, unit.processor.features)
    kernel, frame = b.word(context, Context.KERNEL, POINTER), b.word(context, Context.FRAME, POINTER)
    first, parts = b.word(arrays, 0), b.word(context, Context.PARTS)
    stop = b.intrinsic("smin", b.add(first, b.word(lengths, 0)), parts)
    with b.if_then(b.icmp_signed("<", first, stop)), subnormals_flushed(b, unit.processor):  # noqa: SIM117
        with b.repeat(first, stop, 1) as thread:
            part, turn, done = b.variable(I64), b.append_basic_block(), b.append_basic_block()
            b.store(thread, part)
            b.branch(turn)
            b.position_at_end(turn)
            b.call(kernel, [frame, context, b.load(part, typ=I64), thread])
            counter = b.element(context, I64, Context.NEXT_PART)
            following = b.instruction(I64, f"atomicrmw add {counter.typed}, i64 1 monotonic")
            b.store(following, part)
            b.cbranch(b.icmp_signed("<", following, parts), turn, done)
            b.position_at_end(done)
    b.ret_void()
    return worker
