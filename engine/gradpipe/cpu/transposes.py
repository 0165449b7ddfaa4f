"""Where each lane has a row of neighbouring elements, rows are moved whole and turned into columns in registers."""

from collections.abc import Iterator, Sequence

from gradpipe.cpu import ir, memory
from gradpipe.cpu.function import Function
from gradpipe.cpu.instructions import Builder, lanes_of, memory_type
from gradpipe.cpu.ir import I32, shaped
from gradpipe.ir.dtypes import BYTES
from gradpipe.ir.expr import Expr
from gradpipe.ir.records import record
from gradpipe.ir.statements import Block, Statement, Store, stores

ROW = 4  # elements of a short axis that are moved together


@record
class Row(Statement):
    """Stores to neighbouring elements, none of which reads the tensor."""

    body: tuple[Store, ...]

    def expressions(self) -> tuple[Expr, ...]:
        return ()


def with_rows(block: Block) -> Block:
    result: list[Statement] = []
    for store in block:
        run = (result[-1].body if isinstance(result[-1], Row) else result[-1:]) if result else ()
        if 0 < len(run) < ROW and isinstance(store, Store) and isinstance(run[-1], Store) and follows(run[-1], store):
            result[-1] = Row((*stores(run), store))
        else:
            result.append(store)
    return tuple(result)


def follows(first: Store, second: Store) -> bool:
    is_alike = (first.tensor, first.index[:-1], first.combine) == (second.tensor, second.index[:-1], second.combine)
    is_next = is_alike and bool(first.index) and first.index[-1] + 1 is second.index[-1]
    return is_next and first.tensor not in first.reads | second.reads


def can_turn(f: Function, address: memory.Address, width: int) -> bool:
    is_masked_well = f.unit.processor.machine.cheap_masks and address.stride not in (None, width)
    is_apart = address.stride not in (0, 1, -1) and not (address.buffer.lanes or is_masked_well)
    return is_apart and 1 < width <= f.lanes and f.lanes.bit_count() == 1 and BYTES[address.dtype] >= 4


def load_columns(f: Function, address: memory.Address, width: int) -> list[ir.Value]:
    """What `width` gathers would give, from this address and those after it."""
    b, element, align = f.b, memory_type(address.dtype), BYTES[address.dtype]
    if address.stride == width:
        rows = memory.load_run(f, address, f.lanes * width, repeated(f, width))
        return [b.pick(rows, range(column, f.lanes * width, width)) for column in range(width)]
    side = 1 << (width - 1).bit_length()
    loaded = (b.load(start, shaped(element, width), align) for start in row_starts(f, address, side))
    padded = [b.pick(row, range(side)) for row in loaded]
    return turned(b, [joined(b, padded[k::side]) for k in range(side)])[:width]


def store_columns(f: Function, address: memory.Address, columns: list[ir.Value], update: memory.Update | None) -> None:
    """They replace the elements, or `update` them."""
    b, width, align = f.b, len(columns), BYTES[address.dtype]
    side = 1 << (width - 1).bit_length()
    padded = columns + columns[-1:] * (side - width)
    if address.stride == width:
        rows = b.pick(joined(b, padded), [k * f.lanes + lane for lane in range(f.lanes) for k in range(width)])
        mask = repeated(f, width)
        rows = update(memory.load_run(f, address, lanes_of(rows), mask), rows) if update else rows
        memory.store_run(f, address, rows, mask)
        return
    squares = turned(b, padded)
    for lane, start in enumerate(row_starts(f, address, side)):
        row = b.pick(squares[lane % side], range(lane - lane % side, lane - lane % side + width))
        b.store(update(b.load(start, row.type, align), row) if update else row, start, align)


def row_starts(f: Function, address: memory.Address, width: int) -> Iterator[ir.Value]:
    starts = memory.lane_pointers(f, address, f.b.variable(memory_type(address.dtype), f.lanes * width), width)
    return (f.b.extract_element(starts, I32(lane)) for lane in range(f.lanes))


def repeated(f: Function, width: int) -> ir.Value | None:
    """The mask, for each element of the rows."""
    return f.mask and f.b.pick(f.mask, [lane for lane in range(f.lanes) for _ in range(width)])


def joined(b: Builder, vectors: Sequence[ir.Value]) -> ir.Value:
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(b, vectors[: len(vectors) // 2]), joined(b, vectors[len(vectors) // 2 :])
    return b.pick(first, range(2 * lanes_of(first)), second)


def turned(b: Builder, rows: list[ir.Value]) -> list[ir.Value]:
    """The transpose of each square. A round swaps the blocks off the diagonal, of half the size of the round before."""
    count, lanes, rows = len(rows), lanes_of(rows[0]), list(rows)
    for size in (count >> shift for shift in range(1, count.bit_length())):
        upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
        lower = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
        for top in (row for row in range(count) if not row & size):
            first, second = rows[top], rows[top + size]
            rows[top], rows[top + size] = b.pick(first, upper, second), b.pick(first, lower, second)
    return rows
