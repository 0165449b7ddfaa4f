"""What an operation on whole arrays can do: broadcast, check shapes, store an operand, and run a procedure."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from gradpipe.dtypes import INEXACT, part_type
from gradpipe.errors import Code
from gradpipe.ir.expr import Affine, Const, Expr, Load, Require, Tensor, Var
from gradpipe.ir.rewrite import replacing
from gradpipe.ir.statements import Check
from gradpipe.language.arrays import Array, Axis, formal_index, shared_index
from gradpipe.language.context import Context
from gradpipe.language.deferred import Deferred, Piece, Procedure, Storage, captured_by, domain_of
from gradpipe.language.operations import Use
from gradpipe.language.scopes import counted
from gradpipe.language.shapes import broadcast, demand, demand_equal, demand_not_huge, demand_not_negative
from gradpipe.language.sites import Site
from gradpipe.language.values import WEAK, forms_of, of_exprs, rewritten

Emit = Callable[[Site, Sequence[Tensor], Sequence[Tensor]], None]


@dataclass(frozen=True)
class Application(Use):
    context: Context

    def __call__(self, name: str, *operands: Array) -> Array:
        """An entry of `OPERATIONS`, element by element."""
        return Array(self.broadcast(*operands), self.scalar(name, *(operand.stretchable for operand in operands)))

    def called(self, name: str) -> "Application":
        return replace(self, name=name)

    def settling_as(self, dtype: str) -> "Application":
        """For an expression whose result is to be cast to `dtype`."""
        return replace(self, ambient=part_type(dtype)) if dtype in INEXACT else self

    def broadcast(self, *arrays: Array) -> tuple[Axis, ...]:
        return broadcast(self.context, self.place, *(array.axes for array in arrays))

    def settled(self, array: Array) -> Array:
        """With a type of its own."""
        return replace(array, value=of_exprs([part.settled(self.ambient) for part in array.value.parts]))

    def floating(self, array: Array) -> Array:
        """With a float type of its own, or a complex one."""
        return self.settled(array) if array.value.parts[0].is_float else self(self.ambient, array)

    # Shapes

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            remedy = f"use an axis from {-rank} to {rank - 1}" if rank else "a scalar has none"
            raise self.place.error(f"{self.name} is given axis {axis} of {counted(rank, 'axis', 'axes')}; {remedy}")
        return axis % rank

    def axes(self, axes: Sequence[int] | None, rank: int) -> list[int]:
        chosen = [self.axis(axis, rank) for axis in (range(rank) if axes is None else axes)]
        if len(set(chosen)) < len(chosen):
            raise self.place.error(f"{self.name} is given an axis twice; name each once")
        return chosen

    def need_rank(self, array: Array, least: int, most: int | None = None) -> None:
        if array.rank < least or (most is not None and array.rank > most):
            wanted = f"at least {least}" if most is None else " or ".join(map(str, range(least, most + 1)))
            given = counted(array.rank, "axis", "axes")
            raise self.place.error(f"{self.name} is given an array with {given}, and needs one with {wanted}")

    def need_equal(self, first: Axis, second: Axis, rule: str) -> Axis:
        demand_equal(self.context, self.place, first, second, rule)
        return second if isinstance(second.extent, Const) else first

    def need(self, ok: Expr, complaint: str, *details: Expr, code: Code = "shape_mismatch") -> None:
        demand(self.context, Check(ok, self.place.fault(code, f"{self.stage}: {complaint}"), details))

    def new_axis(self, extent: Expr) -> Axis:
        """An axis whose extent the user gave, or that may be longer than any other."""
        extent = demand_not_negative(self.context, self.place, extent, f"an extent in {self.name}")
        demand_not_huge(self.context, self.place, extent)
        return self.made_axis(extent)

    def made_axis(self, extent: Expr) -> Axis:
        return Axis(self.context.unit.root.assured.simplify(extent), f"the axis that {self.name} makes", self.place)

    # Storage

    def addressable(self, array: Array) -> Array:
        """Ready to be read at any index, in any order, without repeating a reduction."""
        index = shared_index(array.rank)
        return (
            array if all(captured_by(form).isdisjoint(index) for form in forms_of(array.value)) else self.stored(array)
        )

    def reusable(self, array: Array) -> Array:
        """Ready to be read many times, at the cost of a load."""
        index = frozenset(shared_index(array.rank))
        is_plain = all(form.free.isdisjoint(index) or is_view(form, index) for form in forms_of(array.value))
        return self.addressable(array) if is_plain else self.stored(array)

    def stored(self, array: Array) -> Array:
        def store(element: Expr) -> Expr:
            if isinstance(element, Const):
                return element
            (result,) = self.once((element, array.shape), lambda: [self.storage(element, array.shape).result])
            return result.at(shared_index(array.rank))

        return replace(array, value=rewritten(array.value, store))

    def storage(self, element: Expr, shape: tuple[Expr, ...]) -> Storage:
        self.context.check_rank(f"An operand of {self.name}", len(shape))
        index = formal_index(len(shape))
        value = replacing(dict(zip(shared_index(len(shape)), index, strict=True)))(element)
        return Storage("operand", shape, (Piece(domain_of(index, shape), index, value),))

    def procedure(self, key: Hashable, operands: Sequence[Array], like: Sequence[Tensor], emit: Emit) -> list[Array]:
        """Real arrays like these tensors, which `emit` writes, given a tensor for each part of each operand.

        The `key` stands for what `emit` does.
        """
        assert all(part.dtype != WEAK for operand in operands for part in operand.value.parts)
        parts = [(form, operand.shape) for operand in operands for form in forms_of(operand.value)]
        results = self.once(
            (key, *parts), lambda: Procedure(tuple(self.storage(*part) for part in parts), tuple(like), emit).results
        )
        return [
            Array(tuple(map(self.made_axis_as, result.shape)), of_exprs([result.at(shared_index(len(result.shape)))]))
            for result in results
        ]

    def made_axis_as(self, extent: Expr) -> Axis:
        return Axis(extent, f"an axis of the result of {self.name}", self.place)

    def once(self, key: Hashable, make: Callable[[], Sequence[Deferred]]) -> Sequence[Deferred]:
        known = self.context.unit.deferred
        if key not in known:
            known[key] = make()
        return known[key]


def is_view(element: Expr, index: frozenset[Var]) -> bool:
    """Whether it is a load whose subscripts are affine in the index."""

    def is_affine(subscript: Expr) -> bool:
        match subscript:
            case Require(_, inner):
                return is_affine(inner)
            case Affine():
                return all(map(is_affine, subscript.args))
        return isinstance(subscript, Var) or subscript.free.isdisjoint(index)

    return isinstance(element, Load) and all(map(is_affine, element.args))
