"""A solver's unknowns: tensors of any shapes and one type, which count as one vector."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Operand, Tensor
from gradpipe.ir.statements import Store, index_over, nest
from gradpipe.ir.views import flat_position
from gradpipe.library.scripts import Index, Script, View


def magnitude(x: Expr) -> Expr:
    return build.apply("abs", x)


@dataclass(frozen=True)
class Vector:
    """Arithmetic on it is lazy. A scalar factor stands on the right."""

    parts: tuple[View, ...]

    @staticmethod
    def of(tensors: Iterable[Tensor]) -> "Vector":
        return Vector(tuple(map(View.of, tensors)))

    @property
    def dtype(self) -> str:
        return self.parts[0].dtype

    @property
    def offsets(self) -> list[Expr]:
        return list(accumulate((build.product(part.shape) for part in self.parts), initial=build.const(0)))

    @property
    def length(self) -> Expr:
        return self.offsets[-1]

    def map(self, formula: Callable[..., Expr], *others: "Vector") -> "Vector":
        def part(*views: View) -> View:
            return views[0].like(lambda index: formula(*(view.at(index) for view in views)))

        return Vector(tuple(map(part, self.parts, *(other.parts for other in others))))

    def by_position(self, element: Callable[[Expr], Expr]) -> "Vector":
        """One like this, each of whose elements is a formula of its position in the whole."""

        def part(view: View, offset: Expr) -> View:
            return view.like(lambda index: element(offset + flat_position(index, view.shape)))

        return Vector(tuple(map(part, self.parts, self.offsets)))

    def filled(self, value: float) -> "Vector":
        return self.map(lambda _: build.const(value, self.dtype))

    def constant(self) -> "Vector":
        return self.map(lambda x: build.apply("stop_gradient", x))

    def where(self, condition: Expr, otherwise: "Vector") -> "Vector":
        return self.map(lambda x, y: build.select(condition, x, y), otherwise)

    def __add__(self, other: "Vector") -> "Vector":
        return self.map(Expr.__add__, other)

    def __sub__(self, other: "Vector") -> "Vector":
        return self.map(Expr.__sub__, other)

    def __mul__(self, factor: Operand) -> "Vector":
        return self.map(lambda x: x * factor)

    def stored(self, script: Script) -> "Vector":
        return Vector(tuple(map(script.stored, self.parts)))

    def tensors(self, script: Script) -> tuple[Tensor, ...]:
        return script.tensors(self.parts)

    def overwrite(self, script: Script, new: "Vector") -> None:
        """In place, which only statements that are never differentiated may do."""
        for tensor, view in zip(self.tensors(script), new.parts, strict=True):
            script.write(tensor, view)

    def flatten(self, script: Script, target: Tensor, place: Callable[[Expr], Index]) -> None:
        """Write each element to the place for its position in the whole."""
        for view, offset in zip(self.parts, self.offsets, strict=False):
            index = index_over(view.shape)
            store = Store(target, place(offset + flat_position(index, view.shape)), view.at(index))
            script.statements += nest(index, view.shape, store)

    def reduced(self, script: Script, op: str) -> Expr:
        """The sum, or the largest of the elements and 0."""
        total = script.variable(build.const(0, self.dtype))
        for view in self.parts:
            index = index_over(view.shape)
            script.statements += nest(index, view.shape, Store(total, (), view.at(index), op))
        return total[()]

    def dot(self, script: Script, other: "Vector") -> Expr:
        return self.map(Expr.__mul__, other).reduced(script, "add")

    def largest(self, script: Script) -> Expr:
        return self.map(magnitude).reduced(script, "max")

    def norm(self, script: Script, scale: Expr) -> Expr:
        """In units of a scale, which keeps the squares in range."""
        scaled = self * (1 / scale)
        return script.kept(build.apply("sqrt", scaled.dot(script, scaled)))


def combination(start: Vector, weights: Sequence[Operand], vectors: Sequence[Vector]) -> Vector:
    terms = (
        vector * weight for weight, vector in zip(weights, vectors, strict=False) if isinstance(weight, Expr) or weight
    )
    return sum(terms, start)
