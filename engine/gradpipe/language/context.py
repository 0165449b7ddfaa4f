"""What every part of the lowering shares: the program so far, the meaning of each symbol, and the current stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Expr, Tensor, Var
from gradpipe.ir.statements import Notice
from gradpipe.language import tree
from gradpipe.language.frames import Frame
from gradpipe.language.reductions import Range
from gradpipe.language.sites import Site
from gradpipe.language.values import Value
from gradpipe.settings import EngineSettings


@dataclass(frozen=True)
class Array:
    """A tensor under one of its names. `shape` equals the tensor's, but a block may spell it otherwise.

    While a scan defines it, `order` holds the scan's loops.
    """

    name: str
    tensor: Tensor
    shape: tuple[Expr, ...]
    boundary: str | None = None
    order: tuple[Range, ...] = ()

    @staticmethod
    def of(tensor: Tensor, boundary: str | None = None) -> "Array":
        return Array(tensor.name, tensor, tensor.shape, boundary)

    @property
    def dtype(self) -> str:
        return self.tensor.dtype


Binding = Array | Value


@dataclass
class Unit:
    """One pipeline's lowering.

    Nothing is recursive in the language, so a call simply binds its callee's symbols anew.
    """

    settings: EngineSettings
    float_type: str
    call_block: Callable[["Context", tree.Call], Binding]
    root: Frame = field(default_factory=Frame)
    bindings: dict[tree.Symbol, Binding] = field(default_factory=dict)
    # The scalars that size expressions may load: integer inputs, and counts.
    sizes: set[Tensor] = field(default_factory=set)
    # The text that each extent came from.
    spellings: dict[Expr, str] = field(default_factory=dict)
    notices: dict[tree.Place, Notice] = field(default_factory=dict)
    work: int = 0

    def is_size(self, value: Expr) -> bool:
        return value.dtype not in FLOATS and value.tensors <= self.sizes


@dataclass(frozen=True)
class Context:
    """A stage's surroundings. `stage` is the name that tensors are credited to, and `title` the one in errors.

    Inside a block, `caller` is the pipeline's own stage that led there.
    """

    unit: Unit
    frame: Frame
    place: tree.Place = field(default_factory=tree.Place)
    stage: str = ""
    title: str = ""
    caller: str = ""

    def within(self, kind: str, name: str, place: tree.Place) -> "Context":
        title = f"{kind} {name!r}" + (f" (in a block that {self.caller!r} calls)" if self.caller else "")
        return replace(self, place=place, stage=self.caller or name, title=title)

    def inside(self, frame: Frame) -> "Context":
        return replace(self, frame=frame)

    def site(self) -> Site:
        return Site(self.frame, self.stage, self.spend)

    def spend(self) -> None:
        self.unit.work += 1
        if self.unit.work > (limit := self.unit.settings.max_nodes):
            what = "There are too many nodes once each branch has its own copy of the reductions that it needs"
            raise self.place.past_limit(what, "max_nodes", limit)

    def allocate(self, name: str, dtype: str, shape: Sequence[Expr] = ()) -> Tensor:
        if len(shape) > (limit := self.unit.settings.max_rank):
            raise self.place.past_limit(f"{name!r} has {len(shape)} axes", "max_rank", limit)
        return self.frame.allocate(name, dtype, shape, self.stage)

    def bind_variable(self, symbol: tree.Symbol) -> Var:
        """A formal variable for an axis."""
        var = Var(symbol.name)
        self.unit.bindings[symbol] = Value.of(var)
        return var
