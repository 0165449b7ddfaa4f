"""Names: which are valid, and where each is visible."""

import keyword
import unicodedata
from collections import ChainMap
from collections.abc import Iterable
from difflib import get_close_matches

from gradpipe.language.tree import Block, Function, Node, Place, Role, Symbol

SHOWN_CHARACTERS = 80


def normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


def quoted(text: str) -> str:
    """The user's text, cut short, for an error."""
    return repr(text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "...")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    close = get_close_matches(name[:SHOWN_CHARACTERS], sorted(known), n=1)
    return f"did you mean {quoted(close[0])}?" if close else otherwise


def check_name(name: str, place: Place) -> None:
    if not name.isidentifier() or normal(name).startswith("_"):
        raise place.error(
            f"{quoted(name)} is not a valid name; use letters, digits and underscores, and start with a letter"
        )
    if keyword.iskeyword(normal(name)):
        raise place.error(f"{name!r} is a Python keyword; choose another name")


class Scope:
    """The names visible at one place. Functions and blocks have a namespace of their own.

    `hidden` says why a name that the user may expect here is not visible, and `advice` is for any other.
    """

    def __init__(self, parent: "Scope | None" = None, advice: str = "") -> None:
        self.advice: str = advice or (parent.advice if parent else "define it before this place")
        self.symbols: ChainMap[str, Symbol] = parent.symbols.new_child() if parent else ChainMap()
        self.callees: dict[str, Function | Block] = parent.callees if parent else {}
        self.hidden: ChainMap[str, str] = parent.hidden.new_child() if parent else ChainMap()
        self.written: dict[tuple[str, bytes], Node] = {}

    def find(self, name: str) -> Symbol | None:
        return self.symbols.get(normal(name))

    def lookup(self, name: str, place: Place) -> Symbol:
        if symbol := self.find(name):
            return symbol
        advice = self.hidden.get(normal(name)) or suggestion(name, self.symbols, self.advice)
        raise place.error(f"The name {quoted(name)} is not defined here; {advice}")

    def define(self, name: str, role: Role, place: Place) -> Symbol:
        check_name(name, place)
        return self.add(Symbol(name, role, place))

    def add(self, symbol: Symbol) -> Symbol:
        if earlier := self.find(symbol.name):
            raise symbol.place.error(
                f"The name {quoted(symbol.name)} is already defined at {earlier.place.pointer}; choose another"
            )
        self.symbols[normal(symbol.name)] = symbol
        return symbol

    def add_callee(self, callee: Function | Block, place: Place) -> None:
        check_name(callee.name, place)
        if normal(callee.name) in self.callees:
            raise place.error(f"There is already a function or block {quoted(callee.name)}; choose another name")
        self.callees[normal(callee.name)] = callee
