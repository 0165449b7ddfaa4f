"""How much work a block is, as an expression: kernels decide at run time how many threads they deserve."""

from collections import Counter
from functools import reduce

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import cost
from gradpipe.ir.analysis.nests import is_read_from_data
from gradpipe.ir.calls import Closure
from gradpipe.ir.dtypes import FLOAT64, INT
from gradpipe.ir.expr import Const, Expr, Var, ordered
from gradpipe.ir.rewrite import locals_in
from gradpipe.ir.statements import Block, Call, For, Loop, Statement, writes
from gradpipe.passes.setting import USUAL_SEGMENT

# What a call costs in itself, and for each element of its result.
HOST_CALL, SOLVER, CALL_ELEMENT = 20_000, 200_000, 100


def work(block: Block, variables: frozenset[Var] = frozenset()) -> Expr:
    """About how many multiplications a block takes, from what is known before it runs: a polynomial in floats."""
    terms: Counter[tuple[Expr, ...]] = Counter()
    changing = writes(block).union(locals_in(block))

    def count(statement: Statement, lengths: tuple[Expr, ...], bound: frozenset[Var], repeats: int) -> None:
        terms[lengths] += repeats * int(cost(*statement.expressions()) + 1)
        if isinstance(statement, Call):
            terms[lengths] += repeats * (SOLVER if isinstance(statement.callee, Closure) else HOST_CALL)
            terms[tuple(ordered((*lengths, *statement.results[0].shape)))] += repeats * CALL_ELEMENT
        if isinstance(statement, For | Loop):
            length, bound = statement.stop - statement.start, bound | {statement.var}
            if isinstance(length, Const):
                repeats *= max(length.bounds[0], 0)
            elif is_read_from_data(statement) or length.may_fault or length.tensors & changing or length.free & bound:
                repeats *= USUAL_SEGMENT
            else:
                lengths = tuple(ordered((*lengths, length)))
        for child in statement.children():
            count(child, lengths, bound, repeats)

    for statement in block:
        count(statement, (), variables, 1)
    total = build.const(0, FLOAT64)
    for lengths, weight in terms.items():
        total += reduce(Expr.__mul__, [build.cast(n, FLOAT64) for n in (build.const(float(weight), FLOAT64), *lengths)])
    return build.cast(total, INT)
