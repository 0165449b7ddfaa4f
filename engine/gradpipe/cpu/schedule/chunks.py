"""Cutting a loop into chunks of a fixed length, so that what is kept for a chunk has a fixed size."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import WORTH_STORING, certain, own_cost, unconditional
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.analysis.nests import Nest, chunked, is_flat, is_guarded, wrap
from gradpipe.ir.dtypes import BOOL, FLOAT32, FLOAT64
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, nodes, ordered
from gradpipe.ir.rewrite import map_expressions, map_statements, rename, replacing, substitute, with_body
from gradpipe.ir.statements import Block, For, Statement, Store, guarded, loops_in, reads, stores
from gradpipe.ir.views import is_inside
from gradpipe.passes.memory.registers import start_of

CHUNK = 128


def lifted(outer: For, inner: For, plan: Callable[[For, float], Block]) -> Block | None:
    """What all lanes of a short vector loop share is computed ahead, by vectors along the loop outside it.

    for j: for c: y[j, c] = (1 - f[j]) * x[c]  ->  for j: t[j] = 1 - f[j]; for j: for c: y[j, c] = t[j] * x[c]

    That is for each chunk of `j`. `plan` vectorises the new nest, given its length.
    """
    values = uniform_values(outer, inner)
    if sum(own_cost(n) for n in nodes(*values) if outer.var in n.free and not isinstance(n, Load)) < WORTH_STORING:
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
    is_uniform = changes(inner).spare
    found: set[Expr] = set()
    targets = [store.tensor[store.index] for store in inner.body if isinstance(store, Store)]
    for user in (node for node in (*sure, *targets) if not is_uniform(node)):
        is_sum = isinstance(user, Apply) and user.op in ("add", "sub")
        for node in user.args:
            is_ready = node in sure and is_uniform(node) and not node.may_fault
            if is_ready and isinstance(node, Apply) and outer.var in node.free and node.dtype != BOOL:
                found |= set() if node.op == "cast" or (is_sum and node.op in ("mul", "chain")) else {node}
    return ordered(found)


def summed_in_chunks(
    summed: For, vector: For, body: Block, small: Set[Tensor], tile: Callable[[Sequence[For], Block], Block]
) -> Block | None:
    """A `float64` sum in memory takes its `float32` terms a chunk at a time, as converting each is slow.

    for j: for i: wide[i] += f(i, j)  ->  for chunk: t = 0; for j in chunk: for i: t[i] += f(i, j); wide += t

    Only a `small` tensor gets such a copy. `tile` builds the loops over a chunk.
    """

    def is_by_lanes(store: Store) -> bool:
        steady = (not part.tensors and part.free.isdisjoint(moving) for part in store.index if part is not vector.var)
        return is_converted(store) and vector.var in store.index and all(steady)

    moving = {summed.var, vector.var, *(loop.var for loop in loops_in(body))}
    others = {store.tensor for store in stores(body) if not is_by_lanes(store)} | reads(body)
    narrow = {s.tensor: replace(s.tensor, dtype=FLOAT32) for s in stores(body) if s.tensor in small - others}
    if not narrow or not Nest((summed, vector), body).is_box:
        return None
    clearing: list[Statement] = []
    adding: list[Statement] = []
    for wide, index in dict.fromkeys((store.tensor, store.index) for store in stores(body) if store.tensor in narrow):
        is_sure = any(isinstance(store, Store) and (store.tensor, store.index) == (wide, index) for store in body)
        inside = build.all_of(() if is_sure else [is_inside(index, wide.shape)])
        clear = Store(narrow[wide], index, build.const(0, FLOAT32))
        clearing += guarded(inside, clear)
        # Another subscript may name the same element, which must not be added again.
        adding += guarded(inside, Store(wide, index, narrow[wide][index], "add"), clear)
    chunks, chunk = chunked(summed, CHUNK)
    rows = replace(vector, locals=())
    summing = tile([chunk.loop, vector], substitute(rename(body, narrow), {summed.var: chunk.at}))
    each_chunk = (*wrap([rows], clearing), *summing, *wrap([rows], adding))
    return (replace(chunks, body=each_chunk, locals=tuple(narrow.values())),)


def narrowed_in_lanes(block: Block) -> Block:
    """Likewise for a total in a register, to which a loop inside a vector loop adds."""

    def inside(statement: Statement) -> Block:
        is_vector, body = isinstance(statement, For) and statement.lanes > 1, statement.children()
        return with_body(statement, map_statements(body, in_float32) if is_vector else narrowed_in_lanes(body))

    return tuple(new for old in block for new in inside(old))


def in_float32(loop: Statement) -> Block:
    if not isinstance(loop, For) or not is_flat(loop.body) or loop.reverse or is_guarded(loop):
        return (loop,)
    others = {store.tensor for store in stores(loop.body) if store.index or not is_converted(store)} | loop.reads
    if not (narrow := {wide: replace(wide, dtype=FLOAT32) for wide in ordered(loop.writes - others)}):
        return (loop,)
    chunks, chunk = chunked(loop, CHUNK)
    each_chunk = (
        *(start_of(total, "add") for total in narrow.values()),
        replace(chunk.loop, body=substitute(rename(loop.body, narrow), {loop.var: chunk.at}), locals=loop.locals),
        *(Store(wide, (), total[()], "add") for wide, total in narrow.items()),
    )
    return (replace(chunks, body=each_chunk, locals=tuple(narrow.values())),)


def is_converted(store: Store) -> bool:
    return (store.combine, store.tensor.dtype, store.value.dtype) == ("add", FLOAT64, FLOAT32)
