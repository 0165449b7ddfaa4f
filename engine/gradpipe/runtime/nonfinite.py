"""Noticing that a result is not finite, at next to no cost, and then finding where that began."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT
from gradpipe.ir.expr import Const, Expr, Fault, Select, Tensor, Var, ordered
from gradpipe.ir.rewrite import with_body
from gradpipe.ir.statements import (
    Block,
    Call,
    Check,
    For,
    Loop,
    Notice,
    Program,
    Statement,
    Store,
    copy,
    fill,
    index_over,
    nest,
)

NOT_FINITE = "A result is not finite."


def flagged(program: Program) -> Program:
    """Adds a last notice: the sum of 0 times every result is NaN just when one is not finite.

    It is an ordinary nest, so the scheduler fuses it with whatever writes the results.
    """
    outputs = [output for output in program.outputs if output.dtype in FLOATS]
    totals = {output.dtype: Tensor("zero_if_finite", output.dtype) for output in outputs if output.shape}
    sums: list[Statement] = []
    for output in outputs:
        if index := index_over(output.shape):
            sums += nest(index, output.shape, Store(totals[output.dtype], (), 0 * output[index], "add"))
    # A loss is known last, and the nests must not wait for it.
    zeros = [*(total[()] for total in totals.values()), *(0 * output[()] for output in outputs if not output.shape)]
    is_finite, flag = build.all_of(build.equal(zero, 0) for zero in zeros), Tensor("not_finite", INT)
    clearing = [statement for total in totals.values() for statement in fill(total, 0)]
    body = (*clearing, *program.body, *sums, Store(flag, (), build.cast(~is_finite, INT)))
    return replace(program, body=body, notices=(*program.notices, Notice(flag, NOT_FINITE)))


def watched(program: Program, kind: str) -> Program:
    """A program that fails at the first store of a NaN, or of an infinity, with the place in its message."""

    def is_bad(value: Expr) -> Expr:
        match value:
            case Const():
                return build.const(False, BOOL)  # written on purpose, like the start of a maximum
            case Select(condition, then, otherwise):
                return build.select(condition, is_bad(then), is_bad(otherwise))
        return ~build.equal(value, value) if kind == "NaN" else build.equal(build.apply("abs", value), np.inf)

    def watch(block: Block, loops: tuple[Var, ...]) -> Iterator[Statement]:
        for statement in block:
            inner = (*loops, statement.var) if isinstance(statement, For | Loop) else loops
            yield from with_body(statement, watch(statement.children(), inner))
            if isinstance(statement, Call):
                yield from watch(tuple(s for result in statement.results for s in copy(result, result)), loops)
            if isinstance(statement, Store) and statement.tensor.dtype in FLOATS:
                is_sum = statement.combine in ("add", "mul")
                bad = is_bad(statement.tensor[statement.index] if is_sum else statement.value)
                place = " at " + ", ".join(f"{var.name} = {{}}" for var in loops) if loops else ""
                message = f"The first {kind} arises in {describe(statement)}{place}."
                if not build.is_const(bad, False):
                    yield Check(~bad, Fault("internal", message, ""), loops)

    return replace(program, body=tuple(watch(program.body, ())))


def describe(store: Store) -> str:
    target = store.tensor
    if not target.is_derivative:
        return f"stage {target.stage}"
    sources = [source.stage for source in ordered(store.reads) if source.is_derivative and source.stage != target.stage]
    return (
        f"the derivative between {sources[-1]} and {target.stage}" if sources else f"the derivative of {target.stage}"
    )


def first_bad(arrays: Mapping[str, NDArray[np.generic]], kind: str) -> str | None:
    """The first such element of these arrays, as text."""
    for name, array in arrays.items():
        if array.dtype.kind in "fc" and (bad := np.isnan(array) if kind == "NaN" else np.isinf(array)).any():
            index = [int(position) for position in np.unravel_index(bad.argmax(), bad.shape)]
            return f"{name}{index}" if index else name
    return None
