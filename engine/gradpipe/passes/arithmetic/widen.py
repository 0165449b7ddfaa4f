"""Long `float32` sums are kept in `float64`, so that their error doesn't grow with their length."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.nests import Nest, unfolded
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import FLOAT32, FLOAT64
from gradpipe.ir.expr import Apply, Const, Expr, Require, Tensor, ordered
from gradpipe.ir.rewrite import map_statements
from gradpipe.ir.statements import Block, For, Loop, Program, Statement, Store, copy, stores
from gradpipe.passes.setting import Setting

SHORT_SUM, LONG_SUM = 64, 1024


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


def long_sums(statement: Statement, loops: tuple[For | Loop, ...], setting: Setting) -> Iterator[Tensor]:
    """A reduction widens for next to nothing. For a scatter, a correlation or a sum over steps it has a price."""
    match statement:
        case Store(value=Apply("mul", (Const(0), _))):
            pass  # a sum of zeros is exact
        case Store(tensor, index, _, "add") if tensor.dtype == FLOAT32:
            summed = [loop for loop in loops if not any(spreads(part, loop) for part in index)]
            reducing = [loop for loop in summed if isinstance(loop, For) and not any(part.tensors for part in index)]
            if most_terms(reducing) > SHORT_SUM or is_long(summed, setting):
                yield tensor
        case For() if is_contraction(box := Nest.of(statement)):
            (store,) = stores(box.body)
            # A matrix product adds its terms a panel at a time. Not so `d_w[r] += x[i + r] * g[i]`.
            is_correlation = any(factor.free.issuperset(box.vars) for factor in store.value.args)
            around = (*loops, *(box.loops if is_correlation else ()))
            summed = [loop for loop in around if not any(spreads(part, loop) for part in store.index)]
            yield from [store.tensor] * (store.tensor.dtype == FLOAT32 and is_long(summed, setting))
        case _:
            inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
            for child in statement.children():
                yield from long_sums(child, inner, setting)


def spreads(subscript: Expr, loop: For | Loop) -> bool:
    """Whether a loop's iterations go to different elements, but for a few."""
    atoms, _ = build.terms(unfolded(subscript.value if isinstance(subscript, Require) else subscript))
    coarser = (atom for atom in atoms if isinstance(atom, Apply) and atom.op == "floordiv")
    is_halved = any(atom.args[1].bounds[1] <= SHORT_SUM and spreads(atom.args[0], loop) for atom in coarser)
    return (loop.var in atoms and not any(atom.reads_array for atom in atoms)) or is_halved


def most_terms(loops: Sequence[For | Loop]) -> int:
    return prod(max(loop.stop.bounds[1] - loop.start.bounds[0], 0) for loop in loops)


def is_long(loops: Sequence[For | Loop], setting: Setting) -> bool:
    is_known = all(setting.is_estimated(*loop.expressions()[:2]) for loop in loops)
    return most_terms(loops) > LONG_SUM and not (is_known and prod(setting.ranges(loops).values()) <= LONG_SUM)
