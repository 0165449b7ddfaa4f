"""A `float64` sum that lives in memory takes its `float32` terms a chunk at a time, as converting each is dear."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from itertools import repeat

from gradpipe.cpu.schedule.chunks import chunked
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import Nest, wrap
from gradpipe.ir.dtypes import FLOAT32, FLOAT64
from gradpipe.ir.expr import Tensor
from gradpipe.ir.rewrite import rename, substitute
from gradpipe.ir.statements import Block, For, Loop, Statement, Store, guarded, reads, stores, walk

CHUNK = 128


def summed_in_chunks(
    summed: For, vector: For, body: Block, small: Set[Tensor], tile: Callable[[Sequence[For], Block], Block]
) -> Block | None:
    """for j: for i: wide[i] += f(i, j)  ->  for chunk: t = 0; for j in chunk: for i: t[i] += f(i, j); wide += t

    Only a `small` tensor gets a twin. `tile` builds the loops over a chunk.
    """

    def is_converted(store: Store) -> bool:
        is_wide = (store.combine, store.tensor.dtype, store.value.dtype) == ("add", FLOAT64, FLOAT32)
        steady = (not part.tensors and part.free.isdisjoint(moving) for part in store.index if part is not vector.var)
        return is_wide and vector.var in store.index and all(steady)

    moving = {summed.var, vector.var, *(loop.var for loop in walk(body) if isinstance(loop, For | Loop))}
    others = {store.tensor for store in stores(body) if not is_converted(store)} | reads(body)
    twins = {s.tensor: replace(s.tensor, dtype=FLOAT32) for s in stores(body) if s.tensor in small - others}
    if not twins or not Nest((summed, vector), body).is_box:
        return None
    clearing: list[Statement] = []
    adding: list[Statement] = []
    for wide, index in dict.fromkeys((store.tensor, store.index) for store in stores(body) if store.tensor in twins):
        is_sure = any(isinstance(store, Store) and (store.tensor, store.index) == (wide, index) for store in body)
        inside = build.all_of(() if is_sure else map(build.within, index, repeat(0), wide.shape))
        clear = Store(twins[wide], index, build.const(0, FLOAT32))
        clearing += guarded(inside, clear)
        # Another subscript may name the same element, which must not be added again.
        adding += guarded(inside, Store(wide, index, twins[wide][index], "add"), clear)
    chunks, chunk = chunked(summed, CHUNK)
    rows = replace(vector, locals=())
    summing = tile([chunk.loop, vector], substitute(rename(body, twins), {summed.var: chunk.at}))
    each_chunk = (*wrap([rows], clearing), *summing, *wrap([rows], adding))
    return (replace(chunks, body=each_chunk, locals=tuple(twins.values())),)
