"""Accumulating without atomics: each thread combines into a copy of its own.

The copies are merged in a fixed order, so the same number of threads gives the same bits.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from gradpipe.ir import build
from gradpipe.ir.analysis.nests import is_read_from_data
from gradpipe.ir.dtypes import INT, identity
from gradpipe.ir.expr import Expr, Require, Tensor, Var
from gradpipe.ir.rewrite import Place, at_row, map_statements, sliced, substitute, with_fresh_locals
from gradpipe.ir.statements import (
    Block,
    For,
    If,
    Loop,
    Statement,
    Store,
    fill,
    guarded,
    index_over,
    nest,
    walk,
    writes,
)
from gradpipe.passes.setting import Setting
from gradpipe.passes.work import work

CHEAP_SEARCH = 4  # how many times less work than a nest it must be to find the rows that it reaches
ZERO = build.const(0)


@dataclass(frozen=True)
class Copies:
    """`of` maps a tensor to its copies, along a new first axis, and `combines` to how it is combined into.

    A tensor in `spans` has only those rows of a copy cleared, and merged, that the part reaches: from `span[part, 0]`
    to `span[part, 1]`. A warp, whose threads each stay near their own rows, then costs one copy and not one a thread.
    """

    of: Mapping[Tensor, Tensor] = field(default_factory=dict)
    combines: Mapping[Tensor, str] = field(default_factory=dict)
    spans: Mapping[Tensor, Tensor] = field(default_factory=dict)

    @staticmethod
    def make(combines: Mapping[Tensor, str], count: Expr, sparse: Collection[Tensor] = ()) -> "Copies":
        copies = {tensor: replace(tensor, shape=(count, *tensor.shape)) for tensor in combines}
        return Copies(copies, combines, {t: Tensor(f"{t.name}_span", INT, (count, build.const(2))) for t in sparse})

    def __or__(self, other: "Copies") -> "Copies":
        return Copies({**self.of, **other.of}, {**self.combines, **other.combines}, {**self.spans, **other.spans})

    def among(self, used: Collection[Tensor]) -> "Copies":
        return replace(self, of={tensor: copies for tensor, copies in self.of.items() if copies in used})

    def place(self, tensor: Tensor, part: Expr) -> Place:
        return at_row(self.of[tensor], part)

    def empty(self, tensor: Tensor) -> Expr:
        return build.const(identity(self.combines[tensor], tensor.dtype), tensor.dtype)

    def clearing(self, part: Expr | None = None) -> Block:
        """One thread's copies, or all."""
        block: list[Statement] = []
        for tensor, copies in self.of.items():
            if part is None:
                block += fill(copies, identity(self.combines[tensor], tensor.dtype))
            elif span := self.spans.get(tensor):
                block += (Store(span, (part, build.const(side)), ZERO) for side in (0, 1))
            else:
                index = index_over(tensor.shape)
                block += nest(index, tensor.shape, Store(copies, (part, *index), self.empty(tensor)))
        return tuple(block)

    def clearing_for(self, statement: Statement, part: Expr) -> Iterator[Statement]:
        """What must run before a nest, so that the rows which it reaches have been cleared."""
        for tensor, span in self.spans.items():
            if self.of[tensor] not in statement.writes:
                continue
            rows, names = tensor.shape[0], ("low", "high", "first", "last")
            low, high, first, last = scalars = tuple(Tensor(name, INT) for name in names)
            is_empty, side, index = span[part, 1] <= span[part, 0], Var("side", (0, 1)), index_over(tensor.shape)
            ends = build.select(side > 0, last[()], low[()]), build.select(side > 0, high[()], first[()])
            clearing = nest(index[1:], tensor.shape[1:], Store(self.of[tensor], (part, *index), self.empty(tensor)))
            widening = (
                Store(first, (), build.select(is_empty, low[()], span[part, 0])),
                Store(last, (), build.select(is_empty, low[()], span[part, 1])),
                Loop(side, ZERO, build.const(2), (For(index[0], *ends, clearing),)),
                Store(span, (part, ZERO), build.minimum(low[()], first[()])),
                Store(span, (part, build.const(1)), build.maximum(high[()], last[()])),
            )
            search = (
                Store(low, (), rows),
                Store(high, (), ZERO),
                *reach(statement, self.of[tensor], 1, low, high),
                # Once most rows are reached, all are cleared, and no further search is needed.
                Store(first, (), build.select(4 * (high[()] - low[()]) > 3 * rows, rows, 0)),
                Store(low, (), build.maximum(low[()] - first[()], 0)),
                Store(high, (), build.minimum(high[()] + first[()], rows)),
            )
            once = Loop(Var("once", (0, 0)), ZERO, build.const(1), (*search, If(low[()] < high[()], widening)), scalars)
            yield If(span[part, 1] - span[part, 0] < rows, (once,))

    def merging(self) -> Iterator[Statement]:
        for tensor, copies in self.of.items():
            index, part = index_over(tensor.shape), build.loop_var("part", 0, copies.shape[0])
            steps: Block = (Store(tensor, index, copies[part, *index], self.combines[tensor]),)
            if span := self.spans.get(tensor):
                steps = guarded(build.within(index[0], span[part, 0], span[part, 1]), *steps)
            yield from nest(index, tensor.shape, Loop(part, ZERO, copies.shape[0], steps))


def reach(statement: Statement, tensor: Tensor, axis: int, low: Tensor, high: Tensor) -> Block:
    """The part of a nest that finds where it stores into a tensor: it widens `low` and `high` on one axis.

    They may end up outside the tensor, where a subscript is going to fail its check.
    """

    def measure(inner: Statement) -> Block:
        if isinstance(inner, Store) and inner.tensor is tensor:
            row = inner.index[axis]
            row = row.value if isinstance(row, Require) and isinstance(row.value, Var) else row
            return Store(low, (), row, "min"), Store(high, (), row + 1, "max")
        return (inner,)

    def shorten(loop: Statement) -> Block:
        """A subscript that doesn't change in a loop, or is its variable, is measured at the loop's ends."""
        if not isinstance(loop, For) or loop.locals or not loop.writes <= {low, high}:
            return (loop,)
        ends: list[Statement] = []
        for child in loop.body:
            if loop.var not in child.free:
                ends.append(child)
            elif isinstance(child, Store) and loop.var not in (child.value - loop.var).free:
                ends += substitute([child], {loop.var: loop.start if child.tensor is low else loop.stop - 1})
            else:
                return (loop,)
        return guarded(loop.start < loop.stop, *ends)

    return with_fresh_locals(map_statements(sliced(map_statements([statement], measure), {low, high}), shorten))


def has_cheap_reach(statement: For, tensor: Tensor, setting: Setting) -> bool:
    low, high = Tensor("low", INT), Tensor("high", INT)
    search = reach(statement, tensor, 0, low, high)
    is_cheap = CHEAP_SEARCH * setting.typical(work(search)) <= setting.typical(work((statement,)))
    is_dense = not any(isinstance(loop, For) and is_read_from_data(loop) for loop in walk(search))
    return is_cheap and is_dense and writes(search) <= {low, high}
