"""From arrays to a `Call` of the library, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.calls import Callee
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Call
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array, formal_index
from gradpipe.language.deferred import domain_of
from gradpipe.language.sites import Site


@dataclass(frozen=True)
class Failure:
    """A call has failed if `shows` holds anywhere on the diagonal of the matrices that are its `operand`, or result."""

    complaint: str
    shows: Callable[[Expr], Expr]
    operand: int | None = None


def called(
    use: Application,
    callee: Callee,
    *operands: Array,
    failure: Failure | None = None,
    shape: tuple[Expr, ...] | None = None,
) -> list[Array]:
    """The operands are real, and have types of their own. `shape` is the result's, where they don't decide it."""
    types = callee.types(*(Tensor("operand", operand.dtype, operand.shape) for operand in operands))
    like = [Tensor(callee.name, dtype, shape or own) for dtype, own in types]

    def emit(site: Site, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        site.frame.emit(Call(callee.name, tuple(arguments), tuple(results)))
        if failure:
            warning = f"{use.stage}: a matrix in {use.name} is {failure.complaint}, so the result is NaN"
            flag = use.context.unit.flag("failed", site.stage, warning)
            matrices = results[0] if failure.operand is None else arguments[failure.operand]
            index = formal_index(len(matrices.shape) - 1)
            with site.sweep(domain_of(index, matrices.shape[:-1])) as inner:
                inner.store(flag, (), build.cast(failure.shows(matrices[*index, index[-1]]), INT), "max")

    return use.procedure((callee.name, shape), operands, like, emit)
