"""Long `float32` sums are kept in `float64`, so that their error doesn't grow with their length."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.nests import Nest, is_read_from_data
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import FLOAT32, FLOAT64
from gradpipe.ir.expr import Apply, Const, Tensor, ordered, union
from gradpipe.ir.rewrite import map_statements
from gradpipe.ir.statements import Block, For, Loop, Program, Statement, Store, copy, stores
from gradpipe.passes.setting import Setting

SHORT_SUM, SHORT_WINDOW = 64, 1024


def widen_sums(program: Program, setting: Setting) -> Program:
    """t = 0; for i: t += x[i]  ->  wide = 0; for i: wide += x[i]; t = float32(wide)

    Only running totals are wide: a vector loop still adds a block of terms in `float32` first.
    """

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses = Uses(block)
        wide: dict[Tensor, Tensor] = {}
        after: dict[int, list[Tensor]] = {}
        for tensor in ordered({t for statement in block for t in long_sums(statement, (), setting)} & scope.declared):
            first_read = min(uses.readers[tensor], default=len(block))
            writers = [position for position in uses.writers[tensor] if position < first_read]
            later = [block[position] for position in uses.writers[tensor] if position >= first_read]
            if writers and all(isinstance(loop, Loop) and tensor in {c.state for c in loop.carries} for loop in later):
                wide[tensor] = replace(tensor, dtype=FLOAT64)
                after.setdefault(writers[-1], []).append(tensor)

        def retarget(statement: Statement) -> Block:
            if isinstance(statement, Store) and statement.tensor in wide:
                value = statement.value if statement.combine == "add" else build.cast(statement.value, FLOAT64)
                return (replace(statement, tensor=wide[statement.tensor], value=value),)
            return (statement,)

        for position, statement in enumerate(block):
            yield from map_statements([statement], retarget) if statement.writes & wide.keys() else [statement]
            for tensor in after.get(position, ()):
                yield from copy(tensor, wide.pop(tensor))

    return each_block(program, transform)


def long_sums(statement: Statement, loops: tuple[For, ...], setting: Setting) -> Iterator[Tensor]:
    """Contractions and scatters are exempt, as are the steps of a `Loop`."""
    match statement:
        case Store(value=Apply("mul", (Const(0), _))):
            pass  # a sum of zeros is exact
        case Store(tensor, index, _, "add") if tensor.dtype == FLOAT32 and not any(part.tensors for part in index):
            addressed = union(part.free for part in index)
            ragged = (loop for loop in loops if loop.var in addressed and is_read_from_data(loop))
            if any(not loop.start.free.isdisjoint(outer.var for outer in loops) for loop in ragged):
                return  # the entries of a sparse structure: a scatter too
            terms = prod(loop.stop.bounds[1] - loop.start.bounds[0] for loop in loops if loop.var not in addressed)
            if terms > SHORT_SUM:
                yield tensor
        case For() if is_contraction(box := Nest.of(statement)) and not is_long_correlation(box, setting):
            pass
        case _:
            inner = (*loops, statement) if isinstance(statement, For) else loops
            for child in statement.children():
                yield from long_sums(child, inner, setting)


def is_long_correlation(box: Nest, setting: Setting) -> bool:
    """Like `d_w[r] += x[i + r] * g[i]`: it is tiled as a contraction, but a factor has every index."""
    (store,) = stores(box.body)
    summed = [loop for loop in box.loops if not any(loop.var in part.free for part in store.index)]
    is_short = all(setting.is_estimated(*loop.expressions()) for loop in summed) and (
        prod(setting.ranges(summed).values()) <= SHORT_WINDOW
    )
    return not is_short and any(factor.free.issuperset(box.vars) for factor in store.value.args)
