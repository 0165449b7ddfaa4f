"""The table of built-ins. A function's signature is the one that pipelines call, after its first parameter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gradpipe.language.arrays import Array

F = TypeVar("F", bound=Callable[..., Array | tuple[Array, ...]])


@dataclass(frozen=True)
class Builtin:
    rule: Callable[..., Any]
    parameters: dict[str, inspect.Parameter]
    makes_floats: bool


NAME = "name"  # in a parameter's annotation, says that its argument is a bare name
BUILTINS: dict[str, Builtin] = {}


def builtin(*names: str, makes_floats: bool = False) -> Callable[[F], F]:
    """Enters a function under these names, or under its own. An attribute's name starts with a dot."""

    def enter(rule: F) -> F:
        _, *parameters = inspect.signature(rule).parameters.items()
        BUILTINS.update(dict.fromkeys(names or [rule.__name__], Builtin(rule, dict(parameters), makes_floats)))
        return rule

    return enter
