"""Storing an array in tensors of its own, before whatever comes next."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradpipe.ir.expr import Expr, Tensor, Var, union
from gradpipe.language import tree
from gradpipe.language.arrays import Array, formal_index, shared_index
from gradpipe.language.context import Binding, Context
from gradpipe.language.deferred import domain_of
from gradpipe.language.values import convert, forms_of


@dataclass(frozen=True)
class Elements:
    """A tensor that is about to be stored: its value at a formal index, in two parts if it is complex."""

    parts: Sequence[Expr]
    index: tuple[Var, ...]
    shape: tuple[Expr, ...]

    @staticmethod
    def of(array: Array) -> "Elements":
        index = formal_index(array.rank)
        return Elements(forms_of(Array(array.axes, array.stretchable).at(index)), index, array.shape)

    def write(
        self, context: Context, tensors: Sequence[Tensor], prefix: Sequence[Expr] = (), combine: str | None = None
    ) -> None:
        """Store each part in a tensor, after a `prefix` of its index."""
        with context.site().sweep(domain_of(self.index, self.shape)) as site:
            for tensor, part in zip(tensors, self.parts, strict=True):
                site.store(tensor, (*prefix, *self.index), convert(part, tensor.dtype), combine)

    def allocate(self, context: Context, name: str, rows: Sequence[Expr] = ()) -> list[Tensor]:
        return allocate_parts(context, name, self.parts[0].dtype, len(self.parts), (*rows, *self.shape))

    def stored(self, context: Context, name: str) -> list[Tensor]:
        tensors = self.allocate(context, name)
        self.write(context, tensors)
        return tensors

    def bound(self, context: Context, declared: tree.Declaration) -> Binding:
        """What a name for them means. A size expression stays one, so that shapes can use it."""
        if not self.shape and context.unit.is_size(self.parts[0]):
            return Binding(Array.scalar(self.parts[0]))
        name = declared.symbol.name
        return Binding(Array.of(name, *self.stored(context, name)), declared.boundary)


def allocate_parts(context: Context, name: str, dtype: str, count: int, extents: Sequence[Expr]) -> list[Tensor]:
    names = [name] if count == 1 else [f"{name}_re", f"{name}_im"]
    return [context.allocate(part, dtype, extents) for part in names]


def check_stands_alone(context: Context, array: Array, place: tree.Place, what: str) -> None:
    """Blocks and derivatives run before the stage that has them, so their arguments can't use its variables."""
    used = union(part.free for part in forms_of(array.value)).difference(shared_index(array.rank))
    if not used <= context.frame.homes.keys():
        raise place.error(f"{what} can't depend on an index or a generator's variable; use a loop stage")
