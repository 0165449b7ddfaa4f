"""Keeping an element in a register for as long as its subscripts don't change."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace
from functools import partial

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import accesses, commute, dependence
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import BOOL, identity
from gradpipe.ir.expr import Const, Expr, Tensor, ordered
from gradpipe.ir.rewrite import Index, rehoused, relocate
from gradpipe.ir.statements import (
    Block,
    For,
    If,
    Loop,
    Statement,
    Store,
    guarded,
    has_check,
    has_threads,
    loads,
    stores,
    writes,
)
from gradpipe.passes.fusion.conditions import with_shared_conditions

Element = tuple[Tensor, Index]
# How an element is combined, and whether the loop reaches it; if that isn't known, its total shows it.
Sum = tuple[str, Expr | None]
ALWAYS = build.const(True, BOOL)


def in_registers(block: Iterable[Statement], elements: Iterable[Element]) -> tuple[Block, dict[Element, Tensor]]:
    """The block with a new scalar in place of each of these elements. Setting and storing those is the caller's job."""
    scalars = {(tensor, index): replace(tensor, shape=()) for tensor, index in elements}

    def place(tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        return (scalars[tensor, index], ()) if (tensor, index) in scalars else (tensor, index)

    return relocate(block, {tensor: partial(place, tensor) for tensor, _ in scalars}), scalars


def start_of(total: Tensor, combine: str) -> Store:
    return Store(total, (), build.const(identity(combine, total.dtype), total.dtype))


def promoted(block: Block, spared: frozenset[Tensor] = frozenset()) -> Block:
    """for k: y[i] += f(k)  ->  t = 0; for k: t += f(k); y[i] += t"""
    result: list[Statement] = []
    for statement in coalesced(block):
        if not isinstance(statement, For | Loop):
            result += rehoused(statement, promoted(statement.children(), spared))
            continue
        sums = steady_sums(statement, spared)
        (loop,), totals = in_registers([statement], sums)
        after: list[Statement] = []
        for (tensor, index), (combine, runs) in sums.items():
            result.append(start := start_of(total := totals[tensor, index], combine))
            is_due = ~build.equal(total[()], start.value) if runs is None else runs
            after += guarded(is_due, Store(tensor, index, total[()], combine))
        held = spared.union(totals.values(), (local for local in statement.locals if not local.shape))
        result += (*rehoused(loop, promoted(loop.children(), held)), *with_shared_conditions(after))
    return tuple(result)


def steady_sums(loop: For | Loop, spared: frozenset[Tensor]) -> dict[Element, Sum]:
    """The elements that stay put while the loop runs."""
    summed, found = loop.writes - loop.reads - spared, dict[Element, Sum]()
    is_fixed = changes(loop).spare

    def visit(statement: Statement, runs: Expr | None) -> None:
        """`runs` says whether the statement is reached, if that can be known before the loop."""
        if isinstance(statement, Store) and (combine := commute(dependence(loop).uses[statement.tensor])):
            is_sure = runs is not None and not has_check(loop)
            if is_fixed(*statement.index) and (
                is_sure or not any(i.may_fault or i.reads_array for i in statement.index)
            ):
                runs = ALWAYS if not statement.index else runs if is_sure else None
                _, earlier = found.get(element := (statement.tensor, statement.index), (combine, runs))
                found[element] = combine, None if runs is None or earlier is None else earlier | runs
            return
        ends = statement.expressions()[:2]
        is_plain = is_fixed(*ends) and (statement is loop or not any(end.may_fault for end in ends))
        can_tell = isinstance(statement, For | Loop) and is_plain
        for child in statement.children():
            if not summed.isdisjoint(child.writes):
                visit(child, build.select(runs, ends[0] < ends[1], False) if can_tell and runs is not None else None)

    if not build.is_const(loop.stop - loop.start, 1):
        visit(loop, ALWAYS)
    return found


def coalesced(block: Block) -> Block:
    """Each element is stored once, and those of a row together."""
    if len(block) < 2 or not all(isinstance(statement, Store | If) for statement in block):
        return block
    written, uses = writes(block), accesses(block)
    rows: defaultdict[tuple[Element, str], dict[int, Store]] = defaultdict(dict)
    for position, store in enumerate(block):
        if isinstance(store, Store) and store.index and all(part.tensors.isdisjoint(written) for part in store.index):
            rows[(store.tensor, row_of(store.index)), store.value.dtype][position] = store
    changed: dict[int, Block] = {position: (statement,) for position, statement in enumerate(block)}
    assigned: list[Element] = []
    for ((tensor, row), _), group in rows.items():
        if len(group) > 1 and commute(uses[tensor]) == "add":
            changed |= added_once(group)
        elif len(group) > 1 and all(use.index and row_of(use.index) == row for use in uses[tensor]):
            assigned += assigned_first(group, block)
    body, scalars = in_registers((statement for each in changed.values() for statement in each), assigned)
    return (*body, *(Store(tensor, index, scalar[()]) for (tensor, index), scalar in scalars.items()))


def first_stores(row: dict[int, Store]) -> dict[int, Store]:
    """Of each element, in the order of memory."""
    firsts = {store.index: position for position, store in reversed(row.items())}
    return {firsts[index]: row[firsts[index]] for index in sorted(firsts, key=lambda index: index[-1].bounds)}


def added_once(row: dict[int, Store]) -> dict[int, Block]:
    """y[j, 0] += a; y[j, 1] += b; y[j, 0] += c  ->  s = a; t = b; s += c; y[j, 0] += s; y[j, 1] += t"""
    firsts = first_stores(row)
    totals = {store.index: replace(store.tensor, dtype=store.value.dtype, shape=()) for store in firsts.values()}
    changed: dict[int, Block] = {
        position: (Store(totals[store.index], (), store.value, None if position in firsts else "add"),)
        for position, store in row.items()
    }
    changed[max(row)] += tuple(replace(store, value=totals[store.index][()]) for store in firsts.values())
    return changed


def assigned_first(row: dict[int, Store], block: Block) -> list[Element]:
    """The row's elements, if the block sets each before it reads it, so that they can wait in registers."""
    firsts, conditional = first_stores(row), writes(statement for statement in block if isinstance(statement, If))
    is_read = (
        s.combine or s.tensor in conditional or s.tensor[s.index] in loads(block[: k + 1]) for k, s in firsts.items()
    )
    return [] if len(firsts) < 2 or any(is_read) else [(store.tensor, store.index) for store in firsts.values()]


def row_of(index: Index) -> Index:
    return index[:-1] if isinstance(index[-1], Const) else index


def with_scalars(statement: Statement, inner: Set[Tensor]) -> Block:
    """Where each iteration sets and uses only its own element of a tensor, a local holds that element.

    An `inner` tensor, which nothing else uses, is then gone. Another is stored once, in place of several times.
    """
    box = Nest.of(statement)
    if not box.loops or has_threads(statement):
        return (statement,)
    uses, writers, elements = Uses(box.body), Counter(store.tensor for store in stores(box.body)), []
    for tensor in ordered(t for t in statement.writes if t.shape and (t in inner or writers[t] > 1)):
        first = box.body[min(uses.writers[tensor] + uses.readers[tensor])]
        if isinstance(first, Store) and not first.combine and tensor not in first.reads:
            is_steady = tensor in inner or not any(part.tensors or part.may_fault for part in first.index)
            # A subscript that loads another such element would no longer be recognised.
            is_steady &= all(part.tensors.isdisjoint(statement.writes) for part in first.index)
            if is_steady and len({use.index for use in dependence(statement).uses[tensor]}) == 1:
                elements.append((tensor, first.index))
    body, scalars = in_registers(box.body, elements)
    kept = [Store(tensor, index, scalar[()]) for (tensor, index), scalar in scalars.items() if tensor not in inner]
    return box.with_locals(scalars.values(), (*body, *kept)).block() if scalars else (statement,)
