"""Finding the nests that can run together, a block of rows at a time, and on separate threads."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace

from gradpipe.ir.analysis.dependence import Access, accesses, aligned_axes, commute, roles
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.expr import Bounds, Expr, Tensor
from gradpipe.ir.statements import For, Loop, Statement, has_threads, walk
from gradpipe.passes.setting import Setting


@dataclass(frozen=True)
class Use:
    """On `axes`, every access has just the row. `combine` is set if every access is a store that combines so.

    Along the `fixed` axes, the nests stay at one position.
    """

    axes: frozenset[int]
    fixed: frozenset[int]
    combine: str | None
    is_written: bool

    def __and__(self, other: "Use") -> "Use":
        combine = self.combine if self.combine == other.combine else None
        return Use(self.axes & other.axes, self.fixed & other.fixed, combine, self.is_written or other.is_written)


@dataclass(frozen=True)
class Rows:
    """Nests whose outermost loops have one range. All rows combine into the `shared` tensors."""

    nests: tuple[For, ...]
    uses: dict[Tensor, Use]
    shared: frozenset[Tensor]

    @property
    def start(self) -> Expr:
        return self.nests[0].start

    @property
    def stop(self) -> Expr:
        return self.nests[0].stop

    @property
    def bounds(self) -> Bounds:
        """Of any place between two rows, or at either end."""
        return self.start.bounds[0], max(self.start.bounds[1], self.stop.bounds[1])


def by_rows(statement: Statement, setting: Setting, temporaries: Set[Tensor] = frozenset()) -> Rows | None:
    """The nest with its best loop for threads outermost: the first, unless that is short or costs large copies.

    Copies are worth it if they let larger `temporaries` shrink to a block of rows.
    """
    if not isinstance(statement, For) or has_threads(statement):
        return None
    box, found = Nest.of(statement), accesses([statement])
    options = []
    for loop in box.loops:
        if (loop.start.free | loop.stop.free).isdisjoint(box.vars) and (rows := with_outermost(box, loop, found)):
            trips, cores = setting.trips(loop), setting.machine.cores
            is_short = trips < cores * (64 if loop is box.loops[-1] and len(box.loops) > 1 else 1)
            copied = cores * sum(map(setting.bytes, rows.shared))
            shrinking = [t for t in statement.reads & temporaries if loop is box.loops[0] and rows.uses[t].axes]
            is_costly = not is_cheap_to_copy(rows.shared, setting) and copied > sum(map(setting.most_bytes, shrinking))
            # Splitting so short a sum leaves as much to merge, and splitting a merge would never end.
            is_futile = bool(rows.shared) and trips <= cores
            # Threads that split a tensor's rows fuse with its other nests, and don't take turns at its cache lines.
            written = (rows.uses[tensor] for tensor in statement.writes)
            is_across = any(use.axes and 0 not in use.axes | use.fixed for use in written)
            options.append(((is_futile, is_short, is_costly, -trips * is_short, is_across), rows))
    return min(options, key=lambda option: option[0])[1] if options else None


def is_cheap_to_copy(tensors: Iterable[Tensor], setting: Setting) -> bool:
    return sum(map(setting.bytes, tensors)) <= setting.machine.cache_bytes / 8


def with_outermost(box: Nest, loop: For, found: dict[Tensor, list[Access]]) -> Rows | None:
    (whole,) = box.block()
    if not box.allows([loop.var, *(var for var in box.vars if var is not loop.var)]):
        return None
    shared = dict(roles(loop.var, (whole,)))
    if not all(verdict == "reduction" and commute(found[tensor]) for tensor, verdict in shared.items()):
        return None
    loops = [replace(other, locals=()) for other in (loop, *(other for other in box.loops if other is not loop))]
    loops[-1] = replace(loops[-1], locals=box.loops[-1].locals)
    (nest,) = wrap(loops, box.body)
    assert isinstance(nest, For)
    uses, variables = {}, {inner.var for inner in walk([whole]) if isinstance(inner, For | Loop)}
    for tensor in whole.reads | whole.writes:
        each = found.get(tensor) or [Access(None, "load")]  # a scalar that only gives a shape
        moving = {axis for use in each for axis, part in enumerate(use.index or ()) if part.free & variables}
        fixed, combine = frozenset(range(len(tensor.shape))) - moving, each[0].mode if commute(each) else None
        uses[tensor] = Use(aligned_axes(loop.var, each), fixed, combine, tensor in whole.writes)
    return Rows((nest,), uses, frozenset(shared))


def join(first: Rows, second: Rows) -> Rows | None:
    """Legal if whatever one writes and the other touches stays within a row, or is only combined into."""
    if first.start is not second.start or first.stop is not second.stop:
        return None
    uses, shared = first.uses | second.uses, first.shared | second.shared
    for tensor in first.uses.keys() & second.uses.keys():
        use = uses[tensor] = first.uses[tensor] & second.uses[tensor]
        if use.is_written and not use.axes and not (use.combine and tensor in shared):
            return None
    return Rows(first.nests + second.nests, uses, shared)
