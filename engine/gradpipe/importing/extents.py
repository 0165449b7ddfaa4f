"""Extents that are known only by name, as polynomials, so that equal ones are seen to be equal."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

LONGEST_TEXT = 2000


class UndecidedError(ValueError):
    """The answer depends on the sizes."""


class Atom(NamedTuple):
    """A name, or an expression in brackets. A natural one is never negative."""

    text: str
    is_natural: bool


Product = tuple[Atom, ...]


@dataclass(frozen=True)
class Size:
    """An integer expression that is no constant. Subscripts are sizes too, whose names are index variables."""

    terms: tuple[tuple[Product, int], ...]

    @staticmethod
    def of(text: str, is_natural: bool = True) -> "Size":
        if len(text) > LONGEST_TEXT:
            raise UndecidedError("a size expression is too long")
        return Size((((Atom(text, is_natural),), 1),))

    def __repr__(self) -> str:
        text = ""
        for atoms, scale in self.terms:
            factors = [str(abs(scale))] * (abs(scale) != 1 or not atoms) + [atom.text for atom in atoms]
            text += (" - " if scale < 0 else " + ") + " * ".join(factors)
        return f"({text.removeprefix(' + ').strip()})"

    def __add__(self, other: "Extent") -> "Extent":
        total = terms_of(self)
        total.update(terms_of(other))
        return from_terms(total)

    def __mul__(self, other: "Extent") -> "Extent":
        total = Counter[Product]()
        for first, scale in self.terms:
            for second, factor in terms_of(other).items():
                total[tuple(sorted(first + second))] += scale * factor
        return from_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Extent":
        return self * -1

    def __sub__(self, other: "Extent") -> "Extent":
        return self + other * -1

    def __rsub__(self, other: "Extent") -> "Extent":
        return -self + other

    def __floordiv__(self, other: "Extent") -> "Extent":
        return divided(self, other)

    def __rfloordiv__(self, other: "Extent") -> "Extent":
        return divided(other, self)

    def __mod__(self, other: "Extent") -> "Extent":
        return 0 if exact_quotient(self, other) is not None else Size.of(f"({self} % {other})", at_most(0, other))

    def __rmod__(self, other: "Extent") -> "Extent":
        return Size.of(f"({other} % {self})", at_most(0, self))


Extent = int | Size
Shape = tuple[Extent, ...]


def terms_of(extent: Extent) -> Counter[Product]:
    return Counter(dict(extent.terms) if isinstance(extent, Size) else {(): int(extent)})


def from_terms(terms: Mapping[Product, int]) -> Extent:
    kept = sorted(((p, scale) for p, scale in terms.items() if scale), key=lambda t: (not t[0], t[1] < 0, t[0]))
    if not any(atoms for atoms, _ in kept):
        return terms.get((), 0)
    if sum(len(atom.text) for atoms, _ in kept for atom in atoms) > LONGEST_TEXT:
        raise UndecidedError("a size expression is too long")
    return Size(tuple(kept))


def exact_quotient(above: Extent, below: Extent) -> Extent | None:
    """Where the divisor is one product that divides every term, or is a whole part of the dividend."""
    (divisor, factor), *others = terms_of(below).items()
    if not factor:
        return None
    quotient = {}
    for atoms, scale in terms_of(above).items():
        if scale % factor == 0 and Counter(divisor) <= Counter(atoms):
            quotient[tuple((Counter(atoms) - Counter(divisor)).elements())] = scale // factor
    candidates = [from_terms({atoms: scale}) for atoms, scale in quotient.items()] if others else []
    return next((each for each in (from_terms(quotient), *candidates) if each * below == above), None)


def divided(above: Extent, below: Extent) -> Extent:
    if (quotient := exact_quotient(above, below)) is not None:
        return quotient
    rest = terms_of(above)[()]
    if isinstance(below, int) and (quotient := exact_quotient(above - rest, below)) is not None:
        return quotient + rest // below
    return Size.of(f"({above} // {below})", at_most(0, above) and at_most(0, below))


def at_most(low: Extent, high: Extent) -> bool:
    """Whether it is known to be."""
    return all(scale >= 0 and all(a.is_natural for a in atoms) for atoms, scale in terms_of(high - low).items())


def is_less(first: Extent, second: Extent) -> bool:
    if not (at_most(first + 1, second) or at_most(second, first)):
        raise UndecidedError
    return not at_most(second, first)


def is_equal(first: Extent, second: Extent) -> bool:
    if not (first == second or at_most(first + 1, second) or at_most(second + 1, first)):
        raise UndecidedError
    return first == second


def whole(extent: Extent) -> int:
    """Where a size won't do."""
    if isinstance(extent, Size):
        raise UndecidedError
    return extent


def least(a: Extent, b: Extent) -> Extent:
    return a if at_most(a, b) else b if at_most(b, a) else Size.of(f"min({a}, {b})", at_most(0, a) and at_most(0, b))


def most(a: Extent, b: Extent) -> Extent:
    return b if at_most(a, b) else a if at_most(b, a) else Size.of(f"max({a}, {b})", at_most(0, a) or at_most(0, b))


def product(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return total


def rounded_up(above: Extent, below: Extent) -> Extent:
    return (above + below - 1) // below


def common(first: Extent, second: Extent) -> Extent:
    """Of two axes that broadcast. Where their equality depends on the sizes, the run checks it."""
    if first == 1 or second == 1 or first == second:
        return second if first == 1 else first
    if isinstance(first, int) and isinstance(second, int):
        raise ValueError(f"axes of length {first} and {second} don't broadcast")
    return min(first, second, key=lambda extent: (isinstance(extent, Size), len(str(extent))))


def broadcast_shape(*shapes: Shape) -> Shape:
    result: list[Extent] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            result[axis] = common(result[axis], shape[axis])
    return tuple(result)
