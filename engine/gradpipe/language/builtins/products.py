"""Matrix products and their kin. Each is a sum of products, just as it would be written in index notation."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from gradpipe.ir.expr import Expr, Var
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array, Axis
from gradpipe.language.builtins.arguments import MOST_ITEMS, Anything, Operand, Text
from gradpipe.language.builtins.shaping import flattened
from gradpipe.language.builtins.table import builtin
from gradpipe.language.deferred import domain_of
from gradpipe.language.reductions import summed
from gradpipe.language.scopes import counted, quoted
from gradpipe.language.shapes import common_axis
from gradpipe.language.values import Scalar

Label = str | int  # a letter, or the position of a batch axis from the last of those
TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"


@dataclass(frozen=True, eq=False)
class Factor:
    array: Array
    labels: Sequence[Label]


def batch_labels(count: int) -> list[Label]:
    return list(range(-count, 0))


def contracted(use: Application, factors: Sequence[Factor], kept: Sequence[Label]) -> Array:
    """The product of the factors, summed over the labels that are not kept."""
    axes: dict[Label, Axis] = {}
    for factor in factors:
        for label, axis in zip(factor.labels, factor.array.axes, strict=True):
            axes[label] = common_axis(use.context, use.place, axes.get(label, axis), axis)
    inner = {label: Var(label if isinstance(label, str) else "batch") for label in axes if label not in kept}

    def operand(factor: Factor, index: Mapping[Label, Expr]) -> Scalar:
        own = {label for label, axis in zip(factor.labels, factor.array.axes, strict=True) if not axis.is_unit}
        is_reread = any(label not in own and not axis.is_unit for label, axis in axes.items())
        array = use.reusable(factor.array) if is_reread else factor.array
        return Array(array.axes, array.stretchable).at([index[label] for label in factor.labels])

    def element(index: list[Expr]) -> Scalar:
        terms = [operand(factor, {**inner, **dict(zip(kept, index, strict=True))}) for factor in factors]
        term = use.scalar("*", *terms) if terms[1:] else terms[0]
        return summed(domain_of([*inner.values()], [axes[label].extent for label in inner]), term) if inner else term

    use.context.check_rank(f"The result of {use.name}", len(kept))
    result = Array.generate([axes[label] for label in kept], element)
    return use("bool", result) if all(factor.array.dtype == "bool" for factor in factors) else result


@builtin("@")
def matmul(use: Application, a: Operand, b: Operand) -> Array:
    if not (a.rank and b.rank):
        raise use.place.error("@ takes arrays with at least one axis; to scale by a scalar, write *")
    use.need_equal(a.axes[-1], b.axes[-min(b.rank, 2)], "@ sums over both, so they must be equal")
    row, column = ["i"] * (a.rank > 1), ["j"] * (b.rank > 1)
    left = Factor(a, [*batch_labels(a.rank - 2), *row, "k"])
    right = Factor(b, [*batch_labels(b.rank - 2), "k", *column])
    return contracted(use, [left, right], [*batch_labels(max(a.rank, b.rank) - 2), *row, *column])


@builtin()
def outer(use: Application, a: Operand, b: Operand) -> Array:
    return contracted(use, [Factor(flattened(use, a), "i"), Factor(flattened(use, b), "j")], "ij")


@builtin()
def einsum(use: Application, subscripts: Text, /, *operands: Operand, optimize: Anything = None) -> Array:
    """Always two factors at a time: those whose product has the fewest axes, of the ones that share a label."""
    if len(operands) > MOST_ITEMS:
        raise use.place.error(f"einsum takes at most {MOST_ITEMS} operands")
    factors, kept = parsed(use, subscripts, operands)

    def surviving(pair: Sequence[Factor]) -> list[Label]:
        needed = {*kept, *(label for other in factors if other not in pair for label in other.labels)}
        return [label for label in dict.fromkeys([*pair[0].labels, *pair[1].labels]) if label in needed]

    def cost(pair: Sequence[Factor]) -> tuple[int, int]:
        return len({*pair[0].labels, *pair[1].labels}), len(surviving(pair))

    while len(factors) > 2:
        pair = min(
            combinations(factors, 2), key=lambda pair: (set(pair[0].labels).isdisjoint(pair[1].labels), cost(pair))
        )
        product = Factor(contracted(use, pair, surviving(pair)), surviving(pair))
        factors = [product, *(factor for factor in factors if factor not in pair)]
    return contracted(use, factors, kept)


def parsed(use: Application, subscripts: str, operands: Sequence[Array]) -> tuple[list[Factor], list[Label]]:
    if not (match := re.fullmatch(f"({TERM}(?:,{TERM})*)(?:->({TERM}))?", subscripts.replace(" ", ""), re.ASCII)):
        raise use.place.error(f"{quoted(subscripts)} are not subscripts for einsum, such as 'ij,jk->ik'")
    terms = match[1].split(",")
    if len(terms) != len(operands):
        raise use.place.error(
            f"einsum is given subscripts for {counted(len(terms), 'operand')}, and {len(operands)} of them"
        )

    def labels(term: str, batch: int) -> list[Label]:
        before, dots, after = term.partition("...")
        return [*before, *batch_labels(batch if dots else 0), *after]

    factors = [Factor(a, labels(term, a.rank - len(term) + 3)) for term, a in zip(terms, operands, strict=True)]
    for term, factor in zip(terms, factors, strict=True):
        if len(factor.labels) != factor.array.rank:
            given = counted(factor.array.rank, "axis", "axes")
            raise use.place.error(f"In einsum, the operand for {quoted(term)} has {given}; give a letter for each")
    counts = Counter(label for factor in factors for label in factor.labels)
    once = "".join(sorted(label for label, count in counts.items() if isinstance(label, str) and count == 1))
    batch = sum(isinstance(label, int) for label in counts)
    kept = labels("..." + once if match[2] is None else match[2], batch)
    if len(set(kept)) < len(kept) or not counts.keys() >= set(kept):
        raise use.place.error("Each letter after -> in einsum must stand there once, and before it too")
    return factors, kept
