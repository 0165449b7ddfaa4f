"""Finding the nests that can run together, a block of rows at a time, and on separate threads."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from gradpipe.ir.analysis.dependence import Use, commute, dependence
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.expr import Bounds, Expr, Tensor
from gradpipe.ir.statements import For, Statement, has_threads, remembered
from gradpipe.passes.setting import Setting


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
    box, options = Nest.of(statement), []
    for loop, rows in zip(box.loops, ways_to_split(statement), strict=True):
        if rows:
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


@remembered
def ways_to_split(whole: For) -> list[Rows | None]:
    """For each of the nest's loops, the nest with that one outermost, if threads may share its iterations."""
    box, found = Nest.of(whole), dependence(whole)

    def outermost(loop: For) -> Rows | None:
        loops = [loop, *(other for other in box.loops if other is not loop)]
        if (loop.start.free | loop.stop.free) & set(box.vars) or box.must_run([each.var for each in loops]):
            return None
        shared = found.conflicts(loop.var)
        if not all(commute(found.uses[tensor]) for tensor in shared):
            return None
        (nest,) = (whole,) if loop is whole else wrap(box.reordered(loops), box.body)
        assert isinstance(nest, For)
        return Rows((nest,), {t: found.use_of(t, loop.var) for t in whole.reads | whole.writes}, frozenset(shared))

    return list(map(outermost, box.loops))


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
