"""An LLVM builder that knows the language's types and works on scalars and vectors alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import groupby

from llvmlite import ir

from gradpipe.cpu.maths.emitter import Emitter, Literal, element_of, suffix
from gradpipe.ir.dtypes import BOOL, BYTES, FLOAT32, FLOAT64

BIT, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
DOUBLE, POINTER, VOID = ir.DoubleType(), ir.PointerType(), ir.VoidType()


def value_type(dtype: str) -> ir.Type:
    return {BOOL: BIT, FLOAT32: ir.FloatType(), FLOAT64: DOUBLE}.get(dtype) or ir.IntType(8 * BYTES[dtype])


def memory_type(dtype: str) -> ir.Type:
    return I8 if dtype == BOOL else value_type(dtype)


def lanes_of(value: ir.Value) -> int:
    """0 for a scalar."""
    return value.type.count if isinstance(value.type, ir.VectorType) else 0


def shaped(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes else element


def listed(element: ir.Type, numbers: Sequence[int]) -> ir.Value:
    return Literal(shaped(element, len(numbers)), "<" + ", ".join(f"{element} {number}" for number in numbers) + ">")


class Shuffle(ir.instructions.ShuffleVector):  # type: ignore[misc]
    """llvmlite's own insists on an object for each lane of the mask."""

    def __init__(self, block: ir.Block, first: ir.Value, second: ir.Value, lanes: ir.Value) -> None:
        type = shaped(first.type.element, lanes_of(lanes))
        ir.instructions.Instruction.__init__(self, block, type, "shufflevector", [first, second, lanes])


@dataclass(frozen=True)
class Preheader:
    """The jump into a loop that is being written, and the values placed before it."""

    branch: ir.Instruction
    known: dict[object, ir.Value]


def depth(value: ir.Value) -> int:
    """How many loops are around an instruction."""
    return getattr(value, "depth", 0)


@cache
def stepping(type: ir.Type) -> Callable[..., ir.Value]:
    return lambda b, address, offset: b.element(address, type, offset)


@cache
def splatting(lanes: int) -> Callable[..., ir.Value]:
    def splat(b: "Builder", scalar: ir.Value) -> ir.Value:
        poison = Literal(shaped(scalar.type, lanes), "poison")
        first = b.insert_element(poison, scalar, I32(0))
        return b.shuffle_vector(first, poison, Literal(shaped(I32, lanes), "zeroinitializer"))

    return splat


class Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, function: ir.Function, features: frozenset[str]) -> None:
        """`setup` adds to the function's first block, which runs before everything else."""
        self.setup = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self.setup.position_before(self.setup.branch(self.block))
        self.features = features
        self.plumbing = Emitter(self, None, features)
        self.loops: list[Preheader] = []

    def _insert(self, instruction: ir.Instruction) -> None:
        instruction.depth = len(self.loops)
        super()._insert(instruction)

    def outermost(self, emit: Callable[..., ir.Value], *operands: ir.Value) -> ir.Value:
        """`emit(builder, *operands)`, once, before all the loops in which the operands don't change.

        It must be harmless, since it may run where it would have been skipped.
        """
        level = max(map(depth, operands))
        if level >= len(self.loops):
            return emit(self, *operands)
        preheader, key = self.loops[level], (emit, *(str(v) if isinstance(v, ir.Constant) else id(v) for v in operands))
        if key not in preheader.known:
            here, loops = self.block, self.loops
            self.position_before(preheader.branch)
            self.loops = loops[:level]
            preheader.known[key] = emit(self, *operands)
            self.position_at_end(here)
            self.loops = loops
        return preheader.known[key]

    def scaled(self, value: ir.Value, scale: ir.Value | int) -> ir.Value:
        if isinstance(scale, int):
            return value if scale == 1 else self.scaled(value, self.number(value.type, scale))
        return self.outermost(ir.IRBuilder.mul, value, scale)

    def total(self, terms: Iterable[ir.Value], constant: int = 0) -> ir.Value:
        """Of `int64` scalars, outer ones first, so that as much as possible stays out of the loops."""
        ordered = sorted([I64(constant), *terms] if constant else terms, key=depth) or [I64(0)]
        return reduce(partial(self.outermost, ir.IRBuilder.add), ordered)

    def number(self, type: ir.Type, value: float) -> ir.Value:
        return self.plumbing.constant(type, int(value) if isinstance(element_of(type), ir.IntType) else value)

    def intrinsic(self, name: str, *args: ir.Value) -> ir.Value:
        """One whose result has the type of its first operand."""
        return self.plumbing.call(f"llvm.{name}.{suffix(args[0].type)}", args[0].type, *args)

    def variable(self, type: ir.Type, count: int | None = None) -> ir.Value:
        """Space on the stack, which LLVM keeps in registers where it can."""
        address = self.setup.alloca(type if count is None else ir.ArrayType(type, count))
        address.type, address.align = POINTER, 64 if count else None
        return address

    def element(self, address: ir.Value, type: ir.Type, offset: ir.Value | int) -> ir.Value:
        offset = I64(offset) if isinstance(offset, int) else offset
        pointer = self.gep(address, [offset], source_etype=type)
        pointer.type = shaped(POINTER, lanes_of(offset))
        return pointer

    def offset(self, address: ir.Value, type: ir.Type, offsets: Iterable[ir.Value], constant: int) -> ir.Value:
        """The address after all the offsets: one step for each loop, and last the constant, which costs nothing."""
        for _, terms in groupby(sorted(offsets, key=depth), depth):
            address = self.outermost(stepping(type), address, self.total(terms))
        return self.element(address, type, constant) if constant else address

    def word(self, address: ir.Value, position: int, type: ir.Type = I64) -> ir.Value:
        return self.load(self.element(address, I64, position), typ=type)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        if isinstance(scalar, ir.Constant):
            return Literal(shaped(scalar.type, lanes), f"splat ({scalar})")
        return self.outermost(splatting(lanes), scalar)

    def shuffle_vector(self, first: ir.Value, second: ir.Value, lanes: ir.Value) -> ir.Value:
        shuffle = Shuffle(self.block, first, second, lanes)
        self._insert(shuffle)
        return shuffle

    def freeze(self, value: ir.Value) -> ir.Value:
        """An idle lane may hold anything but poison, which would make a branch on the mask undefined."""
        frozen = ir.instructions.Instruction(self.block, value.type, "freeze", [value])
        self._insert(frozen)
        return frozen

    def pick(self, vector: ir.Value, lanes: Sequence[int], other: ir.Value | None = None) -> ir.Value:
        return self.shuffle_vector(vector, other or Literal(vector.type, "poison"), listed(I32, lanes))

    def bits(self, mask: ir.Value) -> ir.Value:
        return self.bitcast(mask, ir.IntType(lanes_of(mask)))

    def any(self, mask: ir.Value) -> ir.Value:
        if not lanes_of(mask):
            return mask
        return self.plumbing.call(f"llvm.vector.reduce.or.{suffix(mask.type)}", BIT, mask)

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
        """A loop that runs at least once, and until its counter reaches or passes `stop`."""
        before, body = self.block, self.append_basic_block()
        self.loops.append(Preheader(self.branch(body), {}))
        self.position_at_end(body)
        counter = self.phi(I64)
        counter.add_incoming(first, before)
        yield counter
        following = self.add(counter, I64(step), flags=["nsw"])
        counter.add_incoming(following, self.block)
        after = self.append_basic_block()
        self.cbranch(self.icmp_signed("<" if step > 0 else ">", following, stop), body, after)
        self.loops.pop()
        self.position_at_end(after)

    @contextmanager
    def each_lane(self, mask: ir.Value) -> Iterator[ir.Value]:
        """A loop over the numbers of the lanes that are set."""
        left = self.variable(type := ir.IntType(max(lanes_of(mask), 64)))
        self.store(bits := self.zext(self.bits(mask), type), left)
        count = self.trunc(self.intrinsic("ctpop", bits), I64)
        with self.if_then(self.any(mask), likely=False), self.repeat(I64(0), count, 1):
            bits = self.load(left, typ=type)
            self.store(self.and_(bits, self.sub(bits, type(1))), left)
            yield self.trunc(self.first_lane(bits), I32)

    def append_basic_block(self, name: str = "") -> ir.Block:
        return self.function.append_basic_block("b")  # llvmlite's own names grow with each nesting
