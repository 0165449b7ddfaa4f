"""A warning for a gradient through a solver's steps, which can be wrong by far though the solver has converged."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT64, INT
from gradpipe.ir.expr import Tensor
from gradpipe.ir.statements import Block, Notice, Store, fill, index_over, nest

SUSPECT = 1e10  # the factor by which a cotangent has grown


@dataclass
class GrowthWatch:
    notices: list[Notice] = field(default_factory=list)

    def around(self, backward: Block, cotangents: Iterable[Tensor]) -> Block:
        """A `while` loop's reverse pass, between two measures of its states' cotangents."""
        if not (states := list(cotangents)):
            return backward
        before, after = (Tensor("largest", FLOAT64, (), states[0].stage) for _ in range(2))
        text = (
            f"The cotangent grew more than {SUSPECT:.0e} times on its way back through the `while` loop of "
            f"{states[0].stage!r}. If that is a solver, its gradient is unreliable: use a `root` stage"
        )
        self.notices.append(notice := Notice(Tensor("unstable", INT), text))
        has_grown = (before[()] > 0) & (after[()] > SUSPECT * before[()])
        verdict = Store(notice.flag, (), build.cast(has_grown, INT), "max")
        return (*largest(before, states), *backward, *largest(after, states), verdict)

    def start(self) -> Block:
        return tuple(statement for notice in self.notices for statement in fill(notice.flag, 0))


def largest(result: Tensor, tensors: Iterable[Tensor]) -> Block:
    block = fill(result, 0)
    for tensor in tensors:
        index = index_over(tensor.shape)
        block += nest(
            index, tensor.shape, Store(result, (), build.cast(build.apply("abs", tensor[index]), FLOAT64), "max")
        )
    return block
