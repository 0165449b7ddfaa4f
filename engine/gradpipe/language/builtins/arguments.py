"""The kinds of a built-in's parameters. Each annotation holds the function that checks and converts an argument."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from gradpipe.dtypes import TENSOR_TYPES
from gradpipe.errors import Error
from gradpipe.ir import build
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Const, Expr
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array
from gradpipe.language.joining import stacked
from gradpipe.language.scopes import quoted
from gradpipe.language.shapes import unchecked


class Results(tuple[Array, ...]):
    """Of a call that has several."""


# What an expression can stand for.
Argument: TypeAlias = "Array | list[Argument] | tuple[Argument, ...] | str | None"
Convert = Callable[[Application, Argument], Any]
MOST_ITEMS = 64  # of an array that stands for a list


def wrong(use: Application, kind: str) -> Error:
    return use.place.error(f"{use.name} must be {kind}")


def to_array(use: Application, given: Argument) -> Array:
    match given:
        case Array():
            return given
        case Results():
            raise use.place.error(
                f"This call has {len(given)} results; give its stage `names` in place of `name`, or pick one with [0]"
            )
        case list() | tuple():
            return stacked(use.called("a list"), [to_array(use, item) for item in given], 0)
    raise use.place.error(f"{quoted(given) if given else given} is not supported here: write a number or an array")


def items_of(use: Application, given: Argument) -> Sequence[Argument]:
    """A lone scalar counts as a list of one."""
    if isinstance(given, list | tuple):
        return given
    if not (isinstance(given, Array) and given.rank):
        return [given]
    if not (isinstance(count := given.shape[0], Const) and count.value <= MOST_ITEMS):
        raise wrong(use, "a list in brackets, as in [a, b]")
    return [given.row(build.const(k)) for k in range(int(count.value))]


def to_integer(use: Application, given: Argument) -> Expr:
    if not isinstance(given, Array) or given.rank or given.value.parts[0].is_float:
        raise wrong(use, "one integer")
    return given.value.parts[0].to(INT)


def to_size(use: Application, given: Argument) -> Expr:
    if not use.context.unit.is_fixed(size := to_integer(use, given)):
        raise wrong(use, "a size expression that no loop changes")
    if size.may_fault:
        use.need(build.equal(size, size), "")  # raises the size's own error
    return unchecked(size)


def to_number(use: Application, given: Argument) -> float:
    if isinstance(given, Array) and not (given.rank or given.is_complex):
        value = given.value.parts[0].forms[-1]
        if isinstance(value, Const):
            return value.value
    raise wrong(use, "a constant, made of literals and params")


def to_constant(use: Application, given: Argument) -> int:
    if isinstance(number := to_number(use, given), float):
        raise wrong(use, "an integer")
    return int(number)


def one_of(*words: str) -> Convert:
    def convert(use: Application, given: Argument) -> str:
        if not isinstance(given, str) or given not in words:
            raise wrong(use, f"one of {', '.join(map(repr, words))}")
        return given

    return convert


def to_text(use: Application, given: Argument) -> str:
    if not isinstance(given, str):
        raise wrong(use, "a string in quotes")
    return given


def each(convert: Convert) -> Convert:
    return lambda use, given: tuple(convert(use, item) for item in items_of(use, given))


def or_none(convert: Convert) -> Convert:
    return lambda use, given: None if given is None else convert(use, given)


Anything = Annotated[object, lambda use, given: given]
Operand = Annotated[Array, to_array]
Operands = Annotated[tuple[Array, ...], each(to_array)]
MaybeOperand = Annotated[Array | None, or_none(to_array)]
Integer = Annotated[Expr, to_integer]
Integers = Annotated[tuple[Expr, ...], each(to_integer)]
Size = Annotated[Expr, to_size]
MaybeSize = Annotated[Expr | None, or_none(to_size)]
Sizes = Annotated[tuple[Expr, ...], each(to_size)]
MaybeSizes = Annotated[tuple[Expr, ...] | None, or_none(each(to_size))]
Constant = Annotated[int, to_constant]
Flag = Annotated[bool, lambda use, given: bool(to_constant(use, given))]
MaybeAxis = Annotated[int | None, or_none(to_constant)]
Axes = Annotated[tuple[int, ...] | None, or_none(each(to_constant))]
Text = Annotated[str, to_text]
MaybeDtype = Annotated[str | None, or_none(one_of(*TENSOR_TYPES))]

ZERO = build.const(0)
