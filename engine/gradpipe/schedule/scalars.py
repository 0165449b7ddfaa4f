"""Short loops and scalar temporaries become plain expressions."""

from collections.abc import Iterator, Set

from gradpipe.ir import build
from gradpipe.ir.analysis import cost, is_flat
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Affine, Const, Expr, Load, Tensor, nodes
from gradpipe.ir.rewrite import bottom_up, clones, map_expressions, rename, substitute, with_body, with_fresh_locals
from gradpipe.ir.statements import Block, For, If, Program, Statement, Store, reads, stores, walk
from gradpipe.schedule.scopes import Scope, each_block
from gradpipe.schedule.setting import Setting

UNROLLED_TRIPS, UNROLLED_STORES = 4, 16
WINDOW_TAPS, LIGHT_TAP = 16, 20


def literal_trips(loop: For) -> int | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return max(int(loop.stop.value - loop.start.value), 0)
    return None


def iteration(loop: For, value: Expr) -> Block:
    """A copy of the loop's body for one value. Its locals are new, and are for the caller to declare."""
    return with_fresh_locals(rename(substitute(loop.body, {loop.var: value}), clones(loop.locals)))


def unrolled(loop: For) -> Block:
    offsets = range(literal_trips(loop) or 0)
    return tuple(s for k in (reversed(offsets) if loop.reverse else offsets) for s in iteration(loop, loop.start + k))


def unroll_reductions(program: Program, setting: Setting) -> Program:
    """t = 0; for c in range(2): t += x[i, c]; y[i] = t  ->  y[i] = x[i, 0] + x[i, 1]"""

    def if_short(loop: Statement, is_alone: bool) -> Block:
        if not isinstance(loop, For) or not (trips := literal_trips(loop)) or not is_flat(loop.body):
            return (loop,)
        terms = stores(loop.body)
        most = WINDOW_TAPS if is_alone and is_light_window(loop) else UNROLLED_TRIPS
        is_short = trips <= most and trips * len(terms) <= UNROLLED_STORES
        return unrolled(loop) if is_short and not any(term.index for term in terms) else (loop,)

    def transform(block: Block, scope: Scope) -> Block:
        flat = tuple(
            result for statement in block for result in if_short(statement, statement.writes <= scope.declared)
        )
        return forwarded(flat, scope, before_derivatives=True)

    return each_block(program, transform)


def is_light_window(loop: For) -> bool:
    """Like a filter's taps, `w[t] * x[i + t]`. Unrolled, they fuse with their neighbours as any stencil does."""
    roots = [part for statement in walk(loop.body) for part in statement.expressions()]
    slides = any(isinstance(node, Affine) and loop.var in node.args and len(node.free) > 1 for node in nodes(*roots))
    return slides and cost(*roots) <= LIGHT_TAP


def forward_scalars(program: Program, setting: Setting) -> Program:
    return each_block(program, forwarded)


def forwarded(block: Block, scope: Scope, before_derivatives: bool = False) -> Block:
    """Replace loads of the block's scalars by their values, where those still hold."""
    looped = {tensor for statement in block if not is_flat((statement,)) for tensor in statement.writes}
    scalars = {tensor for tensor in scope.private - looped if not tensor.shape}
    while scalars:
        forwarder = Forwarder(scalars, before_derivatives)
        result = tuple(forwarder.block(block))
        if not (stale := reads(result) & scalars):
            return result
        scalars -= stale
    return block


class Forwarder:
    """A scalar whose value is lost, because what it was computed from has changed, is still loaded."""

    def __init__(self, scalars: Set[Tensor], before_derivatives: bool) -> None:
        self.scalars, self.before_derivatives = scalars, before_derivatives
        self.values: dict[Tensor, Expr] = {}

    def current(self, node: Expr) -> Expr:
        def look_up(part: Expr) -> Expr:
            return self.values.get(part.tensor, part) if isinstance(part, Load) else part

        return bottom_up(look_up, lambda part: not part.tensors.isdisjoint(self.scalars))(node)

    def block(self, block: Block) -> Iterator[Statement]:
        for statement in block:
            match statement:
                case Store(tensor, _, value, combine) if tensor in self.scalars:
                    value = build.cast(self.current(value), tensor.dtype)
                    if combine:
                        value = build.apply(combine, self.current(tensor[()]), value)
                        if self.before_derivatives and combine != "add" and tensor.dtype in FLOATS:
                            value = build.apply("stop_gradient", value)  # such a store carries no derivative
                    self.values[tensor] = value
                case If(condition, body) if statement.writes & self.scalars:
                    yield from self.branch(self.current(condition), body)
                case _:
                    if statement.children():
                        self.lose(statement)
                    yield from (
                        map_expressions([statement], self.current) if statement.reads & self.scalars else [statement]
                    )
                    self.lose(statement)

    def branch(self, condition: Expr, body: Block) -> Block:
        before = dict(self.values)
        kept = with_body(If(condition, body), self.block(body))
        for tensor, value in self.values.items():
            if value is not before.get(tensor):
                self.values[tensor] = build.select(condition, value, before.get(tensor, build.const(0, tensor.dtype)))
        for statement in kept:
            self.lose(statement)
        return kept

    def lose(self, statement: Statement) -> None:
        for tensor, value in list(self.values.items()):
            if not value.tensors.isdisjoint(statement.writes):
                self.values[tensor] = tensor[()]
