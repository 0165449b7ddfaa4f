"""What fitting and checking need of a compiled pipeline. They can't import the runtime, which imports them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from gradpipe.dtypes import INEXACT
from gradpipe.errors import Error, pointer_to
from gradpipe.language.models import Pipeline
from gradpipe.names import declared
from gradpipe.results import Arrays, Result, TensorSpec
from gradpipe.settings import EngineSettings


class Compiled(Protocol):
    @property
    def pipeline(self) -> Pipeline: ...
    @property
    def target(self) -> str: ...
    @property
    def settings(self) -> EngineSettings: ...
    @property
    def inputs(self) -> list[TensorSpec]: ...
    @property
    def outputs(self) -> list[TensorSpec]: ...
    @property
    def wrt(self) -> list[str]: ...
    def bind(self, inputs: Mapping[str, Any], batch: Sequence[str] = ...) -> Arrays: ...
    def forward(self, inputs: Mapping[str, Any], batch: Sequence[str] | None = ...) -> Result: ...
    def gradient(
        self,
        inputs: Mapping[str, Any],
        *,
        cotangents: Mapping[str, Any] | None = ...,
        wrt: Sequence[str] | None = ...,
        batch: Sequence[str] | None = ...,
    ) -> Result: ...
    def hvp(
        self,
        inputs: Mapping[str, Any],
        tangents: Mapping[str, Any],
        cotangents: Mapping[str, Any] | None = ...,
        wrt: Sequence[str] | None = ...,
        *,
        batch: Sequence[str] | None = ...,
    ) -> Result: ...
    def jacobian(
        self,
        inputs: Mapping[str, Any],
        wrt: Sequence[str] | None = ...,
        sparse: bool = ...,
        *,
        batch: Sequence[str] | None = ...,
    ) -> Result: ...


def varied_inputs(compiled: Compiled, wrt: Sequence[str] | None, batch: Collection[str] = ()) -> list[str]:
    """The inputs that `wrt` names, each once and spelt as declared; by default the differentiable, unbatched ones."""
    floats = [spec.name for spec in compiled.inputs if spec.dtype in INEXACT]
    names = [declared(name, floats, "a float input", pointer_to("wrt", n)) for n, name in enumerate(wrt or ())]
    names = names or [name for name in compiled.wrt if name not in batch]
    if not names:
        raise Error("invalid_request", "there is nothing to vary: name at least one float input in wrt", "/wrt")
    return list(dict.fromkeys(names))
