"""Where tensors live: small ones on the stack, the others in slots that the caller fills and keeps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from gradpipe.cpu import ir
from gradpipe.cpu.arithmetic import combine
from gradpipe.cpu.frame import OUT_OF_MEMORY, Word
from gradpipe.cpu.function import Buffer, Function
from gradpipe.cpu.instructions import Builder, memory_type
from gradpipe.cpu.ir import DOUBLE, I64, POINTER, VOID
from gradpipe.cpu.values import claim_fault, value
from gradpipe.ir import build
from gradpipe.ir.dtypes import BYTES, INT
from gradpipe.ir.expr import Const, Expr, Tensor

STACK_TENSOR_BYTES, STACK_BYTES = 32 * 1024, 192 * 1024
HELD_ADDRESSES = 64  # no registers hold more, and LLVM takes quadratic time to find that out


def bind(f: Function, tensor: Tensor, address: ir.Value, slot: int | None = None) -> None:
    """Let the function reach a tensor at this address. Inside a vector loop, it has a copy for each lane."""
    is_indirect = slot is not None and (tensor in f.unit.carried or tensor in f.unplaced)
    if is_indirect:
        cell = f.b.variable(POINTER)
        f.b.store(address, cell)
        address = cell
    steps = [build.product(tensor.shape[axis + 1 :]) * max(f.lanes, 1) for axis in range(len(tensor.shape))]
    strides = tuple(int(step.value) if isinstance(step, Const) else largest(f, step) for step in steps)
    f.forget([tensor])
    f.buffers[tensor] = Buffer(address, strides, is_indirect, f.lanes, f.mask, slot)


def bind_listed(f: Function, tensor: Tensor, cell: ir.Value, slot: int | None = None) -> None:
    """Bind a tensor whose address is in this cell. In a function with many, it is loaded again at each use."""
    if len(f.buffers) < HELD_ADDRESSES or tensor in f.unit.carried:
        bind(f, tensor, f.b.load(cell, typ=POINTER), slot)
    else:
        bind(f, tensor, cell, slot)
        f.buffers[tensor] = replace(f.buffers[tensor], is_indirect=True)


def largest(f: Function, extent: Expr) -> ir.Value:
    """Over the active lanes, and at least 0."""
    b, length = f.b, value(f, build.maximum(extent, 0))
    if length.stride == 0:
        return length.base
    lengths = f.vector(length)
    lengths = lengths if f.mask is None else b.select(f.mask, lengths, lengths.type(0))
    return b.fold(lengths, lambda x, y: combine(b, "max", INT, x, y))


def allocate(f: Function, *tensors: Tensor) -> None:
    """Bind new memory. A slot whose tensor had about this shape and is done with is used again.

    Like tensors in neighbouring slots are reserved by one call, since a long kernel has thousands.
    """
    slots = {tensor: take_slot(f, tensor) for tensor in tensors if not put_on_stack(f, tensor)}
    positions = {tensor: position for position, tensor in enumerate(slots)}
    for _, alike in groupby(slots, lambda tensor: (tensor.dtype, tensor.shape, slots[tensor] - positions[tensor])):
        run = list(alike)
        fill_slots(f, run, slots[run[0]])


def fill_slots(f: Function, tensors: Sequence[Tensor], first: int) -> None:
    reserve_for(f, tensors[0], range(first, first + len(tensors)), f.lanes)
    for slot, tensor in enumerate(tensors, first):
        bind_listed(f, tensor, record_of(f, slot), slot)


def put_on_stack(f: Function, tensor: Tensor) -> bool:
    """Bind it there, if it is small."""
    if len(tensor.shape) > 3 or not all(0 <= extent.bounds[1] < STACK_BYTES for extent in tensor.shape):
        return False
    if not isinstance(count := build.product(build.maximum(extent, 0) for extent in tensor.shape), Const):
        return False
    elements = int(count.value) * max(f.lanes, 1)
    size = elements * BYTES[tensor.dtype]
    if fits := size <= STACK_TENSOR_BYTES and (f.stack_bytes + size <= STACK_BYTES or size <= 8):
        f.stack_bytes += size
        bind(f, tensor, f.b.variable(memory_type(tensor.dtype), None if elements == 1 else max(elements, 1)))
    return fits


def declare(f: Function, tensor: Tensor) -> None:
    """Bind a tensor whose first extent is only computed in the branch that follows. `place` gives it memory."""
    f.unplaced.add(tensor)
    bind(f, tensor, ir.Value(POINTER, "null"), take_slot(f, tensor))


def place(f: Function, tensor: Tensor) -> None:
    buffer = f.buffers[tensor]
    assert buffer.slot is not None
    reserve_for(f, tensor, range(buffer.slot, buffer.slot + 1), buffer.lanes)
    f.b.store(f.b.load(record_of(f, buffer.slot), typ=POINTER), buffer.address)
    f.unplaced.remove(tensor)


def reserve_for(f: Function, tensor: Tensor, slots: range, lanes: int) -> None:
    """Grow each slot's buffer to hold such a tensor."""
    b = f.b
    size_in_bytes = DOUBLE(max(lanes, 1) * BYTES[tensor.dtype])  # a float can't wrap
    for extent in tensor.shape:
        size_in_bytes = b.fmul(size_in_bytes, b.sitofp(largest(f, extent), DOUBLE))
    b.call(reserve(f), [f.frame, first_record(f), I64(slots.start), I64(slots.stop), size_in_bytes])
    f.may_have_failed = True


def record_of(f: Function, slot: int) -> ir.Value:
    """It starts with the address of the slot's buffer."""
    return f.b.element(first_record(f), I64, 2 * slot)


def first_record(f: Function) -> ir.Value:
    """Of the shared slots, or in a kernel of the thread's own."""
    if f.records is None:
        b = f.b.setup
        first = I64(0) if f.thread is None else b.call(thread_slots_start(f), [f.thread])
        records = b.load(b.element(f.frame, I64, Word.SLOTS), typ=POINTER)
        f.records = b.element(records, I64, b.mul(first, I64(2)))
    return f.records


def kind(tensor: Tensor) -> object:
    """Alike for tensors whose extents differ only by constants, as along a chain of stencils."""
    return BYTES[tensor.dtype], tuple(frozenset(build.terms(extent)[0].items()) or extent for extent in tensor.shape)


def take_slot(f: Function, tensor: Tensor) -> int:
    unit = f.unit
    if free := f.free_slots[kind(tensor)]:
        return free.pop()
    if f.thread is None:
        unit.shared_slots += 1
        return unit.shared_slots - 1
    f.own_slots += 1
    unit.thread_slots = max(unit.thread_slots, f.own_slots)
    return f.own_slots - 1


def release(f: Function, tensor: Tensor) -> None:
    slot = f.buffers.pop(tensor).slot
    if slot is not None:
        f.free_slots[kind(tensor)].append(slot)


def thread_slots_start(f: Function) -> ir.Function:
    """Its body is written last, by `define_thread_slots`, when the slots have been counted."""
    module = f.unit.module
    return module.functions.get("thread_slots") or ir.Function(module, "thread_slots", I64, [I64], internal=True)


def define_thread_slots(module: ir.Module, shared: int, each: int) -> None:
    if function := module.functions.get("thread_slots"):
        b = ir.Builder(function)
        b.ret(b.add(I64(shared), b.mul(function.args[0], I64(each))))


def reserve(f: Function) -> ir.Function:
    """reserve(frame, records, first, stop, bytes): makes those slots' buffers that large, or records a fault."""
    module = f.unit.module
    if "reserve" not in module.functions:
        function = ir.Function(module, "reserve", VOID, [POINTER, POINTER, I64, I64, DOUBLE], "noinline", internal=True)
        frame, records, first, stop, wanted = function.args
        b = Builder(function, frozenset())
        size = b.fptosi(b.intrinsic("minnum", wanted, DOUBLE(2.0**62)), I64)
        with b.repeat(first, stop, 1) as number:
            record = b.element(records, I64, b.mul(number, I64(2)))
            with b.if_then(b.icmp_signed(">", size, b.word(record, 1)), likely=False):
                slot = b.udiv(b.sub(b.ptrtoint(record, I64), b.word(frame, Word.SLOTS)), I64(16))
                grown = b.call(b.word(frame, Word.GROW, POINTER), [b.word(frame, Word.OWNER), slot, size], I64)
                with b.if_then(b.icmp_signed("==", grown, I64(0))):
                    claim_fault(b, frame, OUT_OF_MEMORY)
        b.ret_void()
    return module.functions["reserve"]
