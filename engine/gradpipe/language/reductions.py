"""The reductions: each one's types, and the deferred values that give it and its derivative."""

from collections.abc import Callable, Sequence
from functools import partial

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Const, Expr
from gradpipe.ir.rewrite import replacing
from gradpipe.language.deferred import (
    Domain,
    Range,
    Reduction,
    expressions,
    is_pending,
    may_fault,
    tensors_read,
    variables,
    without_surrogates,
)
from gradpipe.language.operations import Use
from gradpipe.language.values import Scalar, Value, arithmetic_type, float_type, parts_as, promoted, typed_parts

REDUCTIONS = ("sum", "prod", "mean", "min", "max", "logsumexp", "any", "all", "argmin", "argmax")
MOST_SIZES = 64


def may_carry_derivative(term: Expr) -> bool:
    return term.dtype in FLOATS and any(tensor.dtype in FLOATS for tensor in tensors_read(term))


def with_derivative_of(value: Expr, surrogate: Expr) -> Expr:
    return build.apply("custom", value, surrogate, 1)


def total(domain: Domain, term: Expr) -> Expr:
    return Reduction("combine", "add", domain, (term,)).value


def carried_product(domain: Domain, parts: Sequence[Expr]) -> Sequence[Expr]:
    for clause in reversed(domain):
        if isinstance(clause, Range):
            parts = [result.at() for result in Reduction("carry", "mul", (clause,), tuple(parts)).results]
        else:
            parts = [build.select(clause, part, unit) for part, unit in zip(parts, (1, 0), strict=False)]
    return parts


def product(domain: Domain, parts: Sequence[Expr]) -> Sequence[Expr]:
    match domain, parts:
        case (Range(var, Const(start), Const(stop)),), [factor] if factor.dtype == INT and stop - start <= MOST_SIZES:
            if not (factor.reads_array or is_pending(factor)):  # written out, a product of sizes is a size
                return [build.product(replacing({var: build.const(k)})(factor) for k in range(int(start), int(stop)))]
    if len(parts) > 1:
        return carried_product(domain, parts)
    fast = Reduction("combine", "mul", domain, (without_surrogates(parts[0]),)).value
    return [with_derivative_of(fast, *carried_product(domain, parts)) if may_carry_derivative(parts[0]) else fast]


def extreme(op: str, domain: Domain, term: Expr) -> Expr:
    fast = Reduction("combine", op, domain, (without_surrogates(term),)).value
    if not may_carry_derivative(term):
        return fast
    return with_derivative_of(fast, Reduction("pick", op, domain, (term,)).value)


def log_of_total(domain: Domain, term: Expr) -> Expr:
    return Reduction("logsumexp", "add", domain, (term,)).value


def points_in(domain: Domain) -> Expr:
    ranges = [clause for clause in domain if isinstance(clause, Range)]
    inner = expressions(domain[1:])  # evaluated only when the outer loop runs
    if len(ranges) < len(domain) or any(may_fault(part) or part.free & set(variables(domain)) for part in inner):
        return total(domain, build.const(1))
    return build.product(build.trip_count(clause.start, clause.stop) for clause in ranges)


def summed(domain: Domain, term: Scalar) -> Scalar:
    return typed_parts(arithmetic_type(term), lambda dtype: [total(domain, part) for part in parts_as(term, dtype)])


def reduction_of(use: Use, domain: Domain, term: Scalar, position: Expr) -> Scalar:
    """The reduction that `use` names. `position` is what argmin and argmax give for a point."""
    compute: Callable[[Expr], Expr]
    match use.name:
        case "sum":
            return summed(domain, term)
        case "prod":
            return typed_parts(arithmetic_type(term), lambda dtype: product(domain, parts_as(term, dtype)))
        case "mean":
            return use.scalar("/", summed(domain, term), Value.of(points_in(domain)))
        case "any" | "all":
            return Value.of(extreme("max" if use.name == "any" else "min", domain, use.truth(term)))
        case "min" | "max":
            dtype, compute = use.real(term).dtype, partial(extreme, use.name, domain)
        case "logsumexp":
            dtype, compute = float_type(term), partial(log_of_total, domain)
        case _:
            candidate = without_surrogates(use.real(term).settled(use.ambient))
            return Value.of(Reduction("locate", use.name.removeprefix("arg"), domain, (candidate, position)).value)
    return promoted(dtype, compute, use.real(term))
