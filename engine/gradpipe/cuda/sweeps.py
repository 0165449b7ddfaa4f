"""A nest that sums along different axes at once, as one sweep for each.

    for i: for j: f[i] += g(i, j); f[j] -= g(i, j)
    ->  for i: for j: a[i] += g(i, j);  for i: f[i] += a[i];  for i: for j: b[j] -= g(i, j);  for j: f[j] += b[j]

Computing a term twice costs a GPU less than an atomic for each, and keeps the order of the sums fixed.
"""

from collections import defaultdict
from dataclasses import replace

from gradpipe.cuda.grids import COPIED_ELEMENTS, kept_loops
from gradpipe.cuda.nodes import if_inside, is_harmless, trips
from gradpipe.cuda.ownership import Accesses
from gradpipe.ir.analysis.nests import wrap
from gradpipe.ir.dtypes import BOOL, identity
from gradpipe.ir.expr import Require, Tensor, Var, union
from gradpipe.ir.rewrite import Index, map_statements, sliced, with_fresh_locals
from gradpipe.ir.statements import Block, Check, For, Statement, Store, fill, writes
from gradpipe.passes.setting import Setting

Element = tuple[Tensor, Index]


def in_sweeps(original: For, setting: Setting) -> Block | None:
    """None if one kernel can do without atomics, or if the sums read what the nest writes."""
    (statement,) = map_statements([original], with_checks_first)
    accesses = Accesses(statement)
    groups = sums_by_axes(accesses)
    kept = frozenset(loop.var for loop in kept_loops(accesses))

    def is_awkward(tensor: Tensor) -> bool:
        has_owner = accesses.element(tensor, kept) is not None and accesses.owners(tensor, kept) == kept
        return not has_owner and (
            setting.elements(tensor.shape) > COPIED_ELEMENTS or accesses.is_scattered(tensor, kept)
        )

    if not any(is_awkward(tensor) for elements in groups.values() for tensor, _ in elements):
        return None
    sweeps: list[Statement] = []
    for axes, elements in groups.items():
        if not (one := sweep(statement, accesses, axes, elements)):
            return None
        sweeps += one
    moved = {element for elements in groups.values() for element in elements}
    rest = map_statements([statement], lambda s: () if isinstance(s, Store) and (s.tensor, s.index) in moved else (s,))
    return (*sliced(rest, writes(rest)), *sweeps)


def with_checks_first(statement: Statement) -> Block:
    """f[require(ok, i)] += x  ->  check ok; f[i] += x"""
    if not (isinstance(statement, Store) and statement.combine):
        return (statement,)
    checks = (Check(part.ok, part.fault, part.details) for part in statement.index if isinstance(part, Require))
    index = tuple(part.value if isinstance(part, Require) else part for part in statement.index)
    return (*checks, replace(statement, index=index))


def sums_by_axes(accesses: Accesses) -> dict[frozenset[Var], list[Element]]:
    """The elements that depend on some of the parallel loops, and on nothing else that varies."""
    everything = frozenset(loop.var for loop in accesses.parallel)
    groups: dict[frozenset[Var], list[Element]] = defaultdict(list)
    for tensor in accesses.written:
        for index in dict.fromkeys(store.index for store in accesses.stores[tensor]):
            axes = union(part.free for part in index) & accesses.inner
            is_regular = is_harmless(*index) and all(accesses.is_fixed(part, axes) for part in index)
            if accesses.combiner(tensor) and tensor.dtype != BOOL and is_regular and axes and axes < everything:
                groups[axes].append((tensor, index))
    return groups


def sweep(statement: Statement, accesses: Accesses, axes: frozenset[Var], elements: list[Element]) -> Block:
    loops = [replace(loop, locals=()) for loop in accesses.nest.loops if loop.var in axes]
    sizes = union(extent.free for tensor in statement.reads | statement.writes for extent in tensor.shape)
    if not all(trips(loop).free <= sizes for loop in loops):
        return ()  # no shape may follow a loop's counter
    position = tuple(loop.var - loop.start for loop in loops)
    totals = {(tensor, index): replace(tensor, shape=tuple(map(trips, loops))) for tensor, index in elements}

    def redirect(inner: Statement) -> Block:
        if isinstance(inner, Store) and (total := totals.get((inner.tensor, inner.index))):
            return (replace(inner, tensor=total, index=position),)
        return (inner,)

    summing = sliced(map_statements([statement], redirect), totals.values())
    if writes(summing) != set(totals.values()):
        return ()
    fills: list[Statement] = []
    adding: list[Statement] = []
    for (tensor, index), total in totals.items():
        combine = accesses.combiner(tensor)
        assert combine
        fills += fill(total, identity(combine, total.dtype))
        adding += if_inside(Store(tensor, index, total[position], combine))
    return (*fills, *with_fresh_locals(summing), *wrap(loops, adding))
