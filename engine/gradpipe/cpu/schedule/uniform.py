"""What is the same in all lanes of a short vector loop is computed ahead, by vectors along the loop outside it."""

from collections.abc import Callable
from dataclasses import replace

from gradpipe.cpu.schedule.chunks import chunked
from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import certain, own_cost, unconditional
from gradpipe.ir.analysis.invariance import invariant_in
from gradpipe.ir.analysis.nests import wrap
from gradpipe.ir.dtypes import BOOL
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, nodes, ordered
from gradpipe.ir.rewrite import map_expressions, replacing, substitute
from gradpipe.ir.statements import Block, For, Store

CHUNK, WORTH_LIFTING = 128, 16


def lifted(outer: For, inner: For, plan: Callable[[For, float], Block]) -> Block | None:
    """for j: for c: y[j, c] = (1 - f[j]) * x[c]  ->  for j: t[j] = 1 - f[j]; for j: for c: y[j, c] = t[j] * x[c]

    That is for each chunk of `j`. `plan` vectorises the new nest, given its length.
    """
    values = uniform_values(outer, inner)
    if sum(own_cost(n) for n in nodes(*values) if outer.var in n.free and not isinstance(n, Load)) < WORTH_LIFTING:
        return None
    chunks, chunk = chunked(outer, CHUNK)
    j, at = chunk.loop.var, replacing({outer.var: chunk.at})
    tables = {node: Tensor("uniform", node.dtype, (build.const(CHUNK),), bounds=node.bounds) for node in values}
    ahead = replace(chunk.loop, body=tuple(Store(table, (j,), at(node)) for node, table in tables.items()))
    body = map_expressions([inner], replacing({node: table[j] for node, table in tables.items()}))
    main = wrap([chunk.loop], substitute(body, {outer.var: chunk.at}))
    return (replace(chunks, body=(*plan(ahead, CHUNK), *main), locals=tuple(tables.values())),)


def uniform_values(outer: For, inner: For) -> list[Expr]:
    """The largest that are computed, and not merely loaded. A product stays with the sum that it is fused into."""
    sure = certain(*unconditional(inner.body))
    is_uniform = invariant_in(inner)
    found: set[Expr] = set()
    targets = [store.tensor[store.index] for store in inner.body if isinstance(store, Store)]
    for user in (node for node in (*sure, *targets) if not is_uniform(node)):
        is_sum = isinstance(user, Apply) and user.op in ("add", "sub")
        for node in user.args:
            is_ready = node in sure and is_uniform(node) and not node.may_fault
            if is_ready and isinstance(node, Apply) and outer.var in node.free and node.dtype != BOOL:
                found |= set() if node.op == "cast" or (is_sum and node.op in ("mul", "chain")) else {node}
    return ordered(found)
