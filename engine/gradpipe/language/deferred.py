"""Values that need statements: reductions, arrays that are stored whole, and procedures.

An expression holds such a value as a load of a `Deferred` tensor, and `sites` later gives it its statements. So it can
be sliced, be a function's argument, or stand in a lazy branch, before anyone knows where it is needed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, Literal, TypeVar

from gradpipe.ir import build
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, Var, nodes, ordered, union
from gradpipe.ir.rewrite import rebuild

Where = TypeVar("Where")  # the place at which statements are being written


@dataclass(frozen=True)
class Range:
    var: Var
    start: Expr
    stop: Expr
    reverse: bool = False


# Nested loops and conditions, outermost first.
Domain = tuple[Range | Expr, ...]


def variables(domain: Domain) -> list[Var]:
    return [clause.var for clause in domain if isinstance(clause, Range)]


def expressions(domain: Domain) -> list[Expr]:
    return [part for c in domain for part in ((c.start, c.stop) if isinstance(c, Range) else (c,))]


def domain_of(index: Sequence[Var], shape: Sequence[Expr]) -> Domain:
    return tuple(Range(var, build.const(0), extent) for var, extent in zip(index, shape, strict=True))


@dataclass(frozen=True, eq=False)
class Definition:
    """How some tensors are computed, from the variables that it has `captured` from around it."""

    def scopes(self) -> Iterable[tuple[Domain, Sequence[Expr]]]:
        """What it evaluates, and over which points."""
        raise NotImplementedError

    @cached_property
    def parts(self) -> list[Expr]:
        return [part for domain, terms in self.scopes() for part in (*expressions(domain), *terms)]

    @cached_property
    def captured(self) -> tuple[Var, ...]:
        bound = (var for domain, _ in self.scopes() for var in variables(domain))
        return tuple(ordered(union(part.free for part in self.parts).difference(bound)))

    @cached_property
    def reads(self) -> frozenset[Tensor]:
        return union(map(tensors_read, self.parts))

    @cached_property
    def may_fault(self) -> bool:
        return any(map(may_fault, self.parts))


@dataclass(frozen=True, eq=False, repr=False)
class Deferred(Tensor):
    """One result of a definition. A load gives the values of the captured variables, and then the index."""

    definition: Definition = field(kw_only=True)
    position: int = field(default=0, kw_only=True)

    def at(self, index: Sequence[Expr] = ()) -> Expr:
        return build.load(self, (*self.definition.captured, *index))


Method = Literal[
    "combine",  # a combining store, which only for "add" carries a derivative
    "carry",  # one loop that carries the running product; its terms are the factor's parts
    "logsumexp",
    "locate",  # the second term, at the first extreme of the first
    "pick",  # the term, evaluated again at the first extreme
    "bisect",  # for how many points the term holds, given that those come first
]


@dataclass(frozen=True, eq=False)
class Reduction(Definition):
    """Scalars, from `terms` over the points of `domain`. `op` is add, mul, min or max."""

    method: Method
    op: str
    domain: Domain
    terms: tuple[Expr, ...]

    def scopes(self) -> Iterable[tuple[Domain, Sequence[Expr]]]:
        return [(self.domain, self.terms)]

    @cached_property
    def results(self) -> list[Deferred]:
        dtypes = [INT] if self.method in ("locate", "bisect") else [term.dtype for term in self.terms]
        return [Deferred(self.method, dtype, definition=self, position=k) for k, dtype in enumerate(dtypes)]

    @property
    def value(self) -> Expr:
        return self.results[0].at()

    @cached_property
    def plain(self) -> "Reduction":
        terms = tuple(map(without_surrogates, self.terms))
        return self if terms == self.terms else replace(self, terms=terms)


@dataclass(frozen=True)
class Piece:
    """Some elements of a tensor: for each point of `domain`, the one `at` an index has this value."""

    domain: Domain
    at: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False)
class Storage(Definition):
    """A tensor whose pieces cover it once."""

    name: str
    shape: tuple[Expr, ...]
    pieces: tuple[Piece, ...]

    def scopes(self) -> Iterable[tuple[Domain, Sequence[Expr]]]:
        return [(piece.domain, (*piece.at, piece.value)) for piece in self.pieces]

    @cached_property
    def result(self) -> Deferred:
        return Deferred(self.name, self.pieces[0].value.dtype, self.shape, definition=self)


@dataclass(frozen=True, eq=False)
class Procedure(Definition, Generic[Where]):
    """Tensors that `emit` writes, given its operands as whole tensors. `like` has their names, types and shapes."""

    operands: tuple[Storage, ...]
    like: tuple[Tensor, ...]
    emit: Callable[[Where, Sequence[Tensor], Sequence[Tensor]], None]

    def scopes(self) -> Iterable[tuple[Domain, Sequence[Expr]]]:
        return [scope for operand in self.operands for scope in operand.scopes()]

    @cached_property
    def results(self) -> list[Deferred]:
        return [Deferred(t.name, t.dtype, t.shape, definition=self, position=k) for k, t in enumerate(self.like)]


def definitions(node: Expr) -> Iterator[Definition]:
    return (tensor.definition for tensor in node.tensors if isinstance(tensor, Deferred))


def is_pending(node: Expr) -> bool:
    return any(definitions(node))


def may_fault(node: Expr) -> bool:
    return node.may_fault or any(definition.may_fault for definition in definitions(node))


def tensors_read(node: Expr) -> frozenset[Tensor]:
    return union(t.definition.reads if isinstance(t, Deferred) else frozenset([t]) for t in node.tensors)


def captured_by(node: Expr) -> frozenset[Var]:
    """The variables on which it depends what statements the expression needs."""
    return union(
        value.free
        for load in (nodes(node) if is_pending(node) else ())
        if isinstance(load, Load) and isinstance(load.tensor, Deferred)
        for value in load.args[: len(load.tensor.definition.captured)]
    )


def without_surrogates(root: Expr) -> Expr:
    """The same value, without the reductions that only give it a derivative.

    A maximum evaluates its term three times. Were each of those to do the same, nested maxima would grow exponentially.
    """
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if not is_pending(node):
            return node
        if node not in done:
            match node:
                case Load(Deferred(definition=Reduction() as reduction, position=position), values):
                    given = dict(zip(reduction.captured, values, strict=True))
                    kept = [given[var] for var in reduction.plain.captured]
                    done[node] = build.load(reduction.plain.results[position], kept)
                case Apply("custom", (value, _, _)):
                    done[node] = visit(value)
                case _:
                    done[node] = rebuild(node, [visit(arg) for arg in node.args])
        return done[node]

    return visit(root)
