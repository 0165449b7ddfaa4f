"""Which values stay the same while a loop runs."""

from collections.abc import Callable

from gradpipe.ir.expr import Expr
from gradpipe.ir.statements import For, Loop, walk


def invariant_in(loop: For | Loop) -> Callable[[Expr], bool]:
    """A test of whether a node has one value throughout the loop."""
    inner = [statement for statement in walk([loop]) if isinstance(statement, For | Loop)]
    variables = {statement.var for statement in inner}
    changing = loop.writes.union(*(statement.locals for statement in inner))
    return lambda node: node.free.isdisjoint(variables) and node.tensors.isdisjoint(changing)
