"""Store or recompute, within a block of rows: a costly value that two nests need waits in a result of the second."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.ir.analysis.evaluation import WORTH_STORING, certain, cost
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.expr import Apply, Expr, ordered, union
from gradpipe.ir.rewrite import map_expressions, replacing
from gradpipe.ir.statements import For, Store, expressions_in, reads, remembered, stores, writes

FURTHEST = 8  # nests back, or the search would take quadratic time


def share_values(nests: Sequence[For]) -> tuple[For, ...]:
    """for c: s += exp(x[c]); for c: d[c] = exp(x[c]) / s  ->  for c: d[c] = exp(x[c]); s += d[c]; for c: d[c] /= s

    It takes no memory, and the tensor's cache lines arrive while the first nest computes.
    """
    result = list(nests)
    for late in range(len(result)):
        for early in reversed(range(late)[-FURTHEST:]):
            if pair := sharing(result[early : late + 1]):
                result[early], result[late] = pair
                break
    return tuple(result)


@remembered
def certain_in(nest: For) -> set[Expr]:
    return certain(*expressions_in(Nest.of(nest).body))


def sharing(run: Sequence[For]) -> tuple[For, For] | None:
    """The first and the last of these nests, sharing a value."""
    first, last = Nest.of(run[0]), Nest.of(run[-1])
    if (same := first.matching(last)) is None or not all(isinstance(s, Store) for s in first.body + last.body):
        return None
    if any(part.tensors for store in stores(last.body) for part in store.index):
        return None  # a scatter's subscripts may be computed ahead of it too, to find the rows that it reaches
    as_first, computed = replacing(same), certain_in(run[0])
    unchanged = run[0].reads - union(changes(loop).tensors for loop in run)
    common = {
        node
        for node in certain_in(run[-1])
        if isinstance(node, Apply) and node.op not in ("mul", "chain") and node.free.issuperset(last.vars)
        if node.tensors <= unchanged and as_first(node) in computed
    }
    busy = reads(run[:-1]) | writes(run[:-1])
    for store in stores(last.body) if common else ():
        is_each = len(store.index) == len(last.vars) and set(store.index) == set(last.vars)
        is_free = store.tensor not in busy | store.reads and not store.combine
        if not (is_each and is_free and store is next(s for s in last.body if store.tensor in s.reads | s.writes)):
            continue
        shared = [node for node in ordered(common & certain(store.value)) if node.dtype == store.tensor.dtype]
        if shared and cost(value := max(shared, key=cost)) >= WORTH_STORING:
            held = replace(store.tensor, shape=())
            storing = Store(store.tensor, tuple(map(as_first, store.index)), as_first(value))
            body = Store(held, (), store.tensor[store.index]), *map_expressions(last.body, replacing({value: held[()]}))
            (producer,) = wrap(first.loops, (*first.body, storing))
            (consumer,) = last.with_locals([held], body).block()
            assert isinstance(producer, For) and isinstance(consumer, For)
            return producer, consumer
    return None
