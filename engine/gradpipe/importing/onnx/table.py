"""The table of operators, and what an entry may ask of its node.

An entry takes the node, its inputs by position and its attributes by name, and returns its outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, TypeVar

from gradpipe.importing.arrays import formula, reduced, where
from gradpipe.importing.builder import Builder
from gradpipe.importing.extents import Extent, Shape, Size, product, whole
from gradpipe.importing.values import UnsupportedError, Value

Entry = TypeVar("Entry", bound=Callable[..., Any])
Integers = Value | Sequence[int] | int  # many attributes became inputs in later operator sets

OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(*names: str) -> Callable[[Entry], Entry]:
    def register(entry: Entry) -> Entry:
        OPERATORS.update(dict.fromkeys(names, entry))
        return entry

    return register


def taking(*attributes: str) -> Callable[[Any], Any]:
    """Names the attributes of an entry that passes them on."""

    def mark(entry: Any) -> Any:
        entry.attributes = attributes
        return entry

    return mark


@dataclass
class Node:
    """An operand that sets a shape may be known only in a run. The shape that the model declares then serves."""

    builder: Builder
    kind: str
    version: int
    shapes: list[Shape | None]  # of its outputs, where they are declared
    demands: list[Value] = field(default_factory=list)  # which a run checks

    def declared(self, output: int = 0) -> Shape:
        if (shape := self.shapes[output]) is None:
            raise UnsupportedError("with a shape that depends on data")
        return shape

    def demand(self, found: Value, expected: Extent | Sequence[Extent]) -> None:
        equal = formula("{} == {}", found, self.builder.constant(expected, "int64"), dtype="bool")
        self.demands.append(reduced("all", equal, range(equal.rank)))

    def shape(self, extents: Value) -> Shape:
        """Of the first output."""
        if is_known(extents):
            return tuple(numbers(extents))
        self.demand(extents, self.declared())
        return self.declared()

    def extent(self, length: Integers, axis: int, output: int = 0) -> Extent:
        if is_known(length):
            return numbers(length)[0]  # type: ignore[no-any-return]
        self.demand(self.tensor(length), self.declared(output)[axis])
        return self.declared(output)[axis]

    def tensor(self, given: Integers | Shape) -> Value:
        return given if isinstance(given, Value) else self.builder.constant(given, "int64")

    def along(self, axes: Integers, rank: int, result: Callable[[Sequence[int]], Value]) -> Value:
        """The result for these axes. If they are unknown, a run chooses among those that give the declared shape."""
        if is_known(axes) and not any(isinstance(axis, Size) for axis in numbers(axes)):
            return result(sorted(axis_list(axes, rank)))
        axes, options = self.tensor(axes), {}
        for chosen in combinations(range(rank), whole(product(axes.shape))):
            self.builder.spend()
            try:
                options[sum(1 << axis for axis in chosen)] = result(chosen)
            except ValueError:
                continue
        if len({option.shape for option in options.values()}) > 1:
            options = {mask: option for mask, option in options.items() if option.shape == self.declared()}
        bits = formula("1 << where({0} < 0, {0} + {1}, {0})", axes, rank, dtype="int64")
        mask = reduced("sum", bits, range(axes.rank))
        self.demands.append(formula(" or ".join(f"{{0}} == {each}" for each in options), mask, dtype="bool"))
        _, found = options.popitem()
        for each, option in options.items():
            found = where(formula("{} == {}", mask, each, dtype="bool"), option, found)
        return found


def is_known(*operands: Any) -> bool:
    return all(not isinstance(x, Value) or x.known is not None or 0 in x.shape for x in operands)


def numbers(given: Any) -> list[Any]:
    """Sizes may be among them."""
    if not is_known(given):
        raise UnsupportedError("with a setting that depends on data")
    if isinstance(given, Value):
        return [] if given.known is None else list(given.known.ravel().tolist())
    return list(given) if isinstance(given, Sequence) else [given]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def axis_list(axes: Integers | None, rank: int) -> list[int]:
    found = [*range(rank)] if axes is None else [axis_of(axis, rank) for axis in numbers(axes)]
    if len(set(found)) < len(found):
        raise ValueError("an axis is repeated")
    return found


def fixed(x: Value) -> Value:
    """An initialiser that is a setting, such as an exponent, is no weight."""
    return x.builder.constant(x.known, x.dtype) if x.known is not None and x.known.size == 1 else x


def chosen(options: dict[Any, Any], key: Any, what: str) -> Any:
    if key not in options:
        raise UnsupportedError(f"with the {what} {key!r}")
    return options[key]
