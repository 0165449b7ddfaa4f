"""Array values. None is stored: each is a shape, and the expression of one element.

Every array writes that expression in the same variables, one for each axis counted from the last. So an element-wise
operation simply combines expressions, and a slice, a transpose or a reshape substitutes other subscripts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from gradpipe.dtypes import COMPLEX_TYPES
from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Load, Tensor, Var
from gradpipe.ir.rewrite import replacing
from gradpipe.language.deferred import is_pending
from gradpipe.language.tree import Place
from gradpipe.language.values import Complex, Scalar, Value, forms_of, of_exprs, rewritten

Index = Sequence[Expr]


@dataclass(frozen=True)
class Axis:
    """An extent, the words for its origin, and where the expression names that."""

    extent: Expr
    origin: str = field(default="", compare=False)
    place: Place | None = field(default=None, compare=False)

    @property
    def is_unit(self) -> bool:
        return build.is_const(self.extent, 1)


UNIT = Axis(build.const(1), "a new axis")


def axes_of(name: str, shape: Sequence[Expr]) -> tuple[Axis, ...]:
    return tuple(Axis(extent, f"axis {axis} of {name!r}") for axis, extent in enumerate(shape))


@cache
def axis_variable(from_last: int) -> Var:
    return Var("axis")


def shared_index(rank: int) -> tuple[Var, ...]:
    return tuple(map(axis_variable, reversed(range(rank))))


def formal_index(rank: int) -> tuple[Var, ...]:
    return tuple(Var("ijklmn"[axis % 6]) for axis in range(rank))


@dataclass(frozen=True)
class Array:
    axes: tuple[Axis, ...]
    value: Scalar

    @staticmethod
    def scalar(expr: Expr) -> "Array":
        return Array((), Value.of(expr))

    @staticmethod
    def literal(number: bool | float) -> "Array":
        return Array((), Value.literal(number))

    @staticmethod
    def of(name: str, *parts: Tensor) -> "Array":
        """A tensor, or two that hold real and imaginary parts."""
        index = shared_index(len(parts[0].shape))
        return Array(axes_of(name, parts[0].shape), of_exprs([part[index] for part in parts]))

    @staticmethod
    def generate(axes: Sequence[Axis], element: Callable[[list[Expr]], Scalar]) -> "Array":
        return Array(tuple(axes), element(list(shared_index(len(axes)))))

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def is_complex(self) -> bool:
        return isinstance(self.value, Complex)

    @property
    def dtype(self) -> str:
        part = self.value.parts[0].dtype
        return COMPLEX_TYPES.get(part, "complex") if self.is_complex else part

    @property
    def expr(self) -> Expr:
        """The element of a real array that has a type of its own."""
        (expr,) = forms_of(self.value)
        return expr

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors that hold its parts, if it is just those."""
        loads = [part for part in forms_of(self.value) if isinstance(part, Load) and not is_pending(part)]
        whole = [
            load.tensor for load in loads if (load.args, load.tensor.shape) == (shared_index(self.rank), self.shape)
        ]
        return whole if len(whole) == len(forms_of(self.value)) else []

    def at(self, index: Index) -> Scalar:
        moved = {var: new for var, new in zip(shared_index(self.rank), index, strict=True) if new is not var}
        return rewritten(self.value, replacing(moved)) if moved else self.value

    def varies_along(self, axis: int) -> bool:
        return any(shared_index(self.rank)[axis] in form.free for form in forms_of(self.value))

    def reindexed(self, axes: Sequence[Axis], source: Callable[[list[Expr]], Index]) -> "Array":
        """An array each of whose elements is one of this one's."""
        return Array.generate(axes, lambda index: self.at(source(index)))

    def row(self, position: Expr) -> "Array":
        return self.reindexed(self.axes[1:], lambda index: [position, *index])

    def permuted(self, order: Sequence[int]) -> "Array":
        """With the axes in this order."""
        return self.reindexed([self.axes[k] for k in order], lambda i: [i[order.index(k)] for k in range(self.rank)])

    @cached_property
    def stretchable(self) -> Scalar:
        """The element, in any shape that this one broadcasts to."""
        pairs = zip(shared_index(self.rank), self.axes, strict=True)
        return self.at([build.const(0) if axis.is_unit else var for var, axis in pairs])

    def named(self, name: str) -> "Array":
        return replace(self, axes=axes_of(name, self.shape))

    def located(self, place: Place) -> "Array":
        return replace(self, axes=tuple(replace(axis, place=place) for axis in self.axes))
