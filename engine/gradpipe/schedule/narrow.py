"""A `float64` sum that lives in memory takes its `float32` terms a chunk at a time, as converting each is dear."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis import Nest, wrap
from gradpipe.ir.dtypes import FLOAT32, FLOAT64
from gradpipe.ir.expr import Const, Tensor
from gradpipe.ir.rewrite import substitute
from gradpipe.ir.statements import Block, For, Store, reads, stores
from gradpipe.schedule.chunks import chunked

CHUNK = 128


def summed_in_chunks(
    summed: For, vector: For, body: Block, owned: Set[Tensor], tile: Callable[[Sequence[For], Block], Block]
) -> Block | None:
    """for j: for i: wide[i] += f(i, j)  ->  for chunk: t = 0; for j in chunk: for i: t[i] += f(i, j); wide += t

    Only a tensor that is `owned` by a block of rows is small enough for a twin. `tile` builds the loops over a chunk.
    """

    def is_converted(store: Store) -> bool:
        is_wide = (store.combine, store.tensor.dtype, store.value.dtype) == ("add", FLOAT64, FLOAT32)
        # Two such subscripts that differ name different elements, so none is added twice.
        is_plain = store.index.count(vector.var) == 1 and all(
            p is vector.var or isinstance(p, Const) for p in store.index
        )
        return is_wide and is_plain and store in body

    others = {store.tensor for store in stores(body) if not is_converted(store)} | reads(body)
    twins = {s.tensor: replace(s.tensor, dtype=FLOAT32) for s in stores(body) if s.tensor in owned - others}
    if not twins or not Nest((summed, vector), body).is_box:
        return None
    elements = dict.fromkeys((store.tensor, store.index) for store in stores(body) if store.tensor in twins)
    rows = replace(vector, locals=())
    clearing = wrap([rows], (Store(twins[wide], index, build.const(0, FLOAT32)) for wide, index in elements))
    adding = wrap([rows], (Store(wide, index, twins[wide][index], "add") for wide, index in elements))
    narrow = [replace(s, tensor=twins[s.tensor]) if isinstance(s, Store) and s.tensor in twins else s for s in body]
    chunks, chunk = chunked(summed, CHUNK)
    summing = tile([chunk.loop, vector], substitute(narrow, {summed.var: chunk.at}))
    return (replace(chunks, body=(*clearing, *summing, *adding), locals=tuple(twins.values())),)
