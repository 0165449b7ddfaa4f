"""A whole program as an LLVM module: one function for its control flow, and one for each kernel."""

from collections import Counter
from dataclasses import replace
from enum import IntEnum

from gradpipe.cpu import ir, storage, streams
from gradpipe.cpu.frame import ALONE, NEEDS_THREADS, Layout, Word
from gradpipe.cpu.function import Function, Unit, Value
from gradpipe.cpu.host import Processor
from gradpipe.cpu.instructions import Builder
from gradpipe.cpu.ir import I32, I64, POINTER, VOID
from gradpipe.cpu.statements import Writer
from gradpipe.cpu.subnormals import subnormals_flushed
from gradpipe.cpu.values import value
from gradpipe.ir.analysis.evaluation import WORTH_STORING, own_cost
from gradpipe.ir.expr import Apply, nodes, ordered
from gradpipe.ir.statements import (
    GUESSING,
    THREADS,
    For,
    Loop,
    Program,
    Statement,
    expressions_in,
    has_threads,
    walk,
    writes,
)
from gradpipe.passes.work import work

ENTRY = "run"
MOST_COPIES = 32  # of one mathematical function
LARGEST_OPTIMISED = 4000  # instructions between kernels, beyond which LLVM's loop passes take quadratic time
MANY_NESTS, WORTH_A_CALL = 16, 100_000  # in a block of rows; and multiplications that a nest may have


class Context(IntEnum):
    """The first words of what a kernel is given. Its variables and the addresses of its tensors follow."""

    FRAME = 0
    PARTS = 1
    NEXT_PART = 2


def emit_module(program: Program, processor: Processor, careful: bool) -> tuple[ir.Module, Layout]:
    """`void run(int64* frame)`, and the layout of its frame."""
    layout = Layout(
        tuple(len(parameter.extents) for parameter in program.parameters),
        tuple(len(output.shape) for output in program.outputs),
        tuple(output.dtype for output in program.outputs),
        tuple(notice.text for notice in program.notices),
        tuple(notice.kind for notice in program.notices),
    )
    sizes = {
        extent: first + 1 + axis
        for parameter, first in zip(program.parameters, layout.parameter_words, strict=False)
        for axis, extent in enumerate(parameter.extents)
    }
    module = ir.Module(processor.triple)
    loops = (statement for statement in walk(program.body) if isinstance(statement, Loop))
    carried = frozenset(tensor for loop in loops for carry in loop.carries for tensor in (carry.state, carry.next))
    final = frozenset(t for t in program.outputs if sum(t in s.reads | s.writes for s in program.body) == 1)
    applied = (node for node in nodes(*expressions_in(program.body)) if isinstance(node, Apply))
    counts = Counter(node.op for node in applied if own_cost(node) >= WORTH_STORING)
    common = frozenset(op for op, count in counts.items() if count > MOST_COPIES)
    sizes |= {THREADS: Word.THREADS, GUESSING: Word.GUESSING}
    unit = Unit(module, processor, layout, careful, sizes, carried, final, common)
    unit.shared_slots = len(program.outputs)
    main = emit_main(unit, program)
    entry = ir.Function(module, ENTRY, VOID, [POINTER])
    b = Builder(entry, processor.features)
    with subnormals_flushed(b, processor):
        b.call(main, entry.args)
    b.ret_void()
    storage.define_thread_slots(module, unit.shared_slots, unit.thread_slots)
    layout = replace(layout, faults=tuple(unit.faults), calls=tuple(unit.calls))
    return module, replace(layout, shared_slots=unit.shared_slots, thread_slots=unit.thread_slots)


def internal(unit: Unit, name: str, *parameters: ir.Type) -> ir.Function:
    return ir.Function(unit.module, name, VOID, parameters, "noinline", "nounwind", internal=True)


def emit_main(unit: Unit, program: Program) -> ir.Function:
    main = internal(unit, "main", POINTER)
    f, layout = Function(unit, main, main.args[0]), unit.layout
    b = f.b
    for position, notice in enumerate(program.notices):
        storage.bind(f, notice.flag, b.element(f.frame, I64, layout.output_words[-1] + position))
    writer = Writer(f, lambda statement: outline(f, statement))

    # An input is bound, and an output allocated, at its first use: its shape may need what comes before.
    inputs = {p.tensor: word for p, word in zip(program.parameters, layout.parameter_words, strict=False)}

    def prepare(statement: Statement) -> None:
        for tensor in sorted(ordered(statement.reads | statement.writes), key=lambda tensor: bool(tensor.shape)):
            if tensor in inputs and tensor not in f.buffers:
                storage.bind_listed(f, tensor, b.element(f.frame, I64, inputs[tensor]))
            elif tensor in program.outputs and tensor not in f.buffers:
                storage.allocate(f, tensor, program.outputs.index(tensor))
                for axis, extent in enumerate(tensor.shape):
                    word = layout.output_words[program.outputs.index(tensor)] + axis
                    b.store(storage.largest(f, extent), b.element(f.frame, I64, word))

    writer.block(program.body, writes(program.body) - set(program.results), before=prepare)
    b.ret_void()
    if sum(len(block.lines) for block in main.blocks) > LARGEST_OPTIMISED and len(unit.kernels) > 1:
        main.attributes.append("optnone")
    return main


def outline(caller: Function, statement: Statement) -> bool:
    """Make a kernel of a nest, unless threads start somewhere inside it."""
    if not isinstance(statement, For) or any(map(has_threads, statement.body)):
        return False
    b = caller.b
    parts = value(caller, statement.stop).base if statement.threaded else I64(1)
    f, context = callee(caller, statement, [caller.frame, parts, b.word(caller.frame, Word.THREADS)])
    with streams.past_the_cache(f, streams.write_once(statement), value):
        if statement.threaded:
            f.variables[statement.var] = Value(f.b.function.args[2])
            apart = set(map(id, nests_apart(statement)))
            Writer(f, lambda nest: id(nest) in apart and outline_nest(f, nest)).block(statement.body, statement.locals)
        else:
            Writer(f).statement(statement)
    kernel = finished(f)
    if statement.threaded:
        launch(caller, kernel, context, parts)
    else:
        b.call(kernel, [caller.frame, context, I64(0), I64(0)])
    caller.leave_if_failed()
    return True


def nests_apart(kernel: For) -> list[For]:
    """The large nests of a long kernel. As functions, those that a deep network repeats are compiled once."""
    blocks = [s for s in kernel.body if isinstance(s, For) and s.lanes <= 1 and len(s.body) > MANY_NESTS]
    nests = [s for block in blocks for s in block.body if isinstance(s, For)]
    return [nest for nest in nests if work((nest,)).bounds[1] > WORTH_A_CALL]


def outline_nest(caller: Function, nest: Statement) -> bool:
    """Its slots come after those that the kernel has taken."""
    b, unit = caller.b, caller.unit
    f, context = callee(caller, nest, [b.element(storage.first_record(caller), I64, 2 * caller.own_slots)])
    f.records = f.b.setup.load(f.b.function.args[1], typ=POINTER)
    with streams.past_the_cache(f, ordered(nest.writes.intersection(caller.misalignment)), value):
        Writer(f).statement(nest)
    unit.thread_slots = max(unit.thread_slots, caller.own_slots + f.own_slots)
    b.call(finished(f), [caller.frame, context, I64(0), caller.b.function.args[3]])
    caller.leave_if_failed()
    return True


def callee(caller: Function, statement: Statement, header: list[ir.Value]) -> tuple[Function, ir.Value]:
    """A new function that sees what the statement needs, and the context to call it with."""
    unit, b = caller.unit, caller.b
    variables = [var for var in ordered(statement.free) if var not in unit.sizes]
    tensors = sorted(ordered(statement.reads | statement.writes), key=lambda tensor: bool(tensor.shape))
    captured = [
        *header,
        *(caller.variable(var).base for var in variables),
        *(caller.address(caller.buffers[tensor]) for tensor in tensors),
    ]
    context = b.variable(I64, len(captured))
    for position, word in enumerate(captured):
        b.store(word, b.element(context, I64, position))

    kernel = internal(unit, f"kernel.{next(unit.numbers)}", POINTER, POINTER, I64, I64)
    frame, given, _part, thread = kernel.args
    f = Function(unit, kernel, frame, thread)
    for position, var in enumerate(variables, len(header)):
        f.variables[var] = Value(f.b.word(given, position))
    for position, tensor in enumerate(tensors, len(header) + len(variables)):
        storage.bind_listed(f, tensor, f.b.element(given, I64, position))
    return f, context


def finished(f: Function) -> ir.Function:
    """The first kernel with this code, so that equal ones are compiled once."""
    f.b.ret_void()
    unit, kernel = f.unit, f.b.function
    if (first := unit.kernels.setdefault(kernel.body(), kernel)) is not kernel:
        del unit.module.functions[kernel.name]
    return first


def launch(f: Function, kernel: ir.Function, context: ir.Value, parts: ir.Value) -> None:
    """Run each part of a kernel on numba's threading layer, whose `parallel_for` calls a ufunc's inner loop."""
    b = f.b
    address = b.word(f.frame, Word.PARALLEL_FOR)
    with b.if_else(b.icmp_signed("==", parts, I64(1))) as (alone, together):
        with alone:
            b.call(kernel, [f.frame, context, I64(0), I64(0)])
        with together:
            with b.if_then(b.icmp_signed("==", address, I64(0)), likely=False):
                b.store(I64(NEEDS_THREADS), b.element(f.frame, I64, Word.FAULT))
                b.ret_void()
            # One "array" that starts at 0 with a stride of 1: its address is the number of the thread. It has an
            # element for each thread, however few the parts: `workqueue` gives all of a shorter one to its last thread.
            arguments = b.variable(I64, 3)
            threads = b.word(f.frame, Word.THREADS)
            for position, word in enumerate((I64(0), threads, I64(1))):
                b.store(word, b.element(arguments, I64, position))
            pointers = [b.element(arguments, I64, position) for position in range(3)]
            worker, parallel_for = emit_worker(f.unit, kernel), b.word(f.frame, Word.PARALLEL_FOR, POINTER)
            with b.if_else(b.icmp_signed("==", address, I64(ALONE))) as (in_turn, at_once):
                with in_turn:
                    b.call(worker, [*pointers, context])
                with at_once:
                    rest = context, I64(0), I64(1), b.trunc(threads, I32)
                    b.call(parallel_for, [worker, *pointers, *rest])


def emit_worker(unit: Unit, kernel: ir.Function) -> ir.Function:
    """A thread runs the part of its own number, and then whichever is next, until none is left."""
    if worker := unit.module.functions.get(f"{kernel.name}.worker"):
        return worker
    worker = internal(unit, f"{kernel.name}.worker", POINTER, POINTER, POINTER, POINTER)
    arrays, lengths, _, context = worker.args
    b = Builder(worker, unit.processor.features)
    first = b.word(arrays, 0)
    stop = b.intrinsic("smin", b.add(first, b.word(lengths, 0)), b.word(context, Context.PARTS))
    with b.if_then(b.icmp_signed("<", first, stop)), subnormals_flushed(b, unit.processor):  # noqa: SIM117
        with b.repeat(first, stop, 1) as thread:
            part, turn, done = b.variable(I64), b.append_basic_block(), b.append_basic_block()
            b.store(thread, part)
            b.branch(turn)
            b.position_at_end(turn)
            b.call(kernel, [b.word(context, Context.FRAME, POINTER), context, b.load(part, typ=I64), thread])
            counter = b.element(context, I64, Context.NEXT_PART)
            following = b.instruction(I64, f"atomicrmw add {counter.typed}, i64 1 monotonic")
            b.store(following, part)
            b.cbranch(b.icmp_signed("<", following, b.word(context, Context.PARTS)), turn, done)
            b.position_at_end(done)
    b.ret_void()
    return worker
