"""A pipeline in the making. Until it is written, an expression calls the value with the number 7 `_7`."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from gradpipe.dtypes import INEXACT
from gradpipe.importing.extents import Shape

if TYPE_CHECKING:
    from gradpipe.importing.builder import Builder

PLACEHOLDER = re.compile(r"\b_\d+\b")


class UnsupportedError(Exception):
    """An operation can't be imported in this form. The argument completes "... can't be imported"."""


class View(NamedTuple):
    """For each axis of the base, the axis that it becomes, or None if its extent is 1."""

    base: "Value"
    axes: tuple[int | None, ...]


@dataclass(eq=False, repr=False)
class Value:
    """A tensor. `text` is a placeholder, or for a literal or a view the whole expression.

    The language computes integers in `int64`, so an expression may be wider than `dtype`. Its elements never are.
    """

    builder: "Builder"
    text: str
    dtype: str
    shape: Shape
    known: NDArray[Any] | None = None  # its elements, if they are few and don't depend on data
    is_constant: bool = False  # and depend on no weight either
    view: View | None = None
    unwrapped: "Value | None" = None  # what it is the cast of, for an integer that may have overflowed
    pieces: "tuple[Value, ...]" = ()  # what it joins, along its last axis
    statement: "Statement | None" = None
    hint: str = ""  # what it would like to be called
    name: str = ""

    def __repr__(self) -> str:
        return self.text

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in INEXACT

    @property
    def is_named(self) -> bool:
        return bool(PLACEHOLDER.fullmatch(self.text))


@dataclass(eq=False)
class Scope:
    """A list of stages. That of a block is closed: it sees nothing of its parent."""

    parent: "Scope | None" = None
    is_closed: bool = False
    owner: "Statement | None" = None
    statements: "list[Statement]" = field(default_factory=list)
    made: dict[str, Value] = field(default_factory=dict)  # by definition, so that nothing is made twice


@dataclass(eq=False)
class Statement:
    """A stage's fields, with placeholders in their texts and a `Scope` for each list of stages."""

    fields: dict[str, Any]
    scope: Scope
    source: str
    can_merge: bool = False  # into the one expression that uses it
    block: dict[str, Any] | None = None  # the fields of the block that it calls
    needs: list[Value] = field(default_factory=list)  # which that block's rules define, and nothing mentions
