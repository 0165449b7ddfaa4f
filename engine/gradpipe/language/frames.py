"""The program under construction: a frame for each body that is still open."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.dtypes import BOOL
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.statements import Block, Check, For, Statement, guarded, writes
from gradpipe.language.deferred import Range

ALWAYS = build.const(True, BOOL)
REMEMBERED_FACTS = 64  # every proof reads them all


class Frame:
    """The body of a loop over a range, of a condition, or of the whole program.

    A body joins its parent only when it closes. So whatever is emitted to an outer frame meanwhile stands before it.
    """

    def __init__(self, parent: "Frame | None" = None, header: Range | Expr = ALWAYS, is_sweep: bool = False) -> None:
        self.path: tuple[Frame, ...] = (*parent.path, self) if parent else (self,)
        self.header = header
        self.is_sweep = is_sweep  # of a `For` or an `If`, whose header alone says when it runs
        self.statements: list[Statement] = []
        self.locals: list[Tensor] = []
        # The frame from which on each variable or tensor keeps its value. Formal variables have none.
        self.homes: dict[Var | Tensor, Frame] = parent.homes if parent else {}
        # The scalars that size expressions may load: integer inputs, and counts.
        self.sizes: set[Tensor] = parent.sizes if parent else set()
        # The deferred values that stand here, each with the conditions under which it is computed.
        self.computed: dict[Hashable, list[tuple[frozenset[Expr], Sequence[Tensor]]]] = defaultdict(list)
        self.checked: set[Expr] = set()
        self.assured = Facts()  # by the checks so far
        if isinstance(header, Range):
            self.homes[header.var] = self

    @property
    def depth(self) -> int:
        return len(self.path) - 1

    @property
    def guard(self) -> Expr:
        """What holds if the body runs at all."""
        return self.header.start < self.header.stop if isinstance(self.header, Range) else self.header

    def level(self, used: Iterable[Var | Tensor]) -> int:
        """The depth of the outermost frame in which all of these keep their values."""
        return max((self.homes[named].depth for named in used if named in self.homes), default=0)

    def level_of(self, expr: Expr) -> int:
        return self.level([*expr.free, *expr.tensors])

    def envelope(self) -> Range | None:
        """A range of sizes that holds every value of this loop's variable, in any turn of the loops around it."""
        if not (self.is_sweep and isinstance(self.header, Range)):
            return None
        start, stop = self.limit(self.header.start, upper=False), self.limit(self.header.stop, upper=True)
        return None if start is None or stop is None else replace(self.header, start=start, stop=stop)

    def limit(self, value: Expr, upper: bool) -> Expr | None:
        if not self.level_of(value):
            return value if value.tensors <= self.sizes and not value.may_fault else None
        atoms, offset = build.terms(value)
        ends = []
        for atom, scale in atoms.items():
            if isinstance(atom, Var) and abs(scale) == 1 and (outer := self.homes[atom].envelope()):
                ends.append((outer.stop - 1 if upper == (scale > 0) else outer.start, scale))
            elif not self.level_of(atom) and self.limit(atom, upper) is not None:
                ends.append((atom, scale))
            else:
                return None
        return build.affine(ends, offset)

    def facts(self) -> Facts:
        facts = self.path[0].assured
        for frame in self.path[1:]:
            match frame.header:
                case Range(var, start, stop):
                    facts = facts.inside(var, start, stop)
                case Expr() as condition:
                    facts = facts.assuming(condition)
        return facts

    def emit(self, *statements: Statement) -> None:
        self.statements += statements

    def check(self, check: Check) -> None:
        if check.ok is not ALWAYS and check.ok not in self.checked:
            self.checked.add(check.ok)
            self.assured = Facts(self.assured.assuming(check.ok).known[-REMEMBERED_FACTS:])
            self.emit(check)

    def allocate(self, name: str, dtype: str, shape: Sequence[Expr], stage: str) -> Tensor:
        """A tensor to be written here, which is a local of the innermost loop."""
        tensor = Tensor(name, dtype, tuple(shape), stage)
        self.declare(tensor)
        return tensor

    def declare(self, tensor: Tensor) -> None:
        self.homes[tensor] = self
        next((frame for frame in reversed(self.path) if isinstance(frame.header, Range)), self).locals.append(tensor)

    def adopt(self, block: Sequence[Statement]) -> None:
        """Emit statements that were made elsewhere, with tensors of their own."""
        self.emit(*block)
        for tensor in ordered(writes(block) - self.homes.keys()):
            self.declare(tensor)

    def history(self) -> Block:
        """What has run when this place is reached. The states of the loops around it count as given."""
        return tuple(
            statement
            for frame in self.path
            for statement in frame.statements
            if not any(self.homes.get(tensor) in self.path[frame.depth + 1 :] for tensor in statement.writes)
        )

    @contextmanager
    def enter(self, header: Range | Expr) -> Iterator["Frame"]:
        """The body of a `For` or an `If`."""
        inner = Frame(self, header, is_sweep=True)
        yield inner
        body = tuple(inner.statements)
        if isinstance(header, Range):
            self.emit(For(header.var, header.start, header.stop, body, tuple(inner.locals), header.reverse))
        else:
            self.emit(*guarded(header, *body))
