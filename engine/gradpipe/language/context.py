"""What every part of the lowering shares: the program so far, the meaning of each symbol, and the current stage."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS, INT
from gradpipe.ir.expr import Expr, Tensor, Var, nodes
from gradpipe.ir.statements import Notice, Statement, Store, expressions_in, fill
from gradpipe.language import tree
from gradpipe.language.arrays import Array
from gradpipe.language.deferred import Deferred, Range
from gradpipe.language.frames import Frame
from gradpipe.language.sites import Site
from gradpipe.settings import EngineSettings


@dataclass(frozen=True)
class Binding:
    """What a name means. While a scan defines it, `order` holds the scan's loops."""

    array: Array
    boundary: str | None = None
    order: tuple[Range, ...] = ()


@dataclass
class Unit:
    """One pipeline's lowering.

    Nothing is recursive in the language, so a call simply binds its callee's symbols anew.
    """

    settings: EngineSettings
    float_type: str
    call_block: Callable[["Context", tree.Call], tuple[Array, ...]]
    root: Frame = field(default_factory=Frame)
    bindings: dict[tree.Symbol, Binding] = field(default_factory=dict)
    # The text that each extent came from.
    spellings: dict[Expr, str] = field(default_factory=dict)
    notices: dict[str, Notice] = field(default_factory=dict)
    # Stored arrays and procedures by what they compute, so that one which is asked for twice is computed once.
    deferred: dict[Hashable, Sequence[Deferred]] = field(default_factory=dict)
    work: int = 0

    def is_size(self, value: Expr) -> bool:
        return value.dtype not in FLOATS and value.tensors <= self.root.sizes

    def is_fixed(self, value: Expr) -> bool:
        """Whether it is a size that no loop changes, as an extent must be."""
        return self.is_size(value) and value.free <= self.root.homes.keys() and not self.root.level_of(value)

    def flag(self, name: str, stage: str, warning: str) -> Tensor:
        """A scalar that starts as 0. The run gives the warning if it ends as anything else."""
        if warning not in self.notices:
            self.notices[warning] = Notice(self.root.allocate(name, INT, (), stage), warning)
            self.root.emit(*fill(self.notices[warning].flag, 0))
        return self.notices[warning].flag

    def warn(self, stage: str, warning: str) -> None:
        """In every run."""
        self.root.emit(Store(self.flag("doubtful", stage, warning), (), build.const(1), "max"))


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

    def adopt(self, block: Sequence[Statement]) -> None:
        """Emit statements that a derivative or a solver has made."""
        self.spend(sum(1 for _ in nodes(*expressions_in(block))))
        self.frame.adopt(block)

    def spend(self, work: int = 1) -> None:
        self.unit.work += work
        if self.unit.work > (limit := self.unit.settings.max_nodes):
            what = (
                "There are too many nodes once derivatives, solvers and the reductions in each branch are written out"
            )
            raise self.place.past_limit(what, "max_nodes", limit)

    def allocate(self, name: str, dtype: str, shape: Sequence[Expr] = ()) -> Tensor:
        self.check_rank(repr(name), len(shape))
        return self.frame.allocate(name, dtype, shape, self.stage)

    def check_rank(self, what: str, rank: int) -> None:
        if rank > (limit := self.unit.settings.max_rank):
            raise self.place.past_limit(f"{what} has {rank} axes", "max_rank", limit)

    def bind_variable(self, symbol: tree.Symbol) -> Var:
        """A formal variable for an axis."""
        var = Var(symbol.name)
        self.unit.bindings[symbol] = Binding(Array.scalar(var))
        return var
