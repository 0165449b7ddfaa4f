"""Scatter to gather: where a subscript inverts, each element of the target sums its own contributions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import cost, is_safe
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.analysis.nests import Nest, facts_in, is_guarded, wrap
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.dtypes import MAX_EXTENT
from gradpipe.ir.expr import Apply, Expr, Var
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.rewrite import map_expressions, replacing
from gradpipe.ir.statements import Block, For, Program, Statement, Store, guarded
from gradpipe.passes.setting import Setting, sizes_in

CHEAP_BORDER = 10  # a value up to this cost is worth repeating in the code for each border


def scatter_to_gather(program: Program, setting: Setting) -> Program:
    """for i: for r: d[i + r] += w[r] * g[i]  ->  for p: for r: d[p] += w[r] * (g[p - r] if 0 <= p - r < N else 0)"""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        is_inner = scope.is_in_nest and len(block) == 1
        for statement in block:
            yield from (statement,) if is_inner else gathered(statement, scope, setting)

    return each_block(program, transform)


def gathered(statement: Statement, scope: Scope, setting: Setting) -> Block:
    box = Nest.of(statement)
    if not (box.loops and box.is_box and (found := box.guarded_store())):
        return (statement,)
    conditions, store = [part for condition in found[0] for part in build.conjuncts(condition)], found[1]
    if store.combine != "add" or store.tensor in statement.reads or any(part.may_fault for part in store.index):
        return (statement,)
    if turned := turned_back(box, store):
        return gathered(turned, scope, setting)
    if cost(store.value, *conditions) <= CHEAP_BORDER and (parts := split_at_boundary(box, store)):
        *borders, interior = parts
        return (*borders, *gathered(interior, scope, setting))

    if any(map(is_guarded, box.loops)):
        return (statement,)

    loops = {loop.var: loop for loop in box.loops}
    exists: list[Expr] = []  # the gather also stores where the scatter didn't, so a fixed subscript is tested
    values: dict[Var, Expr] = {}
    guards: list[Expr] = []
    dense: list[Expr] = []
    index = list(store.index)
    for axis, (position, extent) in enumerate(zip(store.index, store.tensor.shape, strict=True)):
        if position.free.isdisjoint(box.vars):
            if position.reads_array:
                return (statement,)
            exists.append(build.within(position, 0, extent))
            continue
        elsewhere = {var for other, part in enumerate(store.index) if other != axis for var in part.free}
        atoms, _ = build.terms(position)
        choices = [var for var in box.vars if abs(atoms.get(var, 0)) == 1 and var not in elsewhere]
        if not choices or any(atom not in loops and atom.free & set(box.vars) for atom in atoms):
            return (statement,)
        old = max((loops[var] for var in choices), key=setting.trips)
        if position is old.var and old.stop is extent and build.is_const(old.start, 0):
            continue
        if setting.typical(extent) > 2 * setting.trips(old) + 2 or (position - old.var * atoms[old.var]).tensors:
            return (statement,)  # most of the target would get nothing
        if is_guessed(extent, old, setting):
            dense.append(extent // 2 <= build.trip_count(old.start, old.stop) + 1)
        index[axis] = var = build.loop_var(old.var.name, 0, extent)
        values[old.var] = (var - position) * atoms[old.var] + old.var
        guards += [values[old.var] >= old.start, values[old.var] < old.stop]
        loops[old.var] = replace(old, var=var, start=build.const(0), stop=extent)
    if not values:
        return (statement,)

    facts, inverted = facts_in(loops.values()), replacing(values)
    inside = facts.simplify(build.all_of(guards))
    for condition in conditions:
        inside = build.select(inside, facts.assuming(inside).simplify(inverted(condition)), build.const(False, "bool"))
    gather = Store(store.tensor, tuple(index), masked(inside, inverted(store.value), facts), "add")
    gathering = guarded(facts_in(scope.loops).simplify(build.all_of(exists)), *wrap(loops.values(), [gather]))
    pays = build.all_of(dense)
    return guarded(pays, *gathering) + guarded(~pays, statement)


def is_guessed(extent: Expr, loop: For, setting: Setting) -> bool:
    """Whether nothing says that the loop is about as long as the axis. If it isn't, a gather is quadratic."""
    ends = loop.expressions()
    return sizes_in(extent) != sizes_in(*ends) and not setting.is_estimated(extent, *ends)


def masked(inside: Expr, value: Expr, facts: Facts) -> Expr:
    """The value, or 0. In a chain-rule product one factor can take the mask, so it stays a contraction."""
    if isinstance(value, Apply) and value.op == "chain":
        for factor, other in (value.args, value.args[::-1]):
            if inside.free & other.free <= factor.free and not factor.free <= other.free and is_safe(other, facts):
                return build.apply("chain", other, build.select(inside, factor, 0))
    return build.select(inside, value, 0)


def turned_back(box: Nest, store: Store) -> Statement | None:
    """for i in range(N): d[wrap(i + 1)] += g[i]  ->  for i in range(N): d[i] += g[wrap(i - 1)]"""
    for position, loop in product(store.index, box.loops):
        if isinstance(position, Apply) and position.op == "wrap_index" and position.args[1] is loop.stop:
            offset = position.args[0] - loop.var
            is_fixed = offset.free.isdisjoint(box.vars) and not offset.reads_array
            is_shift = is_fixed and max(map(abs, offset.bounds)) <= MAX_EXTENT  # a larger one might wrap round
            if is_shift and build.is_const(loop.start, 0) and sum(loop.var in part.free for part in store.index) == 1:
                source = build.apply("wrap_index", loop.var - offset, loop.stop)
                return wrap(box.loops, map_expressions(box.body, replacing({position: loop.var, loop.var: source})))[0]
    return None


def split_at_boundary(box: Nest, store: Store) -> Block:
    """The iterations before, after and inside the first axis that has a boundary. Inside, it does nothing."""
    for position in store.index:
        if isinstance(position, Apply) and position.op in BOUNDARIES:
            inner, extent = position.args
            for loop in box.loops:
                offset = inner - loop.var
                if offset.free.isdisjoint(box.vars) and not offset.tensors:
                    first = build.minimum(build.maximum(-offset, loop.start), loop.stop)
                    last = build.maximum(build.minimum(extent - offset, loop.stop), first)
                    plain = map_expressions(box.body, replacing({position: inner}))
                    parts = ((loop.start, first, box.body), (last, loop.stop, box.body), (first, last, plain))
                    return tuple(
                        statement
                        for start, stop, body in parts
                        for statement in wrap(
                            (replace(loop, start=start, stop=stop) if other is loop else other for other in box.loops),
                            body,
                        )
                    )
    return ()
