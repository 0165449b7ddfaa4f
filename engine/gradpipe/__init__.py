"""Compile tensor programs and their gradients. The names in `__all__` are the public surface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gradpipe.errors import Error
from gradpipe.results import Result

if TYPE_CHECKING:
    from gradpipe.client import Client
    from gradpipe.language.models import Pipeline
    from gradpipe.runtime.compiled import CompiledPipeline, compile

__all__ = ["Client", "CompiledPipeline", "Error", "Pipeline", "Result", "compile"]

# Loaded on first use, so that a program which only talks to a service never imports numba.
_HOMES = {
    "Client": "gradpipe.client",
    "CompiledPipeline": "gradpipe.runtime.compiled",
    "Pipeline": "gradpipe.language.models",
    "compile": "gradpipe.runtime.compiled",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gradpipe' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
