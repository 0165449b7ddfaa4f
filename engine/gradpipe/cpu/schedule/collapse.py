"""Two loops that walk neighbouring axes together are one longer loop, which fills vectors better."""

from dataclasses import replace
from functools import partial

from gradpipe.cpu.schedule.costs import Surroundings
from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.dependence import accesses, dependence
from gradpipe.ir.analysis.nests import Nest, is_guarded
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.rewrite import Index, locals_in, relocate, replacing
from gradpipe.ir.statements import For, Store, has_check, loads, stores, walk
from gradpipe.ir.views import JOINED, viewed

LONG_ENOUGH = 8  # vectors: beyond this, a loop's ends cost too little to matter


def collapsed(box: Nest, around: Surroundings) -> tuple[Nest, Surroundings]:
    """for i in range(N): for c in range(3): y[i, c] = x[i, c]  ->  for u in range(3 * N): y[joined, u] = ...

    A contraction's loops may run in any order, so any two neighbours may join; otherwise only the innermost do.
    """
    last, is_free = len(box.loops) - 1, is_contraction(box)
    for depth in range(last, 0, -1):
        outer, inner = box.loops[depth - 1 : depth + 1]
        trips = around.setting.ranges(box.loops, around.trips)
        is_short = trips[inner.var] < LONG_ENOUGH * around.setting.machine.vector_bytes // 4
        if not (is_short and (is_free or inner is box.loops[-1]) and walk_together(box, outer, inner)):
            continue
        length = build.trip_count(outer.start, outer.stop) * build.maximum(inner.stop, 0)
        flat = build.loop_var(inner.var.name, 0, length)
        places = {tensor: partial(flattened, tensor, outer, inner, flat) for tensor in accesses(box.body)}
        loops = (*box.loops[: depth - 1], replace(inner, var=flat, stop=length), *box.loops[depth + 1 :])
        box = Nest(loops, relocate(box.body, places))
        around = replace(around, trips={**around.trips, flat: trips[outer.var] * trips[inner.var]})
    return box, around


def flattened(tensor: Tensor, outer: For, inner: For, flat: Var, index: Index) -> tuple[Tensor, Index]:
    if inner.var not in index:
        return tensor, index
    first, last = (next(axis for axis, part in enumerate(index) if loop.var in part.free) for loop in (outer, inner))
    first_row = index[first] - outer.var + outer.start
    return tensor, (*index[:first], *[JOINED] * (last - first), first_row * inner.stop + flat, *index[last + 1 :])


def walk_together(box: Nest, outer: For, inner: For) -> bool:
    pair = {outer.var, inner.var}
    if not build.is_const(inner.start, 0) or not box.is_box or any(map(is_guarded, box.loops[1:])):
        return False
    written = stores(box.body)
    if any(local.shape for local in (*box.loops[-1].locals, *locals_in(box.body))) or any(map(has_check, box.body)):
        return False
    # Vectors of the joined loop reach across rows, so its iterations must not depend on one another.
    if any(dependence(*box.block()).is_sequential(var) for var in pair):
        return False
    reading = [load for load in loads(box.body) if load.free & pair]
    elements = [(load.tensor, load.args) for load in reading] + [(store.tensor, store.index) for store in written]
    if not all(is_flat_walk(tensor, index, outer, inner) for tensor, index in elements):
        return False
    others = [part for s in walk(box.body) for part in ([s.value] if isinstance(s, Store) else s.expressions())]
    elsewhere = replacing({load: build.load(Tensor("hole", load.dtype)) for load in reading})
    return all(elsewhere(part).free.isdisjoint(pair) for part in others)


def is_flat_walk(tensor: Tensor, index: Index, outer: For, inner: For) -> bool:
    """It has the variables on two neighbouring axes, the second of which the inner loop covers; or not at all."""
    view = [axis for axis in viewed(index, tensor.shape) if axis[0] is not JOINED]
    axes = [axis for axis, (part, _) in enumerate(view) if outer.var in part.free or inner.var in part.free]
    if len(axes) != 2:
        return not axes
    is_shifted = (view[axes[0]][0] - outer.var).free.isdisjoint((outer.var, inner.var))
    return axes[1] == axes[0] + 1 and is_shifted and view[axes[1]] == (inner.var, inner.stop)
