"""An LLVM builder that knows the language's types and works on scalars and vectors alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import groupby
from operator import attrgetter

from gradpipe.cpu import ir
from gradpipe.cpu.ir import BIT, DOUBLE, FLOAT, I8, I32, I64, POINTER, listed, shaped
from gradpipe.cpu.maths.emitter import Emitter
from gradpipe.ir.dtypes import BOOL, BYTES, FLOAT32, FLOAT64


def value_type(dtype: str) -> ir.Type:
    return {BOOL: BIT, FLOAT32: FLOAT, FLOAT64: DOUBLE}.get(dtype) or ir.integer(8 * BYTES[dtype])


def memory_type(dtype: str) -> ir.Type:
    return I8 if dtype == BOOL else value_type(dtype)


def lanes_of(value: ir.Value) -> int:
    """0 for a scalar."""
    return value.type.lanes


@dataclass(frozen=True)
class Preheader:
    """The block before a loop that is being written, and the values placed in it."""

    block: ir.Block
    known: dict[object, ir.Value]


depth = attrgetter("depth")


@cache
def stepping(type: ir.Type) -> Callable[..., ir.Value]:
    return lambda b, address, offset: b.element(address, type, offset)


@cache
def splatting(lanes: int) -> Callable[..., ir.Value]:
    def splat(b: "Builder", scalar: ir.Value) -> ir.Value:
        poison = ir.Value(shaped(scalar.type, lanes), "poison")
        first = b.insert_element(poison, scalar, I32(0))
        return b.shuffle_vector(first, poison, ir.Value(shaped(I32, lanes), "zeroinitializer"))

    return splat


class Builder(ir.Builder):
    def __init__(self, function: ir.Function, features: frozenset[str]) -> None:
        """`setup` adds to the function's first block, which runs before everything else."""
        self.setup = ir.Builder(function)
        super().__init__(function)
        self.setup.branch(self.block)
        self.features = features
        self.plumbing = Emitter(self, None, features)
        self.loops: list[Preheader] = []
        self.innermost: ir.Block | None = None  # the body of the loop that was begun last

    def outermost(self, emit: Callable[..., ir.Value], *operands: ir.Value) -> ir.Value:
        """`emit(builder, *operands)`, once, before all the loops in which the operands don't change.

        It must be harmless, since it may run where it would have been skipped.
        """
        level: int = max(map(depth, operands))
        if level >= self.depth:
            return emit(self, *operands)
        preheader, key = self.loops[level], (emit, *(operand.typed for operand in operands))
        if key not in preheader.known:
            here = self.block, self.loops, self.depth
            self.block, self.loops, self.depth = preheader.block, self.loops[:level], level
            preheader.known[key] = emit(self, *operands)
            self.block, self.loops, self.depth = here
        return preheader.known[key]

    def scaled(self, value: ir.Value, scale: ir.Value | int) -> ir.Value:
        if isinstance(scale, int):
            return value if scale == 1 else self.scaled(value, value.type(scale))
        return self.outermost(ir.Builder.mul, value, scale)

    def total(self, terms: Iterable[ir.Value], constant: int = 0) -> ir.Value:
        """Of `int64` scalars, outer ones first, so that as much as possible stays out of the loops."""
        ordered = sorted([I64(constant), *terms] if constant else terms, key=depth) or [I64(0)]
        return reduce(partial(self.outermost, ir.Builder.add), ordered)

    def intrinsic(self, name: str, *args: ir.Value) -> ir.Value:
        """One whose result has the type of its first operand."""
        return self.plumbing.call(f"llvm.{name}.{args[0].type.suffix}", args[0].type, *args)

    def variable(self, type: ir.Type, count: int | None = None) -> ir.Value:
        """Space on the stack, which LLVM keeps in registers where it can."""
        space = type.text if count is None else f"[{count} x {type.text}], align 64"
        return self.setup.instruction(POINTER, f"alloca {space}")

    def offset(self, address: ir.Value, type: ir.Type, offsets: Iterable[ir.Value], constant: int) -> ir.Value:
        """The address after all the offsets: one step for each loop, and last the constant, which costs nothing."""
        for _, terms in groupby(sorted(offsets, key=depth), depth):
            address = self.outermost(stepping(type), address, self.total(terms))
        return self.element(address, type, constant) if constant else address

    def word(self, address: ir.Value, position: int, type: ir.Type = I64) -> ir.Value:
        return self.load(self.element(address, I64, position), typ=type)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        if scalar.is_constant:
            return ir.Value(shaped(scalar.type, lanes), f"splat ({scalar.typed})")
        return self.outermost(splatting(lanes), scalar)

    def freeze(self, value: ir.Value) -> ir.Value:
        """An idle lane may hold anything but poison, which would make a branch on the mask undefined."""
        return self.instruction(value.type, f"freeze {value.typed}")

    def pick(self, vector: ir.Value, lanes: Sequence[int], other: ir.Value | None = None) -> ir.Value:
        return self.shuffle_vector(vector, other or ir.Value(vector.type, "poison"), listed(I32, lanes))

    def bits(self, mask: ir.Value) -> ir.Value:
        return self.bitcast(mask, ir.integer(lanes_of(mask)))

    def any(self, mask: ir.Value) -> ir.Value:
        if not lanes_of(mask):
            return mask
        return self.plumbing.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BIT, mask)

    def first_lane(self, bits: ir.Value) -> ir.Value:
        return self.intrinsic("cttz", bits, BIT(1))

    def fold(self, vector: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value], lanes: int = 0) -> ir.Value:
        """Combine the two halves of a vector until `lanes` are left, or a scalar."""
        while (count := lanes_of(vector)) > max(lanes, 1):
            if count % 2:
                last = self.extract_element(vector, I32(count - 1))
                return combine(self.fold(self.pick(vector, range(count - 1)), combine), last)
            vector = combine(self.pick(vector, range(count // 2)), self.pick(vector, range(count // 2, count)))
        return vector if lanes else self.extract_element(vector, I32(0))

    def either(self, condition: ir.Value, then: Callable[[], ir.Value], otherwise: Callable[[], ir.Value]) -> ir.Value:
        """The value of one of two branches."""
        arrivals = []
        with self.if_else(condition) as sides:
            for side, emit in zip(sides, (then, otherwise), strict=True):
                with side:
                    arrivals.append((emit(), self.block))
        merged = self.phi(arrivals[0][0].type)
        for value, block in arrivals:
            merged.add_incoming(value, block)
        return merged

    @contextmanager
    def repeat(self, first: ir.Value, stop: ir.Value, step: int) -> Iterator[ir.Value]:
        """A loop that runs at least once, and until its counter reaches or passes `stop`.

        LLVM's search for cheaper addresses pays only in an innermost loop, and is slow in a deep nest.
        Empty assembly hides from it how the other counters advance.
        """
        before, body = self.block, self.append_basic_block()
        self.branch(body)
        self.loops.append(Preheader(before, {}))
        self.depth += 1
        self.position_at_end(body)
        counter = self.phi(I64)
        counter.add_incoming(first, before)
        self.innermost = body
        yield counter
        following = self.add_without_wrap(counter, I64(step))
        if self.innermost is not body:
            following = self.instruction(I64, f'call i64 asm "", "=r,0"({following.typed}) nounwind readnone')
        counter.add_incoming(following, self.block)
        after = self.append_basic_block()
        self.cbranch(self.icmp_signed("<" if step > 0 else ">", following, stop), body, after)
        self.loops.pop()
        self.depth -= 1
        self.position_at_end(after)

    @contextmanager
    def each_lane(self, mask: ir.Value) -> Iterator[ir.Value]:
        """A loop over the numbers of the lanes that are set."""
        left = self.variable(type := ir.integer(max(lanes_of(mask), 64)))
        self.store(bits := self.zext(self.bits(mask), type), left)
        count = self.trunc(self.intrinsic("ctpop", bits), I64)
        with self.if_then(self.any(mask), likely=False), self.repeat(I64(0), count, 1):
            bits = self.load(left, typ=type)
            self.store(self.and_(bits, self.sub(bits, type(1))), left)
            yield self.trunc(self.first_lane(bits), I32)
