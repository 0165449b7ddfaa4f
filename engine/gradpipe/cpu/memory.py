"""Loads and stores: one instruction where the lanes are neighbours, and gathers or scatters only where not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import gcd

from gradpipe.cpu import ir
from gradpipe.cpu.arithmetic import combine
from gradpipe.cpu.function import Buffer, Function, Value
from gradpipe.cpu.instructions import lanes_of, memory_type
from gradpipe.cpu.ir import BIT, DOUBLE, I8, I32, I64, POINTER, VOID, listed, shaped
from gradpipe.ir.dtypes import BOOL, BYTES

SHUFFLED_STRIDES = (-1, 2, 3, 4)  # loading the whole span and shuffling it beats a gather
TURNS_UNROLLED = 4

Update = Callable[[ir.Value, ir.Value], ir.Value]


@dataclass(frozen=True)
class Address:
    """Lane `k` is `k * stride` elements after `pointer`; with no stride, `offsets[k]` elements after it."""

    buffer: Buffer
    dtype: str
    pointer: ir.Value
    stride: int | None
    offsets: ir.Value | None = None

    @property
    def is_private(self) -> bool:
        """Each lane's own copy of one element: always there to be loaded."""
        return bool(self.buffer.lanes) and self.stride == 1


def locate(f: Function, buffer: Buffer, dtype: str, index: Sequence[Value], constant: int = 0) -> Address:
    """`constant` is added to the last subscript."""
    b = f.b
    starts, stride, parts = [], int(bool(buffer.lanes)), []
    for position, step in zip(index, buffer.strides, strict=True):
        if position.stride is None:
            parts.append(b.scaled(position.base, step if isinstance(step, int) else b.splat(step, f.lanes)))
            continue
        starts.append(b.scaled(position.base, step))
        if isinstance(step, int):
            stride += position.stride * step
        elif position.stride:
            parts.append(b.scaled(f.steps(position.stride), b.splat(step, f.lanes)))
    pointer = b.offset(f.address(buffer), memory_type(dtype), starts, constant * max(buffer.lanes, 1))
    if not parts and not stride and any(position.stride for position in index):
        parts.append(f.steps(0))  # subscripts that cancel still need the mask, as no lane may be active
    if not parts and stride in (0, 1, *(() if buffer.lanes else SHUFFLED_STRIDES)):
        return Address(buffer, dtype, pointer, stride)
    return Address(buffer, dtype, pointer, None, reduce(b.add, [*parts, f.steps(stride)] if stride else parts))


def load(f: Function, address: Address) -> ir.Value:
    b, element, align = f.b, memory_type(address.dtype), BYTES[address.dtype]
    type = shaped(element, f.lanes)
    if address.stride == 0:
        value = b.load(address.pointer, element, align)
    elif address.stride == 1:
        value = load_run(f, address, f.lanes, None if address.is_private else f.mask)
    elif address.offsets is not None:
        pointers = b.element(address.pointer, element, address.offsets)
        name = f"llvm.masked.gather.{type.suffix}.v{f.lanes}p0"
        value = b.plumbing.call(name, type, pointers, I32(align), active(f), ir.Value(type, "zeroinitializer"))
    else:
        first, places, mask = span(f, address)
        value = b.pick(load_run(f, first, lanes_of(mask), mask), places)
    return b.icmp_signed("!=", value, value.type(0)) if address.dtype == BOOL else value


def store(f: Function, address: Address, value: ir.Value) -> None:
    b = f.b
    if address.is_private and f.mask is not address.buffer.mask:
        value = b.select(active(f), value, load(f, address))
    value = b.zext(value, shaped(I8, lanes_of(value))) if address.dtype == BOOL else value
    if address.stride in (0, 1):
        store_run(f, address, value, f.mask if address.stride and not address.is_private else None)
    elif address.offsets is not None:
        pointers = b.element(address.pointer, memory_type(address.dtype), address.offsets)
        name = f"llvm.masked.scatter.{value.type.suffix}.v{f.lanes}p0"
        b.plumbing.call(name, VOID, value, pointers, I32(BYTES[address.dtype]), active(f))
    else:
        first, places, mask = span(f, address)
        store_run(f, first, b.pick(value, [places.index(k) if k in places else 0 for k in range(lanes_of(mask))]), mask)


def load_run(f: Function, first: Address, count: int, mask: ir.Value | None) -> ir.Value:
    """Of neighbouring elements."""
    type, align = shaped(memory_type(first.dtype), count), BYTES[first.dtype]
    if mask is None:
        return f.b.load(first.pointer, type, align)
    name = f"llvm.masked.load.{type.suffix}.p0"
    return f.b.plumbing.call(name, type, first.pointer, I32(align), mask, ir.Value(type, "zeroinitializer"))


def store_run(f: Function, first: Address, values: ir.Value, mask: ir.Value | None) -> None:
    align = BYTES[first.dtype]
    if mask is None:
        f.b.store(values, first.pointer, align)
    else:
        f.b.plumbing.call(f"llvm.masked.store.{values.type.suffix}.p0", VOID, values, first.pointer, I32(align), mask)


def lane_pointers(f: Function, address: Address, spare: ir.Value, step: int) -> ir.Value:
    """An idle lane points into `spare` memory instead, which costs less than a branch that can't be predicted."""
    b, element = f.b, memory_type(address.dtype)
    pointers = b.element(address.pointer, element, address.offsets or f.steps(address.stride or 0))
    return pointers if f.mask is None else b.select(f.mask, pointers, b.element(spare, element, f.steps(step)))


def update_each_lane(f: Function, address: Address, values: ir.Value, update: Update) -> None:
    """Lanes may name the same element, so they take turns."""
    b, element = f.b, memory_type(address.dtype)
    targets, spilled = b.variable(POINTER, f.lanes), b.variable(element, f.lanes)
    b.store(lane_pointers(f, address, spilled, 1), targets)
    b.store(b.zext(values, shaped(I8, f.lanes)) if address.dtype == BOOL else values, spilled)
    turns = gcd(f.lanes, TURNS_UNROLLED)
    with b.repeat(I64(0), I64(f.lanes), turns) as first:
        for turn in range(turns):
            target, source = (
                b.offset(array, type, [first], turn) for array, type in ((targets, POINTER), (spilled, element))
            )
            place = replace(address, pointer=b.load(target, typ=POINTER), stride=0)
            store(f, place, update(load(f, place), load(f, replace(place, pointer=source))))


def add_up(f: Function, address: Address, op: str, terms: ir.Value, dtype: str) -> None:
    """Combine the lanes of a vector into one element."""
    b = f.b
    total = b.fold(terms, lambda x, y: combine(b, op, dtype, x, y))
    total = total if dtype == address.dtype else b.fpext(total, DOUBLE)
    store(f, address, combine(b, op, address.dtype, load(f, address), total))


def active(f: Function) -> ir.Value:
    return f.mask or shaped(BIT, f.lanes)(1)


def span(f: Function, address: Address) -> tuple[Address, list[int], ir.Value]:
    """The start of the elements that strided lanes lie among, each lane's place there, and the mask for them."""
    assert address.stride
    b, stride = f.b, address.stride
    first = min(stride * (f.lanes - 1), 0)
    places = [stride * lane - first for lane in range(f.lanes)]
    start = replace(address, pointer=b.element(address.pointer, memory_type(address.dtype), first))
    owners = [places.index(k) if k in places else f.lanes for k in range(abs(stride) * f.lanes)]
    if f.mask is None:
        return start, places, listed(BIT, [int(owner < f.lanes) for owner in owners])
    return start, places, b.pick(f.mask, owners, f.mask.type(0))
