"""Reductions as expressions. The IR has none: `sites` later gives each its statements.

So a reduction can be a function's argument, or stand in a lazy branch, before anyone knows where it is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT
from gradpipe.ir.expr import Apply, Expr, Tensor, Var, union
from gradpipe.ir.rewrite import rebuild
from gradpipe.language.operations import Use, divide
from gradpipe.language.values import Value, arithmetic_type, float_type, promoted

# Among the `tensors` of every expression that holds a reduction.
PENDING = Tensor("pending", BOOL)


@dataclass(frozen=True)
class Range:
    var: Var
    start: Expr
    stop: Expr
    reverse: bool = False


# Nested loops and conditions, outermost first.
Domain = tuple[Range | Expr, ...]

Method = Literal[
    "combine",  # a combining store, which only for "add" carries a derivative
    "carry",  # one loop that carries the running product
    "logsumexp",
    "locate",  # the `position` of the first extreme
    "pick",  # the term, evaluated again at the first extreme
]


class Reduction(Expr):
    """`term` over the points of `domain`. `op` is add, mul, min or max."""

    def __init__(self, method: Method, op: str, domain: Domain, term: Expr, position: Expr | None = None) -> None:
        super().__init__(term.dtype if position is None else INT)
        self.method, self.op, self.domain, self.term, self.position = method, op, domain, term, position
        parts = [term, *expressions(domain), *([] if position is None else [position])]
        self.free = union(part.free for part in parts).difference(variables(domain))
        self.tensors = union(part.tensors for part in parts) | {PENDING}
        self.may_fault = any(part.may_fault for part in parts)

    @cached_property
    def plain(self) -> "Reduction":
        term = without_surrogates(self.term)
        return self if term is self.term else Reduction(self.method, self.op, self.domain, term, self.position)


def variables(domain: Domain) -> list[Var]:
    return [clause.var for clause in domain if isinstance(clause, Range)]


def expressions(domain: Domain) -> list[Expr]:
    return [part for c in domain for part in ((c.start, c.stop) if isinstance(c, Range) else (c,))]


def domain_of(index: Sequence[Var], shape: Sequence[Expr]) -> Domain:
    return tuple(Range(var, build.const(0), extent) for var, extent in zip(index, shape, strict=True))


def without_surrogates(root: Expr) -> Expr:
    """The same value, without the reductions that only give it a derivative.

    A maximum evaluates its term three times. Were each of those to do the same, nested maxima would grow exponentially.
    """
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if PENDING not in node.tensors:
            return node
        if node not in done:
            match node:
                case Reduction():
                    done[node] = node.plain
                case Apply("custom", (value, _, _)):
                    done[node] = visit(value)
                case _:
                    done[node] = rebuild(node, [visit(arg) for arg in node.args])
        return done[node]

    return visit(root)


def may_carry_derivative(term: Expr) -> bool:
    return term.dtype in FLOATS and any(tensor.dtype in FLOATS for tensor in term.tensors)


def with_derivative_of(value: Expr, surrogate: Expr) -> Expr:
    return build.apply("custom", value, surrogate, 1)


def total(domain: Domain, term: Expr) -> Expr:
    return Reduction("combine", "add", domain, term)


def product(domain: Domain, term: Expr) -> Expr:
    fast = Reduction("combine", "mul", domain, without_surrogates(term))
    if not may_carry_derivative(term):
        return fast
    for clause in reversed(domain):
        term = (
            Reduction("carry", "mul", (clause,), term) if isinstance(clause, Range) else build.select(clause, term, 1)
        )
    return with_derivative_of(fast, term)


def extreme(op: str, domain: Domain, term: Expr) -> Expr:
    fast = Reduction("combine", op, domain, without_surrogates(term))
    return with_derivative_of(fast, Reduction("pick", op, domain, term)) if may_carry_derivative(term) else fast


def points_in(domain: Domain) -> Expr:
    ranges = [clause for clause in domain if isinstance(clause, Range)]
    inner = expressions(domain[1:])  # evaluated only when the outer loop runs
    if len(ranges) < len(domain) or any(part.may_fault or part.free & set(variables(domain)) for part in inner):
        return total(domain, build.const(1))
    return build.product(build.trip_count(clause.start, clause.stop) for clause in ranges)


def reduce(use: Use, domain: Domain, term: Value, position: Expr) -> Value:
    """The reduction that `use` names. `position` is what argmin and argmax give for a point."""
    compute: Callable[[Expr], Expr]
    match use.name:
        case "sum":
            dtype, compute = arithmetic_type(term), partial(total, domain)
        case "prod":
            dtype, compute = arithmetic_type(term), partial(product, domain)
        case "min" | "max":
            dtype, compute = term.dtype, partial(extreme, use.name, domain)
        case "logsumexp":
            dtype, compute = float_type(term), partial(Reduction, "logsumexp", "add", domain)
        case "mean":
            summed = promoted(arithmetic_type(term), partial(total, domain), term)
            return divide(use, summed, Value.of(points_in(domain)))
        case "any" | "all":
            return Value.of(extreme("max" if use.name == "any" else "min", domain, use.truth(term)))
        case _:
            candidate = without_surrogates(term.settled(use.ambient))
            return Value.of(Reduction("locate", use.name.removeprefix("arg"), domain, candidate, position))
    return promoted(dtype, compute, term)


REDUCTIONS = ("sum", "prod", "mean", "min", "max", "logsumexp", "any", "all", "argmin", "argmax")
