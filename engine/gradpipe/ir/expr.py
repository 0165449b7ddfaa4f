"""Expressions: typed scalar values that form a graph without binders.

Nodes are interned, so `is` compares structure and a common subexpression is one object. Make them
with the functions of `build`, or with the overloaded operators, which fold what they can.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from threading import Lock
from typing import Any, ClassVar, TypeVar, Union
from weakref import WeakValueDictionary

from gradpipe.errors import Code, Error
from gradpipe.ir.dtypes import INT, MAX_EXTENT, RANGES, Number

Operand = Union["Expr", Number]
Bounds = tuple[int, int]
T = TypeVar("T")

_serials = count()
_serial, _shape = attrgetter("serial"), attrgetter("shape")
NOTHING: frozenset[Any] = frozenset()


@dataclass(frozen=True)
class Fault:
    """An error that a run may raise. `message` has a `{}` for each integer detail."""

    code: Code
    message: str
    pointer: str
    column: int | None = None

    def error(self, details: Iterable[int]) -> Error:
        return Error(self.code, self.message.format(*details), self.pointer, self.column)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense row-major array.

    `shape` may mention sizes and load scalars that are written before the tensor is, but no loop's variable.
    A negative extent counts as 0.
    `bounds` is a promise about an integer's elements, and `likely` what the scheduler should expect of a scalar.
    `stage` is the user's stage or input that it comes from. No name ever reaches generated code.
    """

    name: str
    dtype: str
    shape: tuple["Expr", ...] = ()
    stage: str = ""
    is_derivative: bool = False
    is_pairwise: bool = False  # too large to store, so it is fused with its readers before anything else
    is_tape: bool = False  # a row for each step of a loop, which another loop reads back
    bounds: Bounds | None = None
    likely: "Expr | None" = None
    origin: object = field(default_factory=object)  # which its clones and its other layouts share
    serial: int = field(default_factory=lambda: next(_serials), init=False)

    def __getitem__(self, index: Operand | tuple[Operand, ...]) -> "Expr":
        return Expr.load(self, index if isinstance(index, tuple) else (index,))

    def derivative(self) -> "Tensor":
        """A new tensor for this one's tangent or adjoint."""
        return Tensor(f"d_{self.name}", self.dtype, self.shape, self.stage, is_derivative=True, is_tape=self.is_tape)

    def __repr__(self) -> str:
        return self.name


class Expr:
    """`free` and `tensors` hold every variable and tensor below; `bounds` limits an integer's value.

    `branching` is how deeply selects nest in it. Each level can double the code for what its sides share.
    """

    __slots__ = ("__weakref__", "args", "bounds", "branching", "dtype", "free", "may_fault", "serial", "tensors")

    # The constructors behind Python's operators. They fold, which takes the operator table, so `build` supplies them.
    apply: ClassVar[Callable[..., "Expr"]]
    load: ClassVar[Callable[[Tensor, Iterable[Operand]], "Expr"]]

    def __init__(self, dtype: str, args: tuple["Expr", ...] = (), bounds: Bounds | None = None) -> None:
        self.dtype = dtype
        self.args = args
        self.bounds: Bounds = bounds or RANGES.get(dtype, RANGES[INT])
        free, tensors, may_fault, branching = NOTHING, NOTHING, False, 0
        for arg in args:  # a set is shared where it can be, since most nodes add nothing to their children's
            if not arg.free <= free:
                free = arg.free if free <= arg.free else free | arg.free
            if not arg.tensors <= tensors:
                tensors = arg.tensors if tensors <= arg.tensors else tensors | arg.tensors
            may_fault |= arg.may_fault
            if arg.branching > branching:
                branching = arg.branching
        self.free: frozenset[Var] = free
        self.tensors: frozenset[Tensor] = tensors
        self.may_fault: bool = may_fault
        self.branching: int = branching
        self.serial = next(_serials)

    @property
    def reads_array(self) -> bool:
        """Whether it loads more than scalars, and so may be evaluated only where its subscripts are valid."""
        return any(map(_shape, self.tensors))

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs")

    def __add__(self, other: Operand) -> "Expr":
        return Expr.apply("add", self, other)

    def __radd__(self, other: Operand) -> "Expr":
        return Expr.apply("add", other, self)

    def __sub__(self, other: Operand) -> "Expr":
        return Expr.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> "Expr":
        return Expr.apply("sub", other, self)

    def __mul__(self, other: Operand) -> "Expr":
        return Expr.apply("mul", self, other)

    def __rmul__(self, other: Operand) -> "Expr":
        return Expr.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> "Expr":
        return Expr.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> "Expr":
        return Expr.apply("div", other, self)

    def __floordiv__(self, other: Operand) -> "Expr":
        return Expr.apply("floordiv", self, other)

    def __mod__(self, other: Operand) -> "Expr":
        return Expr.apply("mod", self, other)

    def __neg__(self) -> "Expr":
        return Expr.apply("neg", self)

    def __lt__(self, other: Operand) -> "Expr":
        return Expr.apply("lt", self, other)

    def __le__(self, other: Operand) -> "Expr":
        return Expr.apply("le", self, other)

    def __gt__(self, other: Operand) -> "Expr":
        return Expr.apply("lt", other, self)

    def __ge__(self, other: Operand) -> "Expr":
        return Expr.apply("le", other, self)

    def __and__(self, other: Operand) -> "Expr":
        return Expr.apply("and", self, other)

    def __or__(self, other: Operand) -> "Expr":
        return Expr.apply("or", self, other)

    def __invert__(self) -> "Expr":
        return Expr.apply("not", self)


class Const(Expr):
    __slots__ = __match_args__ = ("value",)

    def __init__(self, value: Number, dtype: str) -> None:
        super().__init__(dtype, (), (int(value), int(value)) if dtype in RANGES else None)
        self.value = value


class Var(Expr):
    """An `int64` size or loop variable. Each one made is distinct. Its `bounds` are a promise."""

    __slots__ = ("name",)

    def __init__(self, name: str, bounds: Bounds = (0, MAX_EXTENT)) -> None:
        super().__init__(INT, (), bounds)
        self.name = name
        self.free = frozenset([self])


class Load(Expr):
    """An element of a tensor. The index is in bounds wherever the load is evaluated."""

    __slots__ = ("tensor",)
    __match_args__ = ("tensor", "args")

    def __init__(self, tensor: Tensor, index: tuple[Expr, ...]) -> None:
        super().__init__(tensor.dtype, index, tensor.bounds)
        self.tensor = tensor
        self.tensors |= {tensor}


class Apply(Expr):
    """An operator of the table in `operators`. None of them can fail."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: str, bounds: Bounds | None) -> None:
        super().__init__(dtype, args, bounds)
        self.op = op


class Affine(Expr):
    """`offset + sum(scale * arg)` in `int64`: the one form of integer sums. It is `exact` if it can't wrap."""

    __slots__ = ("exact", "offset", "scales")

    def __init__(self, args: tuple[Expr, ...], scales: tuple[int, ...], offset: int) -> None:
        ends = [sorted(scale * end for end in arg.bounds) for arg, scale in zip(args, scales, strict=True)]
        low, high = (offset + sum(pair[side] for pair in ends) for side in (0, 1))
        self.exact = RANGES[INT][0] <= low and high <= RANGES[INT][1]
        super().__init__(INT, args, (low, high) if self.exact else None)
        self.scales = scales
        self.offset = offset


class Select(Expr):
    """`then if condition else otherwise`. Only the side taken is evaluated."""

    __slots__ = ("common", "condition", "otherwise", "then")
    __match_args__ = ("condition", "then", "otherwise")

    def __init__(self, condition: Expr, then: Expr, otherwise: Expr) -> None:
        bounds = min(then.bounds[0], otherwise.bounds[0]), max(then.bounds[1], otherwise.bounds[1])
        super().__init__(then.dtype, (condition, then, otherwise), bounds)
        self.condition, self.then, self.otherwise = condition, then, otherwise
        self.common: set[Expr] | None = None  # see `analysis.on_both_sides`
        self.branching = max(condition.branching, then.branching + 1, otherwise.branching + 1)


class Require(Expr):
    """`value`, evaluated once `ok` has held. Otherwise the run ends with `fault`, told the `details`."""

    __slots__ = ("details", "fault", "ok", "value")
    __match_args__ = ("ok", "value")

    def __init__(self, ok: Expr, value: Expr, fault: Fault, details: tuple[Expr, ...]) -> None:
        super().__init__(value.dtype, (ok, value, *details), value.bounds)
        self.ok, self.value, self.fault, self.details = ok, value, fault, details
        self.may_fault = True


Node = TypeVar("Node", bound=Expr)
_interned: WeakValueDictionary[object, Any] = WeakValueDictionary()
_interning = Lock()


def intern(kind: type[Node], *fields: Any, key: Hashable = None) -> Node:
    """The one node of this kind with these fields."""
    identity = kind, key or fields
    with _interning:
        node: Node | None = _interned.get(identity)
        if node is None:
            node = _interned[identity] = kind(*fields)
        return node


def union(sets: Iterable[frozenset[T]]) -> frozenset[T]:
    """Shares an operand where there is just one."""
    parts = [*filter(None, sets)]
    return parts[0] if len(parts) == 1 else NOTHING.union(*parts)


def nodes(*roots: Expr) -> list[Expr]:
    """Every distinct node below the roots, children first."""
    found: dict[Expr, None] = {}
    _collect(roots, found)
    return list(found)


def _collect(roots: tuple[Expr, ...], found: dict[Expr, None]) -> None:
    for node in roots:
        if node not in found:
            if node.args:
                _collect(node.args, found)
            found[node] = None


def loads_below(*roots: Expr) -> list[Load]:
    return [node for node in nodes(*roots) if isinstance(node, Load)]


Serial = TypeVar("Serial", bound=Expr | Tensor)


def ordered(members: Iterable[Serial]) -> list[Serial]:
    """A set's members, oldest first, so that no decision depends on addresses."""
    return sorted(members, key=_serial)
