"""A whole program as an LLVM module: one function for its control flow, and one for each kernel."""

from collections import Counter
from dataclasses import replace
from functools import partial

from gradpipe.cpu import ir, storage
from gradpipe.cpu.frame import Layout, Word
from gradpipe.cpu.function import Function, Unit
from gradpipe.cpu.host import Processor
from gradpipe.cpu.instructions import Builder
from gradpipe.cpu.ir import I64, POINTER, VOID
from gradpipe.cpu.outlines import outline, spare_optimiser
from gradpipe.cpu.statements import Writer
from gradpipe.cpu.subnormals import subnormals_flushed
from gradpipe.ir.analysis.evaluation import WORTH_STORING, own_cost
from gradpipe.ir.expr import Apply, nodes, ordered
from gradpipe.ir.statements import (
    GUESSING,
    THREADS,
    Loop,
    Program,
    Statement,
    expressions_in,
    walk,
    writes,
)

ENTRY = "run"
MOST_COPIES = 32  # of one mathematical function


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


def emit_main(unit: Unit, program: Program) -> ir.Function:
    main = unit.internal("main", POINTER)
    f, layout = Function(unit, main, main.args[0]), unit.layout
    b = f.b
    for position, notice in enumerate(program.notices):
        storage.bind(f, notice.flag, b.element(f.frame, I64, layout.output_words[-1] + position))
    writer = Writer(f, partial(outline, f))

    # An input is bound, and an output allocated, at its first use: its shape may need what comes before.
    inputs = {p.tensor: word for p, word in zip(program.parameters, layout.parameter_words, strict=False)}

    def prepare(statement: Statement) -> None:
        for tensor in sorted(ordered(statement.reads | statement.writes), key=lambda tensor: bool(tensor.shape)):
            if tensor in inputs and tensor not in f.buffers:
                storage.bind_listed(f, tensor, b.element(f.frame, I64, inputs[tensor]))
            elif tensor in program.outputs and tensor not in f.buffers:
                storage.fill_slots(f, [tensor], program.outputs.index(tensor))
                for axis, extent in enumerate(tensor.shape):
                    word = layout.output_words[program.outputs.index(tensor)] + axis
                    b.store(storage.largest(f, extent), b.element(f.frame, I64, word))

    writer.block(program.body, writes(program.body) - set(program.results), before=prepare)
    b.ret_void()
    spare_optimiser(f)
    return main
