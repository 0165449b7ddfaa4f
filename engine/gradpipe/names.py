"""The names in a request, matched with those that the pipeline declares."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

from gradpipe.errors import Error, pointer_to

SHOWN_NAMES, SHOWN_CHARACTERS = 20, 80


def declared(name: object, known: Collection[str], what: str, pointer: str) -> str:
    """The known name that is the same identifier, in NFKC form as in Python."""
    if isinstance(name, str) and name in known:
        return name
    shown = str(name)[:SHOWN_CHARACTERS]
    for candidate in known:
        if normalize("NFKC", candidate) == normalize("NFKC", str(name)):
            return candidate
    close = get_close_matches(shown, list(known), 1)
    hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(list(known)[:SHOWN_NAMES]) or 'none'}."
    raise Error("invalid_request", f"{shown!r} is not {what}. {hint}", pointer)


def by_declared_name(
    values: Mapping[str, Any], known: Collection[str], field: str, what: str, prefix: str = ""
) -> dict[str, Any]:
    """A map of the request's, with its keys spelt and ordered as in the pipeline. A key may have the prefix."""
    found = {}
    for key, value in values.items():
        bare = str(key).removeprefix(prefix)
        name = bare if bare in known else declared(bare, known, what, pointer_to(field, str(key)[:SHOWN_CHARACTERS]))
        if name in found:
            raise Error("invalid_request", f"{field} names {name} in two ways. Keep one.", pointer_to(field, key))
        found[name] = value
    return {name: found[name] for name in known if name in found}


def chosen(names: Iterable[str], known: Collection[str], field: str, what: str) -> tuple[str, ...]:
    """A list of the request's, in the pipeline's order, so that one compiled variant serves however it is ordered."""
    if isinstance(names, str):
        raise Error("invalid_request", f"{field} must be a list of names, such as [{names!r}].", pointer_to(field))
    found = {declared(name, known, what, f"/{field}/{position}") for position, name in enumerate(names)}
    return tuple(name for name in known if name in found)
