"""A square of elements that the lanes would gather column by column is loaded by rows, and turned in registers."""

from collections import defaultdict

from gradpipe.cpu import ir, memory
from gradpipe.cpu.function import Function, Value
from gradpipe.cpu.instructions import Builder, memory_type
from gradpipe.cpu.ir import I32, I64, shaped
from gradpipe.cpu.values import due_loads, value
from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, BYTES
from gradpipe.ir.expr import Expr, Load, Tensor, ordered
from gradpipe.ir.statements import Block


def load_squares(f: Function, body: Block) -> None:
    """Before a vector loop's body, where the first lane is active: x[i, j], x[i, j + 1], ... for lanes along `i`."""
    runs: defaultdict[tuple[Tensor, tuple[Expr, ...], Expr], dict[int, Load]] = defaultdict(dict)
    for load in ordered(due_loads(body)) if len(body) >= f.lanes and f.lanes.bit_count() == 1 else ():
        assert isinstance(load, Load)
        if load.args and load.dtype != BOOL and not any(part.reads_array for part in load.args):
            offset = build.terms(load.args[-1])[1]
            runs[load.tensor, load.args[:-1], load.args[-1] - offset][offset] = load
    for (tensor, leading, last), run in runs.items():
        columns = [run[offset] for offset in range(min(run), min(run) + f.lanes) if offset in run]
        if len(columns) < f.lanes or f.varies(last) or f.buffers[tensor].lanes or not any(map(f.varies, leading)):
            continue
        address = memory.locate(f, f.buffers[tensor], tensor.dtype, [value(f, part) for part in columns[0].args])
        if address.offsets is not None:
            for load, column in zip(columns, turned(f.b, rows_at(f, address)), strict=True):
                f.remember(load, Value.of(column))


def rows_at(f: Function, address: memory.Address) -> list[ir.Value]:
    """For each lane, a vector from its address. An idle lane takes the first one's."""
    b, element = f.b, memory_type(address.dtype)
    assert address.offsets is not None
    offsets = address.offsets
    if f.mask is not None:
        offsets = b.select(f.mask, offsets, b.splat(b.extract_element(offsets, I32(0)), f.lanes))
    spilled = b.variable(I64, f.lanes)
    b.store(offsets, spilled)
    starts = (b.element(address.pointer, element, b.word(spilled, lane)) for lane in range(f.lanes))
    return [b.load(start, align=BYTES[address.dtype], typ=shaped(element, f.lanes)) for start in starts]


def turned(b: Builder, rows: list[ir.Value]) -> list[ir.Value]:
    """The transpose. Each round swaps the blocks off the diagonal, of half the size of the round before."""
    count, rows = len(rows), list(rows)
    for size in (count >> shift for shift in range(1, count.bit_length())):
        upper = [count + lane - size if lane & size else lane for lane in range(count)]
        lower = [count + lane if lane & size else lane + size for lane in range(count)]
        for top in (row for row in range(count) if not row & size):
            first, second = rows[top], rows[top + size]
            rows[top], rows[top + size] = b.pick(first, upper, second), b.pick(first, lower, second)
    return rows
