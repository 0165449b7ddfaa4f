"""The table of operations on whole tensors, such as factorisations and transforms."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Call

Type = tuple[str, tuple[Expr, ...]]  # a dtype and a shape
Arrays = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Callee:
    """Each rule gives statements, in which it may use new tensors without declaring them.

    - `types(*arguments)`: the type of each result.
    - `compute(arguments, results)` fills the results, with NumPy or SciPy. It is the call's meaning, and what a
      target runs on the host. Data that has no answer gives NaN, never an exception.
    - `tangent(call, tangents)` sets the tangent of each float result, in single assignment and linear in those of
      the arguments. An argument that is not in `tangents` has none. Without this rule the results are constants.
    - `transpose(call, linear)`, for a callee that tangent rules apply to tangents: the call's results hold
      cotangents, and it adds their share to each argument that is in `linear`.
    - `expansion(call, typical)` gives the call as plain loops, or None where `compute` is better. `typical` gives
      an extent's likely value. It is applied after differentiation, and may overwrite what it has written.

    Items along the `batch_axes` don't affect one another. Where those are more in one tensor, its last ones count.
    """

    name: str
    types: Callable[..., Sequence[Type]]
    compute: Callable[[Arrays, Arrays], None]
    tangent: Callable[[Call, Mapping[Tensor, Tensor]], Block] | None = None
    transpose: Callable[[Call, Collection[Tensor]], Block] | None = None
    expansion: Callable[[Call, Callable[[Expr], float]], Block | None] | None = None
    batch_axes: slice = field(default_factory=lambda: slice(-2))

    def __call__(self, *arguments: Tensor, stage: str = "") -> Call:
        """A call into new tensors."""
        results = tuple(Tensor(self.name, dtype, shape, stage) for dtype, shape in self.types(*arguments))
        return Call(self.name, arguments, results)


class Closure(str):
    """The name of a callee that holds statements of one program, such as a solver's residual. It carries its record.

    Such a callee always has an expansion, and that is its meaning. Beside its results it may set notices' flags.
    """

    record: Callee

    @staticmethod
    def of(name: str, tangent: Any, transpose: Any, expansion: Any) -> "Closure":
        closure = Closure(name)
        closure.record = Callee(name, NotImplemented, NotImplemented, tangent, transpose, expansion, slice(0))
        return closure


class Callees(dict[str, Callee]):
    def __missing__(self, name: Closure) -> Callee:
        return name.record

    def __contains__(self, name: object) -> bool:
        return isinstance(name, Closure) or super().__contains__(name)


CALLEES = Callees()


def register(callee: Callee) -> Callee:
    """Compiled code finds a callee by its name."""
    assert callee.name not in CALLEES, callee.name
    CALLEES[callee.name] = callee
    return callee


def compute(callee: str, arguments: Arrays, results: Arrays) -> None:
    if any(result.size for result in results):
        with np.errstate(all="ignore"):
            CALLEES[callee].compute(arguments, results)
