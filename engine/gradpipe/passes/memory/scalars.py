"""Scalar temporaries become plain expressions."""

from collections.abc import Iterator, Set

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import LEARNT_PARTS
from gradpipe.ir.analysis.nests import is_flat
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Expr, Load, Tensor
from gradpipe.ir.rewrite import bottom_up, map_expressions, with_body
from gradpipe.ir.statements import Block, If, Program, Statement, Store, reads
from gradpipe.passes.setting import Setting


def forward_scalars(program: Program, setting: Setting) -> Program:
    return each_block(program, forwarded)


def forwarded(block: Block, scope: Scope, before_derivatives: bool = False) -> Block:
    """Replace loads of the block's scalars by their values, where those still hold."""
    looped = {tensor for statement in block if not is_flat((statement,)) for tensor in statement.writes}
    if before_derivatives:  # or else its adjoint would be taken further in every iteration, and not once
        looped |= {t for statement in block if not is_flat((statement,)) for t in statement.reads if t.dtype in FLOATS}
    scalars = {tensor for tensor in scope.private - looped if not tensor.shape}
    while scalars:
        forwarder = Forwarder(scalars, before_derivatives)
        result = tuple(forwarder.block(block))
        if not (stale := reads(result) & scalars):
            return result
        scalars -= stale
    return block


def is_unwieldy(value: Expr) -> bool:
    """Choices that nest deeply, or a long conjunction: every later pass would work through each copy of it."""
    return value.branching > build.MOST_BRANCHING or len(build.conjuncts(value)) > LEARNT_PARTS


class Forwarder:
    """A scalar is still loaded if what it was computed from has changed, or if its value `is_unwieldy`."""

    def __init__(self, scalars: Set[Tensor], before_derivatives: bool) -> None:
        self.scalars, self.before_derivatives = scalars, before_derivatives
        self.values: dict[Tensor, Expr] = {}

    def current(self, node: Expr) -> Expr:
        def look_up(part: Expr) -> Expr:
            return self.values.get(part.tensor, part) if isinstance(part, Load) else part

        return bottom_up(look_up, lambda part: not self.scalars.isdisjoint(part.tensors))(node)

    def block(self, block: Block) -> Iterator[Statement]:
        for statement in block:
            match statement:
                case Store(tensor, _, value, combine) if tensor in self.scalars:
                    value = build.cast(self.current(value), tensor.dtype)
                    if combine:
                        value = build.apply(combine, self.current(tensor[()]), value)
                        if self.before_derivatives and combine != "add" and tensor.dtype in FLOATS:
                            value = build.apply("stop_gradient", value)  # such a store carries no derivative
                    self.values[tensor] = tensor[()] if is_unwieldy(value) else value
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
