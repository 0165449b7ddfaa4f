"""A pipeline once it is parsed and its names are resolved. Types and shapes are not known yet."""

from dataclasses import dataclass, field
from types import EllipsisType
from typing import Literal

from gradpipe.errors import Code, Error, pointer_to
from gradpipe.ir.dtypes import Number
from gradpipe.ir.expr import Fault


@dataclass(frozen=True)
class Place:
    """A field of the pipeline, and perhaps a column in its text."""

    pointer: str = ""
    column: int | None = None

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.pointer + pointer_to(key))

    def error(self, detail: str, code: Code = "invalid_pipeline") -> Error:
        return Error(code, detail, self.pointer, self.column)

    def fault(self, code: Code, template: str) -> Fault:
        """An error for run time. The user's words in it are names and parsed expressions, so hold no braces."""
        return Fault(code, template, self.pointer, self.column)

    def past_limit(self, what: str, setting: str, limit: int) -> Error:
        return self.error(f"{what}; the limit is {limit} (the setting {setting})", "too_large")


Role = Literal["input", "param", "size", "map", "scan", "scatter", "loop", "root", "ode", "if", "variable", "argument"]


@dataclass(frozen=True, eq=False)
class Symbol:
    """One definition of a name, spelt as declared. `reads` holds the symbols that its text mentions."""

    name: str
    role: Role
    place: Place
    reads: set["Symbol"] = field(default_factory=set, repr=False)


@dataclass
class Usage:
    """What some text amounts to once its functions and blocks are inlined."""

    reads: set[Symbol] = field(default_factory=set)
    nodes: int = 0
    loop_depth: int = 0
    makes_floats: bool = False
    derivatives: int = 0

    def include(self, other: "Usage") -> None:
        self.reads |= other.reads
        self.nodes += other.nodes
        self.derivatives += other.derivatives
        self.loop_depth = max(self.loop_depth, other.loop_depth)
        self.makes_floats |= other.makes_floats


@dataclass(frozen=True, eq=False)
class Node:
    place: Place


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: Number | complex


@dataclass(frozen=True, eq=False)
class Name(Node):
    symbol: Symbol


@dataclass(frozen=True, eq=False)
class Word(Node):
    """`None`, `...` or a string, which only subscripts and some built-ins take."""

    value: str | EllipsisType | None


@dataclass(frozen=True, eq=False)
class Listing(Node):
    """`[a, b]`, which is an array, or `(a, b)`."""

    items: tuple[Node, ...]
    is_tuple: bool


@dataclass(frozen=True, eq=False)
class Slice(Node):
    """`start:stop:step`"""

    parts: tuple[Node | None, ...]


@dataclass(frozen=True, eq=False)
class Read(Node):
    base: Node
    subscripts: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Builtin(Node):
    """An entry of `builtins.BUILTINS`, with its arguments by the names of its parameters."""

    name: str
    arguments: tuple[tuple[str, Node], ...]


@dataclass(frozen=True, eq=False)
class Operation(Node):
    """An entry of `operations.OPERATIONS`."""

    name: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """`first + b - c ...`, which is flat however long. Each link lacks its left operand."""

    first: Node
    links: tuple[Operation, ...]


@dataclass(frozen=True, eq=False)
class Comparison(Chain):
    """`first < b <= c ...`: each link compares the operand before it with its own."""


@dataclass(frozen=True, eq=False)
class Call(Node):
    callee: "Function | Block"
    arguments: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Clause(Node):
    """`for variable in range(*bounds) if conditions[0] if ...`"""

    variable: Symbol
    bounds: tuple[Node, ...]
    conditions: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Reduce(Node):
    """A reduction of a generator."""

    name: str
    term: Node
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, eq=False)
class Extent(Node):
    """A shape entry, or a loop's `steps`."""

    value: Node
    text: str


Shape = tuple[Extent, ...]


@dataclass(frozen=True)
class Declaration:
    """A tensor's name, and whatever its author says of it."""

    symbol: Symbol
    place: Place
    dtype: str | None = None
    shape: Shape | None = None
    boundary: str | None = None
    default: Number | None = None


@dataclass(frozen=True)
class Map:
    tensor: Declaration
    index: tuple[Symbol, ...]
    value: Node


@dataclass(frozen=True)
class Unpack:
    """A map with `names`."""

    tensors: tuple[Declaration, ...]
    value: Node


@dataclass(frozen=True)
class Scan:
    tensor: Declaration
    index: tuple[Symbol, ...]
    reverse: frozenset[Symbol]
    value: Node
    usage: Usage


@dataclass(frozen=True)
class Scatter:
    tensor: Declaration
    over: tuple[Clause, ...]
    at: tuple[Node, ...]
    combine: str
    value: Node


@dataclass(frozen=True)
class State:
    """In a solver, `next` is the residual or the rate."""

    tensor: Declaration
    init: Node
    next: Node
    preconditioner: Node | None = None


@dataclass(frozen=True)
class Result:
    symbol: Symbol
    place: Place
    of: Node
    mode: str


@dataclass(frozen=True)
class Loop:
    kind: Role
    place: Place
    index: tuple[Symbol, ...]
    shape: Shape
    steps: Extent | None
    counter: Symbol | None
    states: tuple[State, ...]
    stages: tuple["Stage", ...]
    condition: Node | None
    results: tuple[Result, ...]
    count: Symbol | None

    @property
    def defines(self) -> list[Symbol]:
        """The symbols that are visible after the loop."""
        tensors = [*(state.tensor.symbol for state in self.states), *(result.symbol for result in self.results)]
        return [*tensors, self.count] if self.count else tensors


@dataclass(frozen=True)
class Solver(Loop):
    """A root or an ODE, whose `counter` is the time."""

    method: str
    tolerance: float | None
    absolute_tolerance: float | None
    times: Node | None


@dataclass(frozen=True)
class Branch:
    """An `if` stage."""

    place: Place
    condition: Node
    stages: tuple["Stage", ...]


Stage = Map | Unpack | Scan | Scatter | Loop | Branch


def defined_by(stage: Stage) -> list[Symbol]:
    if isinstance(stage, Branch):
        return [symbol for inner in stage.stages for symbol in defined_by(inner)]
    if isinstance(stage, Loop):
        return stage.defines
    return [tensor.symbol for tensor in (stage.tensors if isinstance(stage, Unpack) else [stage.tensor])]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    arguments: tuple[Symbol, ...]
    value: Node
    derivatives: tuple[Node, ...]
    usage: Usage


@dataclass(frozen=True)
class Rule:
    """A block's `jvp` or `vjp`. Both maps lead from a tensor of the block to its derivative."""

    given: dict[Symbol, Symbol]
    stages: tuple[Stage, ...]
    defined: dict[Symbol, Symbol]


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    inputs: tuple[Declaration, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[Symbol, ...]
    usage: Usage
    jvp: Rule | None
    vjp: Rule | None


@dataclass(frozen=True)
class Outline:
    """The whole pipeline. A param's value is its `default`."""

    params: tuple[Declaration, ...]
    inputs: tuple[Declaration, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[Symbol, ...]
    estimates: dict[str, int]
