"""LLVM assembly, written as text straight away.

The names are those of `llvmlite.ir`, whose objects take longer to build and print than all of our passes take.
Nothing is checked here: LLVM's parser and verifier do that.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count

RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
WEIGHTS = ', !prof !{{!"branch_weights", i32 {}, i32 {}}}'


class Type:
    """Each exists once. `suffix` is its name in an intrinsic's, `width` is an element's, and a scalar has 0 `lanes`."""

    def __init__(self, text: str, suffix: str = "", width: int = 0, lanes: int = 0, element: "Type | None" = None):
        self.text, self.suffix, self.width, self.lanes = text, suffix, width, lanes
        self.element: Type = element or self
        self.is_integer: bool = self.element.suffix.startswith("i")

    def __call__(self, number: float) -> "Value":
        """A constant, in every lane."""
        if self.lanes:
            return Value(self, f"splat ({self.element(number).typed})")
        if self.is_integer:
            return Value(self, str(int(number)))
        if self is FLOAT:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return Value(self, "0x" + struct.pack(">d", number).hex())


@cache
def integer(width: int) -> Type:
    return Type(f"i{width}", f"i{width}", width)


@cache
def shaped(element: Type, lanes: int) -> Type:
    """A vector; with no lanes, the scalar."""
    text, suffix = f"<{lanes} x {element.text}>", f"v{lanes}{element.suffix}"
    return Type(text, suffix, element.width, lanes, element) if lanes else element


BIT, I8, I32, I64 = map(integer, (1, 8, 32, 64))
FLOAT, DOUBLE = Type("float", "f32", 32), Type("double", "f64", 64)
POINTER, VOID = Type("ptr", "p0"), Type("void")


class Value:
    """`depth` is how many loops are around the instruction that computes it."""

    __slots__ = ("depth", "text", "type", "typed")

    def __init__(self, type: Type, text: str, depth: int = 0) -> None:
        self.type, self.text, self.typed, self.depth = type, text, f"{type.text} {text}", depth

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")


def listed(element: Type, numbers: Sequence[int]) -> Value:
    return Value(shaped(element, len(numbers)), f"<{', '.join([f'{element.text} {n}' for n in numbers])}>")


@dataclass(eq=False)
class Block:
    """Instructions can still be added once it has its `end`, and go before that."""

    name: str
    lines: list[str] = field(default_factory=list)
    end: str = ""


class Phi(Value):
    def __init__(self, value: Value, block: Block) -> None:
        super().__init__(value.type, value.text, value.depth)
        self.lines, self.position = block.lines, len(block.lines) - 1

    def add_incoming(self, value: Value, source: Block) -> None:
        comma = "," if self.lines[self.position].endswith("]") else ""
        self.lines[self.position] += f"{comma} [{value.text}, %{source.name}]"


class Module:
    def __init__(self, triple: str = "") -> None:
        self.triple = triple
        self.functions: dict[str, Function] = {}
        self.tables: list[str] = []

    def table(self, constants: Sequence[Value]) -> Value:
        name, type = f"@table.{len(self.tables)}", f"[{len(constants)} x {constants[0].type.text}]"
        self.tables.append(f"{name} = private constant {type} [{operands(constants)}]")
        return Value(POINTER, name)

    def __str__(self) -> str:
        return "\n".join([f'target triple = "{self.triple}"', *self.tables, *map(str, self.functions.values())])


class Function(Value):
    """One that gets no blocks is only declared."""

    def __init__(
        self,
        module: Module,
        name: str,
        result: Type,
        parameters: Sequence[Type],
        *attributes: str,
        internal: bool = False,
    ) -> None:
        super().__init__(POINTER, f"@{name}")
        self.module, self.name, self.result, self.attributes = module, name, result, list(attributes)
        self.linkage, self.numbers = "internal" if internal else "", count()
        self.args = [Value(type, f"%v{next(self.numbers)}") for type in parameters]
        self.blocks: list[Block] = []
        module.functions[name] = self

    def append_basic_block(self) -> Block:
        self.blocks.append(Block(f"b{len(self.blocks)}"))
        return self.blocks[-1]

    def body(self) -> str:
        return "\n".join(["\n".join([f"{block.name}:", *block.lines, block.end]) for block in self.blocks])

    def __str__(self) -> str:
        head = f"{self.result.text} {self.text}({operands(self.args)}) {' '.join(self.attributes)}"
        return f"define {self.linkage} {head} {{\n{self.body()}\n}}" if self.blocks else f"declare {head}"


def operands(values: Sequence[Value]) -> str:
    return ", ".join([value.typed for value in values])


def binary(opcode: str) -> Callable[["Builder", Value, Value], Value]:
    return lambda b, x, y: b.instruction(x.type, f"{opcode} {x.typed}, {y.text}")


def conversion(opcode: str) -> Callable[["Builder", Value, Type], Value]:
    return lambda b, x, type: x if x.type is type else b.instruction(type, f"{opcode} {x.typed} to {type.text}")


def comparison(opcode: str, kind: str) -> Callable[["Builder", str, Value, Value], Value]:
    """A relation is one of Python's, or LLVM's own word."""
    words = {
        sign: word if opcode == "icmp" and sign in ("==", "!=") else kind + word for sign, word in RELATIONS.items()
    }
    return lambda b, relation, x, y: b.instruction(
        shaped(BIT, x.type.lanes), f"{opcode} {words.get(relation, relation)} {x.typed}, {y.text}"
    )


class Builder:
    """Adds instructions to the end of its `block`, at first a new one."""

    def __init__(self, function: Function) -> None:
        self.function, self.module, self.block = function, function.module, function.append_basic_block()
        self.depth = 0

    def instruction(self, type: Type, text: str) -> Value:
        value = Value(type, f"%v{next(self.function.numbers)}", self.depth)
        self.block.lines.append(text if type is VOID else f"{value.text} = {text}")
        return value

    add, add_without_wrap, sub, mul = binary("add"), binary("add nsw"), binary("sub"), binary("mul")
    sdiv, udiv, srem, urem = binary("sdiv"), binary("udiv"), binary("srem"), binary("urem")
    and_, or_, xor = binary("and"), binary("or"), binary("xor")
    shl, lshr, ashr = binary("shl"), binary("lshr"), binary("ashr")
    fadd, fsub, fmul, fdiv = binary("fadd"), binary("fsub"), binary("fmul"), binary("fdiv")
    trunc, zext, sext, bitcast = conversion("trunc"), conversion("zext"), conversion("sext"), conversion("bitcast")
    fptrunc, fpext = conversion("fptrunc"), conversion("fpext")
    fptosi, sitofp, ptrtoint = conversion("fptosi"), conversion("sitofp"), conversion("ptrtoint")
    icmp_signed, icmp_unsigned = comparison("icmp", "s"), comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = comparison("fcmp", "o"), comparison("fcmp", "u")

    def not_(self, x: Value) -> Value:
        return self.xor(x, x.type(-1))

    def fneg(self, x: Value) -> Value:
        return self.instruction(x.type, f"fneg {x.typed}")

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.instruction(then.type, f"select {condition.typed}, {then.typed}, {otherwise.typed}")

    def extract_element(self, vector: Value, lane: Value) -> Value:
        return self.instruction(vector.type.element, f"extractelement {vector.typed}, {lane.typed}")

    def insert_element(self, vector: Value, scalar: Value, lane: Value) -> Value:
        return self.instruction(vector.type, f"insertelement {vector.typed}, {scalar.typed}, {lane.typed}")

    def shuffle_vector(self, first: Value, second: Value, lanes: Value) -> Value:
        type = shaped(first.type.element, lanes.type.lanes)
        return self.instruction(type, f"shufflevector {first.typed}, {second.typed}, {lanes.typed}")

    def element(self, address: Value, type: Type, offset: Value | int) -> Value:
        """The address so many elements further on; for a vector of offsets, a vector of addresses."""
        lanes, steps = (0, f"i64 {offset:d}") if isinstance(offset, int) else (offset.type.lanes, offset.typed)
        return self.instruction(shaped(POINTER, lanes), f"getelementptr {type.text}, {address.typed}, {steps}")

    def load(self, address: Value, typ: Type, align: int = 0) -> Value:
        return self.instruction(typ, f"load {typ.text}, {address.typed}{f', align {align}' if align else ''}")

    def store(self, value: Value, address: Value, align: int = 0, nontemporal: bool = False) -> None:
        options = (f", align {align}" if align else "") + (", !nontemporal !{i32 1}" if nontemporal else "")
        self.block.lines.append(f"store {value.typed}, {address.typed}{options}")

    def call(self, callee: Value, args: Sequence[Value], result: Type = VOID) -> Value:
        """Only a call through a pointer needs to be told its `result`."""
        result = callee.result if isinstance(callee, Function) else result
        return self.instruction(result, f"call {result.text} {callee.text}({operands(args)})")

    def phi(self, type: Type) -> Phi:
        return Phi(self.instruction(type, f"phi {type.text}"), self.block)

    def append_basic_block(self) -> Block:
        return self.function.append_basic_block()

    def position_at_end(self, block: Block) -> None:
        self.block = block

    def branch(self, target: Block) -> None:
        self.block.end = f"br label %{target.name}"

    def cbranch(self, condition: Value, then: Block, otherwise: Block, odds: tuple[int, int] | None = None) -> None:
        weights = WEIGHTS.format(*odds) if odds else ""
        self.block.end = f"br {condition.typed}, label %{then.name}, label %{otherwise.name}{weights}"

    def ret(self, value: Value) -> None:
        self.block.end = f"ret {value.typed}"

    def ret_void(self) -> None:
        self.block.end = "ret void"

    def if_then(self, condition: Value, likely: bool | None = None) -> AbstractContextManager[None]:
        then, after = self.append_basic_block(), self.append_basic_block()
        self.cbranch(condition, then, after, odds_of(likely))
        return self.side(then, after)

    @contextmanager
    def if_else(self, condition: Value, likely: bool | None = None) -> Iterator[list[AbstractContextManager[None]]]:
        then, otherwise, after = (self.append_basic_block() for _ in range(3))
        self.cbranch(condition, then, otherwise, odds_of(likely))
        yield [self.side(then, after), self.side(otherwise, after)]

    @contextmanager
    def side(self, first: Block, after: Block) -> Iterator[None]:
        self.block = first
        yield
        if not self.block.end:
            self.branch(after)
        self.block = after


def odds_of(likely: bool | None) -> tuple[int, int] | None:
    return None if likely is None else (99, 1) if likely else (1, 99)
