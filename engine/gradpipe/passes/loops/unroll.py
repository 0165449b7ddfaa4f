"""Short loops become straight code."""

from dataclasses import replace
from itertools import takewhile
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.evaluation import cost
from gradpipe.ir.analysis.nests import Nest, is_flat, literal_trips
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.expr import Affine, Expr, Select, nodes
from gradpipe.ir.rewrite import clones, rename, substitute, with_fresh_locals
from gradpipe.ir.statements import Block, For, Program, Statement, stores, walk
from gradpipe.passes.memory.scalars import forwarded
from gradpipe.passes.setting import Setting

UNROLLED_TRIPS, UNROLLED_STORES = 4, 16
WINDOW_TAPS, LIGHT_TAP = 16, 20


def iteration(loop: For, value: Expr) -> Block:
    """A copy of the loop's body for one value. Its locals are new, and are for the caller to declare."""
    return with_fresh_locals(rename(substitute(loop.body, {loop.var: value}), clones(loop.locals)))


def unrolled(loop: For) -> Block:
    offsets = range(literal_trips(loop) or 0)
    return tuple(s for k in (reversed(offsets) if loop.reverse else offsets) for s in iteration(loop, loop.start + k))


def unroll_reductions(program: Program, setting: Setting) -> Program:
    """t = 0; for c in range(2): t += x[i, c]; y[i] = t  ->  y[i] = x[i, 0] + x[i, 1]"""

    def if_short(loop: Statement, scope: Scope) -> Block:
        if not isinstance(loop, For) or not (trips := literal_trips(loop)) or not is_flat(loop.body):
            return (loop,)
        terms, is_alone = stores(loop.body), loop.writes <= scope.declared
        most = WINDOW_TAPS if is_alone and is_light_window(loop) else UNROLLED_TRIPS
        is_short = trips <= most and trips * len(terms) <= UNROLLED_STORES and not any(term.index for term in terms)
        return unrolled(loop) if is_short and not is_in_long_product(loop, scope) else (loop,)

    def transform(block: Block, scope: Scope) -> Block:
        flat = tuple(result for statement in block for result in if_short(statement, scope))
        return forwarded(flat, scope, before_derivatives=True)

    return each_block(program, transform)


def is_in_long_product(loop: For, scope: Scope) -> bool:
    """Like a window's taps inside a sum over channels. Unrolled, they would be one contraction each."""
    around = list(takewhile(lambda outer: isinstance(outer, For), reversed(scope.loops)))
    summed = [outer for outer in around if isinstance(outer, For) and outer.writes >= loop.writes]
    trips = [literal_trips(outer) or UNROLLED_TRIPS + 1 for outer in summed]
    is_long = max(trips, default=0) > UNROLLED_TRIPS or prod(trips) * (literal_trips(loop) or 1) > UNROLLED_STORES
    terms = tuple(replace(term, value=unguarded(term.value)) for term in stores(loop.body))
    return is_long and is_contraction(Nest((*(o for o in around if isinstance(o, For)), loop), terms))


def unguarded(value: Expr) -> Expr:
    return unguarded(value.then) if isinstance(value, Select) and build.is_const(value.otherwise, 0) else value


def is_light_window(loop: For) -> bool:
    """Like a filter's taps, `w[t] * x[i + t]`. Unrolled, they fuse with their neighbours as any stencil does."""
    roots = [part for statement in walk(loop.body) for part in statement.expressions()]
    slides = any(isinstance(node, Affine) and loop.var in node.args and len(node.free) > 1 for node in nodes(*roots))
    return slides and cost(*roots) <= LIGHT_TAP
