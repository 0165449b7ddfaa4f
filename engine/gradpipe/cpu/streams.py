"""Arrays that a vector loop streams through: fetching them early, and writing large ones past the cache."""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

from gradpipe.cpu import ir, memory
from gradpipe.cpu.function import Function, Value
from gradpipe.cpu.instructions import lanes_of
from gradpipe.cpu.ir import I8, I32, I64, VOID
from gradpipe.cpu.memory import Address
from gradpipe.ir import build
from gradpipe.ir.dtypes import BYTES, FLOATS
from gradpipe.ir.expr import Expr, Load, Tensor, nodes, ordered
from gradpipe.ir.statements import Block, For, Statement, Store, loads, stores

LINE_BYTES, PREFETCH_BYTES = 64, 2048
# From these sizes on, writing straight to memory beats fetching each line first. A temporary must be fetched back.
LARGE_RESULT_BYTES, LARGE_TEMPORARY_BYTES = 4 * 2**20, 32 * 2**20


def leading(body: Block) -> set[Expr]:
    """Of each tensor, the element that lies furthest ahead. A stencil's other rows were fetched in their turn."""
    elements = [*loads(body), *(store.tensor[store.index] for store in stores(body))]
    elements = [element for element in elements if not any(part.reads_array for part in element.args)]
    elements.sort(key=lambda element: [build.terms(part)[1] for part in element.args])
    return set({element.tensor: element for element in elements if isinstance(element, Load)}.values())


def prefetch(f: Function, element: Expr, address: Address, is_write: bool) -> None:
    b, buffer = f.b, address.buffer
    is_outer = not buffer.lanes and buffer.slot is None
    if address.stride == 1 and is_outer and b.depth == f.vector_depth and element in f.leading:
        f.leading.remove(element)
        for line in range(0, f.lanes * BYTES[address.dtype], LINE_BYTES):
            ahead = b.element(address.pointer, I8, PREFETCH_BYTES + line)
            b.plumbing.call("llvm.prefetch.p0", VOID, ahead, I32(int(is_write)), I32(3), I32(1))


def write_once(kernel: Statement, final: Set[Tensor]) -> list[Tensor]:
    """The arrays that a kernel only assigns, in vector loops. It reads them, if at all, while they are in registers."""
    found = {tensor for tensor in kernel.writes if tensor.shape and tensor.dtype in FLOATS}

    def visit(block: Block, lanes: int) -> None:
        stored, written = set[Expr](), set[Tensor]()
        for statement in block:
            read = (node for node in nodes(*statement.expressions()) if isinstance(node, Load))
            found.difference_update(load.tensor for load in read if load not in stored)
            if isinstance(statement, Store):
                # Several streams of half lines are too slow to pay for what must be fetched back.
                is_torn = lanes * BYTES[statement.tensor.dtype] < LINE_BYTES and statement.tensor in written - final
                if statement.combine or not lanes or is_torn:
                    found.discard(statement.tensor)
                stored.add(statement.tensor[statement.index])
                written.add(statement.tensor)
            elif isinstance(statement, For) and statement.lanes > 1:
                visit(statement.body, statement.lanes * max(statement.vectors, 1))
            else:
                visit(statement.children(), lanes)

    visit((kernel,), 0)
    return ordered(found)


@contextmanager
def past_the_cache(f: Function, tensors: list[Tensor], evaluate: Callable[[Function, Expr], Value]) -> Iterator[None]:
    """Around a kernel's code: the stores to these tensors go straight to memory, if they turn out large."""
    machine = f.unit.processor.machine
    for tensor in tensors if f.unit.processor.is_x86 else ():
        fixed = LARGE_RESULT_BYTES if tensor in f.unit.final else LARGE_TEMPORARY_BYTES
        least = max(fixed, machine.cache_bytes * machine.cores) // BYTES[tensor.dtype]
        if not build.is_const(is_large := build.product(tensor.shape) >= least, False):
            f.misalignment[tensor] = f.b.select(evaluate(f, is_large).base, I64(machine.vector_bytes - 1), I64(-1))
    yield
    if f.misalignment:
        f.b.plumbing.call("llvm.x86.sse.sfence", VOID)  # such stores are not ordered with the others


def store(f: Function, tensor: Tensor, element: Expr, address: Address, value: ir.Value) -> None:
    """Past the cache if the tensor is large, and the lanes fill aligned vectors."""

    def cached() -> None:
        prefetch(f, element, address, is_write=True)
        memory.store(f, address, value)

    b, size = f.b, lanes_of(value) * BYTES[address.dtype]
    piece = f.unit.processor.machine.vector_bytes
    if tensor not in f.misalignment or address.stride != 1 or size % piece:
        cached()
        return
    is_whole = b.icmp_unsigned("==", b.and_(b.ptrtoint(address.pointer, I64), f.misalignment[tensor]), I64(0))
    if f.mask is not None:
        is_whole = b.and_(is_whole, b.icmp_signed("==", b.bits(f.mask), ir.integer(f.lanes)(-1)))
    with b.if_else(is_whole) as (whole, otherwise):
        with whole:
            b.store(value, address.pointer, align=piece, nontemporal=True)
        with otherwise:
            cached()
