"""How much work a block is, as an expression: kernels decide at run time how many threads they deserve."""

from collections import Counter
from functools import reduce

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import cost
from gradpipe.ir.calls import Closure
from gradpipe.ir.dtypes import FLOAT64, INT
from gradpipe.ir.expr import Const, Expr, Var, ordered
from gradpipe.ir.rewrite import locals_in, replacing
from gradpipe.ir.statements import Block, Call, For, Loop, Statement, writes
from gradpipe.passes.setting import USUAL_SEGMENT

# What a call costs in itself, and for each element of its result.
HOST_CALL, SOLVER, CALL_ELEMENT = 20_000, 200_000, 100


def work(block: Block, variables: frozenset[Var] = frozenset()) -> Expr:
    """About how many multiplications a block takes, from what is known before it runs: a polynomial in floats."""
    terms: Counter[tuple[Expr, ...]] = Counter()
    changing = writes(block).union(locals_in(block))

    def count(statement: Statement, lengths: tuple[Expr, ...], middles: dict[Var, Expr], repeats: int) -> None:
        terms[lengths] += repeats * int(cost(*statement.expressions()) + 1)
        if isinstance(statement, Call):
            terms[lengths] += repeats * (SOLVER if isinstance(statement.callee, Closure) else HOST_CALL)
            terms[tuple(ordered((*lengths, *statement.results[0].shape)))] += repeats * CALL_ELEMENT
        if isinstance(statement, For | Loop):
            start, stop = statement.start, statement.stop
            if not middles.keys().isdisjoint(start.free | stop.free):  # a triangle's middle row is typical
                start, stop = map(replacing(middles), (start, stop))
            length, middles = stop - start, {**middles, statement.var: (start + stop) // 2}
            if isinstance(length, Const):
                repeats *= max(length.bounds[0], 0)
            elif length.reads_array or length.may_fault or length.tensors & changing or length.free & variables:
                repeats *= USUAL_SEGMENT
            else:
                lengths = tuple(ordered((*lengths, length)))
        for child in statement.children():
            count(child, lengths, middles, repeats)

    for statement in block:
        count(statement, (), {}, 1)
    total = build.const(0, FLOAT64)
    for lengths, weight in terms.items():
        total += reduce(Expr.__mul__, [build.cast(n, FLOAT64) for n in (build.const(float(weight), FLOAT64), *lengths)])
    return build.cast(total, INT)
