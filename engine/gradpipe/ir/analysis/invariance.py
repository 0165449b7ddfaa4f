"""Which values stay the same while a loop runs, and so can be computed further out."""

from collections.abc import Callable, Iterator, Sequence

from gradpipe.ir.expr import Expr, Tensor, Var, union
from gradpipe.ir.records import record
from gradpipe.ir.statements import For, Loop, Statement, remembered


@record
class Changes:
    """What differs from one moment to the next while a statement runs."""

    variables: frozenset[Var]
    tensors: frozenset[Tensor]

    def spare(self, *roots: Expr) -> bool:
        """Whether these have one value throughout."""
        for root in roots:  # noqa: SIM110 (it is asked of every node, and a generator would triple its time)
            if not (root.free.isdisjoint(self.variables) and root.tensors.isdisjoint(self.tensors)):
                return False
        return True


@remembered
def changes(statement: Statement) -> Changes:
    inner = [changes(child) for child in statement.children()]
    variables, tensors = union([c.variables for c in inner]), union([statement.writes, *[c.tensors for c in inner]])
    return Changes(variables | {statement.var} if isinstance(statement, For | Loop) else variables, tensors)


def largest(roots: Sequence[Expr], is_wanted: Callable[[Expr], bool]) -> Iterator[Expr]:
    """The wanted nodes that are reached without passing through another, from left to right."""
    seen: set[Expr] = set()
    stack = list(reversed(roots))
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            if is_wanted(node):
                yield node
            else:
                stack += reversed(node.args)
