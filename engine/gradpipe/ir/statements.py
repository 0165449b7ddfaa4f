"""Statements, and the program that they make.

A program that is to be differentiated in reverse keeps to *single assignment*: each element is written by
one plain `Store`, or by a plain one of a constant and then any number that combine, and it is read only after
its last write. Tensors that carry no derivative are exempt, and so is a `Loop`'s state, which is read only
inside the loop and after it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Fault, Load, Tensor, Var, loads_below, union
from gradpipe.ir.records import lazy, record

Block = tuple["Statement", ...]
S = TypeVar("S", bound="Statement")
T = TypeVar("T")

COMBINES = ("add", "mul", "min", "max")
THREADS = Var("threads", (1, 4096))  # bound by the caller in every program
# While this is 1 a program may guess. Its caller runs it again with 0 after a fault, or a notice of a wrong guess.
GUESSING = Var("guessing", (0, 1))


@record
class Statement:
    def expressions(self) -> tuple[Expr, ...]:
        """Its own expressions, without those of its body."""
        raise NotImplementedError

    def children(self) -> Block:
        return getattr(self, "body", ())

    @lazy
    def writes(self) -> frozenset[Tensor]:
        """The tensors from outside the statement that it changes."""
        if isinstance(self, Store):
            return frozenset([self.tensor])
        if isinstance(self, Call):
            return frozenset(self.results)
        written = writes(self.children())
        if isinstance(self, Loop):
            written |= {carry.state for carry in self.carries} | ({self.count} if self.count else set())
        return self.without_locals(written)

    @lazy
    def reads(self) -> frozenset[Tensor]:
        """The tensors from outside the statement that it loads, or needs to know a shape."""
        own = union([part.tensors for part in self.expressions()])
        if isinstance(self, Loop):
            own |= {carry.state for carry in self.carries}
        elif isinstance(self, Call):
            own = frozenset(self.arguments)
        sizes = [extent.tensors for group in (own, self.writes) for t in group for extent in t.shape if extent.tensors]
        return self.without_locals(union([own, *sizes, *[child.reads for child in self.children()]]))

    def without_locals(self, tensors: frozenset[Tensor]) -> frozenset[Tensor]:
        return tensors.difference(own) if (own := getattr(self, "locals", ())) else tensors

    @lazy
    def free(self) -> frozenset[Var]:
        free = union([part.free for part in self.expressions()] + [child.free for child in self.children()])
        return free - {self.var} if isinstance(self, For | Loop) else free


@record
class Store(Statement):
    """`tensor[index] = value`, or with `combine` (add, mul, min or max), the element combined with it.

    The index is in bounds. A `float32` value may be added to a `float64` tensor; otherwise the types agree.
    """

    tensor: Tensor
    index: tuple[Expr, ...]
    value: Expr
    combine: str | None = None

    def expressions(self) -> tuple[Expr, ...]:
        return (*self.index, self.value)


@record
class Check(Statement):
    """Ends the run with `fault` unless `ok`. Later statements may rely on it."""

    ok: Expr
    fault: Fault
    details: tuple[Expr, ...] = ()

    def expressions(self) -> tuple[Expr, ...]:
        return (self.ok, *self.details)


@record
class Call(Statement):
    """An operation on whole tensors, from the table in `calls`. It sets every element of its results."""

    callee: str
    arguments: tuple[Tensor, ...]
    results: tuple[Tensor, ...]

    def expressions(self) -> tuple[Expr, ...]:
        return ()


@record
class If(Statement):
    condition: Expr
    body: Block

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)


@record
class For(Statement):
    """`for var in range(start, stop)`, or the same values downwards. Each iteration has its own `locals`.

    The scheduler sets the rest. With `lanes`, that many iterations run as one vector: `vectors` of those at a time
    while enough are left, and then one at a time under a mask. If `threaded`, threads share the iterations.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    locals: tuple[Tensor, ...] = ()
    reverse: bool = False
    lanes: int = 1
    vectors: int = 0
    threaded: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return (self.start, self.stop)


@dataclass(frozen=True)
class Carry:
    """A loop's state, set before the loop, and the local that each step writes in full to replace it."""

    state: Tensor
    next: Tensor


@record
class Loop(Statement):
    """A `For` that carries state. It ends early after a step at whose end `condition` is false.

    The condition sees that step's locals and its old state. `count`, an `int64` scalar, gets the number
    of steps run.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    locals: tuple[Tensor, ...] = ()
    reverse: bool = False
    carries: tuple[Carry, ...] = ()
    condition: Expr | None = None
    count: Tensor | None = None

    def expressions(self) -> tuple[Expr, ...]:
        return (self.start, self.stop) if self.condition is None else (self.start, self.stop, self.condition)


@dataclass(frozen=True)
class Parameter:
    """An input. The caller binds `extents` to the array's shape; `Check`s compare them with the tensor's."""

    tensor: Tensor
    extents: tuple[Var, ...]


@dataclass(frozen=True)
class Notice:
    """Given when the `int64` scalar `flag` ends nonzero. A warning is for the user; the others ask for another run."""

    flag: Tensor
    text: str
    kind: Literal["warning", "wrong guess", "wrong assumption"] = "warning"


@dataclass(frozen=True)
class Program:
    """A tensor that is neither a parameter nor some loop's local belongs to the whole program.

    The outputs are distinct tensors, and no output is a parameter or a loop's state.
    """

    parameters: tuple[Parameter, ...]
    body: Block
    outputs: tuple[Tensor, ...]
    notices: tuple[Notice, ...] = ()

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *(notice.flag for notice in self.notices))


def remembered(question: Callable[[S], T]) -> Callable[[S], T]:
    """Statements never change, and passes keep those that they leave alone, so each is analysed once."""

    name = f"{question.__module__}.{question.__qualname__}"

    def ask(statement: S) -> T:
        if name not in (answers := statement.__dict__):
            answers[name] = question(statement)
        answer: T = answers[name]
        return answer

    return ask


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, parents first."""
    stack = list(block)[::-1]
    while stack:
        yield (statement := stack.pop())
        if not isinstance(statement, Store):
            stack += statement.children()[::-1]


@remembered
def has_threads(statement: Statement) -> bool:
    return (isinstance(statement, For) and statement.threaded) or any(map(has_threads, statement.children()))


@remembered
def has_check(statement: Statement) -> bool:
    return isinstance(statement, Check) or any(map(has_check, statement.children()))


@remembered
def has_call(statement: Statement) -> bool:
    return isinstance(statement, Call) or any(map(has_call, statement.children()))


@remembered
def may_fail(statement: Statement) -> bool:
    own = isinstance(statement, Check) or any(part.may_fault for part in statement.expressions())
    return own or any(map(may_fail, statement.children()))


def expressions_in(block: Iterable[Statement]) -> list[Expr]:
    return [part for statement in walk(block) for part in statement.expressions()]


def loops_in(block: Iterable[Statement]) -> list[For | Loop]:
    return [statement for statement in walk(block) if isinstance(statement, For | Loop)]


def stores(block: Iterable[Statement]) -> list[Store]:
    return [statement for statement in walk(block) if isinstance(statement, Store)]


def loads(block: Iterable[Statement]) -> list[Load]:
    return loads_below(*expressions_in(block))


def reads(block: Iterable[Statement]) -> frozenset[Tensor]:
    return union([statement.reads for statement in block])


def writes(block: Iterable[Statement]) -> frozenset[Tensor]:
    return union([statement.writes for statement in block])


def index_over(shape: Sequence[Expr]) -> tuple[Var, ...]:
    """Fresh variables for the elements of a shape."""
    return tuple(build.loop_var("ijklmn"[axis % 6], 0, extent) for axis, extent in enumerate(shape))


def nest(index: Sequence[Var], shape: Sequence[Expr], *body: Statement) -> Block:
    """The body, for each element of a shape."""
    for var, extent in zip(reversed(index), reversed(shape), strict=True):
        body = (For(var, build.const(0), extent, body),)
    return body


def fill(tensor: Tensor, value: bool | float) -> Block:
    index = index_over(tensor.shape)
    return nest(index, tensor.shape, Store(tensor, index, build.const(value, tensor.dtype)))


def copy(target: Tensor, source: Tensor, combine: str | None = None) -> Block:
    index = index_over(target.shape)
    return nest(index, target.shape, Store(target, index, build.cast(source[index], target.dtype), combine))


def guarded(condition: Expr, *body: Statement) -> Block:
    if build.is_const(condition, True):
        return body
    return (If(condition, body),) if body and not build.is_const(condition, False) else ()


def under_conditions(block: Iterable[Statement]) -> Iterator[Statement]:
    """The block's statements, with each `If` replaced by those in it."""
    for statement in block:
        yield from under_conditions(statement.body) if isinstance(statement, If) else (statement,)


def with_notice(program: Program, notice: Notice) -> Program:
    """Declares a notice that the program may give, and clears its flag first."""
    if notice.flag not in writes(program.body):
        return program
    return replace(program, body=fill(notice.flag, 0) + program.body, notices=(*program.notices, notice))


def raising(flag: Tensor, condition: Expr) -> Store:
    return Store(flag, (), build.cast(condition, flag.dtype), "max")
