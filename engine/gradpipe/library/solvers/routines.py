"""The user's statements as a function, which a solver inlines wherever it needs a value or a derivative."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradpipe.autodiff.regions import pulled, pushed
from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import locals_in, map_expressions, rename, replacing
from gradpipe.ir.statements import Block, writes
from gradpipe.library.scripts import Script
from gradpipe.library.solvers.vectors import Vector


@dataclass(frozen=True)
class Routine:
    """The body writes the results, and nothing that outlives it. It may read more than its parameters."""

    parameters: tuple[Tensor, ...]
    body: Block
    results: tuple[Tensor, ...]

    def run(self, script: Script, arguments: Sequence[Tensor]) -> "Run":
        """A size that is an extent of a parameter takes the argument's, which a pass may have made a constant."""
        names = dict(zip(self.parameters, arguments, strict=True))
        extents = (pair for old, new in names.items() for pair in zip(old.shape, new.shape, strict=True))
        sizes: dict[Expr, Expr] = {old: new for old, new in extents if isinstance(old, Var)}
        resized = replacing(sizes)
        for tensor in ordered({*writes(self.body), *locals_in(self.body)}):
            loaded = {size[()]: names[size][()] for n in tensor.shape for size in n.tensors & names.keys()}
            names[tensor] = replace(tensor, shape=tuple(map(replacing(sizes | loaded), tensor.shape)))
        script.statements += (body := rename(map_expressions(self.body, resized), names))
        return Run(body, tuple(names[result] for result in self.results))


@dataclass(frozen=True)
class Run:
    """Statements that have run, and some of what they wrote."""

    body: Block
    results: tuple[Tensor, ...]

    @property
    def value(self) -> Vector:
        return Vector.of(self.results)

    def pushed(self, script: Script, sources: Sequence[Tensor], tangents: Vector) -> Vector:
        statements, results = pushed(self.body, dict(zip(sources, tangents.tensors(script), strict=True)), self.results)
        script.statements += statements
        return Vector.of(results)

    def pulled(self, script: Script, sources: Sequence[Tensor], cotangents: Vector) -> Vector:
        seeds = dict(zip(self.results, cotangents.tensors(script), strict=True))
        statements, results = pulled(self.body, seeds, sources, frozenset(sources))
        script.statements += statements
        return Vector.of(results)

    def jacobian(self, script: Script, sources: Sequence[Tensor]) -> Tensor:
        """Square, by the positions in the whole of the results and of the sources."""
        x = Vector.of(sources)
        matrix = Tensor("jacobian", x.dtype, (x.length, x.length), script.stage)
        with script.sweep(x.length) as (inner, (column,)):
            unit = x.by_position(lambda position: build.cast(build.equal(position, column), x.dtype))
            self.pushed(inner, sources, unit).flatten(inner, matrix, lambda row: (row, column))
        return matrix
