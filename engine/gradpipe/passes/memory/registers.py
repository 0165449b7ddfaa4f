"""Accumulating in a register for as long as the element doesn't change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import accesses, commute
from gradpipe.ir.dtypes import identity
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.rewrite import Index, locals_in, map_statements, rehoused
from gradpipe.ir.statements import Block, For, If, Loop, Statement, Store, guarded, has_check, walk, writes
from gradpipe.passes.fusion.merge import with_shared_conditions

Element = tuple[Tensor, Index]
# How an element is combined, and whether the loop reaches it; if that isn't known, its total shows it.
Sum = tuple[str, Expr | None]


def promoted(block: Block, in_registers: frozenset[Tensor] = frozenset()) -> Block:
    """for k: y[i] += f(k)  ->  t = 0; for k: t += f(k); y[i] += t"""
    result: list[Statement] = []
    for statement in coalesced(block):
        before: list[Statement] = []
        after: list[Statement] = []
        held = in_registers
        if isinstance(statement, For | Loop):
            totals = {}
            for (tensor, index), (combine, runs) in candidates(statement, in_registers).items():
                totals[tensor, index] = total = replace(tensor, shape=())
                empty = build.const(identity(combine, tensor.dtype), tensor.dtype)
                before.append(Store(total, (), empty))
                is_due = ~build.equal(total[()], empty) if runs is None else runs
                after += guarded(is_due, Store(tensor, index, total[()], combine))
            held = in_registers.union(totals.values(), (local for local in statement.locals if not local.shape))
            statement = redirected(statement, totals)
        result += (*before, *rehoused(statement, promoted(statement.children(), held)), *with_shared_conditions(after))
    return tuple(result)


def redirected(loop: Statement, totals: dict[Element, Tensor]) -> Statement:
    def redirect(statement: Statement) -> Block:
        if isinstance(statement, Store) and (total := totals.get((statement.tensor, statement.index))):
            return (replace(statement, tensor=total, index=()),)
        return (statement,)

    return map_statements([loop], redirect)[0] if totals else loop


def candidates(loop: For | Loop, in_registers: frozenset[Tensor]) -> dict[Element, Sum]:
    """The elements that stay put while the loop runs."""
    summed = loop.writes - loop.reads - in_registers
    if not summed or build.is_const(loop.stop - loop.start, 1):
        return {}
    variables = {inner.var for inner in walk([loop]) if isinstance(inner, For | Loop)}
    changing = loop.writes.union(locals_in([loop]))
    uses, is_checked = accesses([loop]), has_check(loop)

    def is_fixed(node: Expr) -> bool:
        return node.free.isdisjoint(variables) and node.tensors.isdisjoint(changing)

    def visit(statement: Statement, path: tuple[Statement, ...]) -> Iterator[tuple[Element, Sum]]:
        for child in statement.children():
            yield from visit(child, (*path, statement))
        if not isinstance(statement, Store) or statement.tensor not in summed or not commute(uses[statement.tensor]):
            return
        tensor, index, combine = statement.tensor, statement.index, statement.combine or ""
        if not all(map(is_fixed, index)):
            return
        ranges = [outer for outer in path if isinstance(outer, For | Loop)]
        is_sure = len(ranges) == len(path) and all(is_fixed(r.start) and is_fixed(r.stop) for r in ranges)
        if is_sure and index and not is_checked and not any(r.start.may_fault or r.stop.may_fault for r in ranges[1:]):
            runs = build.const(True, "bool")
            for outer in reversed(ranges):
                runs = build.select(outer.start < outer.stop, runs, build.const(False, "bool"))
            yield (tensor, index), (combine, runs)
        elif not any(part.may_fault or part.reads_array for part in index):
            yield (tensor, index), (combine, None if index else build.const(True, "bool"))

    found: dict[Element, Sum] = {}
    for element, (combine, runs) in visit(loop, ()):
        earlier = found[element][1] if element in found else runs
        found[element] = combine, None if runs is None or earlier is None else earlier | runs
    return found


def coalesced(block: Block) -> Block:
    """y[j] += a; y[j] += b  ->  t = a; t += b; y[j] += t, where nothing in the block reads `y`."""
    if len(block) < 2 or not all(isinstance(statement, Store | If) for statement in block):
        return block
    written, uses = writes(block), accesses(block)
    groups: defaultdict[tuple[Element, str], dict[int, Store]] = defaultdict(dict)
    for position, store in enumerate(block):
        is_sum = isinstance(store, Store) and store.combine == "add" and store.index and commute(uses[store.tensor])
        if isinstance(store, Store) and is_sum and all(part.tensors.isdisjoint(written) for part in store.index):
            groups[(store.tensor, store.index), store.value.dtype][position] = store
    changed: dict[int, Block] = {}
    for ((tensor, index), dtype), group in groups.items():
        if len(group) > 1:
            total = replace(tensor, dtype=dtype, shape=())
            changed |= {k: (Store(total, (), s.value, "add" if k > min(group) else None),) for k, s in group.items()}
            changed[max(group)] += (Store(tensor, index, total[()], "add"),)
    return tuple(result for position, statement in enumerate(block) for result in changed.get(position, (statement,)))
