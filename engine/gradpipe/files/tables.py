"""Tensors by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

from numpy.typing import NDArray

from gradpipe.errors import Error
from gradpipe.files.cells import simplified


class Table(dict[str, NDArray[Any]]):
    """`labels` has, for each column of text, the label of each code. `warnings` are those given as it was read."""

    def __init__(self) -> None:
        super().__init__()
        self.labels: dict[str, list[str]] = {}
        self.warnings: list[str] = []


def matches(columns: Iterable[str], wanted: Iterable[str]) -> dict[str, int]:
    """The position of the column for each wanted name that has one: spelt alike, else but for case, else roughly."""
    names, unmatched = list(columns), list(wanted)
    found: dict[str, int] = {}
    for spell in str, lambda name: normalize("NFKC", name).casefold(), simplified:
        free, taken = defaultdict(list), set(found.values())
        for position, name in enumerate(names):
            if position not in taken and spell(name):
                free[spell(name)].append(position)
        rivals = Counter(map(spell, unmatched))
        for name in unmatched:
            alike = free[spell(name)]
            if alike[1:]:
                first, second = (f"{position + 1} ({names[position]:.40})" for position in alike[:2])
                raise Error("invalid_request", f"Columns {first} and {second} could both be {name:.40}. Rename one.")
            if alike and rivals[spell(name)] == 1:
                found[name] = alike[0]
        unmatched = [name for name in unmatched if name not in found]
    return found
