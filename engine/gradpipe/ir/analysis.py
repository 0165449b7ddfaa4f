"""Questions that several passes ask of expressions and nests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gradpipe.ir.expr import Apply, Expr, Require, Select, Var, nodes, union
from gradpipe.ir.operators import OPERATORS
from gradpipe.ir.statements import Block, Check, For, Loop, Statement, walk


def certain(*roots: Expr) -> set[Expr]:
    """The nodes that evaluating the roots is sure to evaluate, and that may be evaluated first.

    That leaves out those on one side only of a `Select`, and those that a `Require` protects.
    """
    found: set[Expr] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node in found:
            continue
        found.add(node)
        if isinstance(node, Select):
            found |= on_both_sides(node)
            stack.append(node.condition)
        else:
            stack += node.args[:1] if isinstance(node, Require) else node.args
    return found


def on_both_sides(node: Select) -> set[Expr]:
    """Kept with the node, since nested selects ask again and again."""
    if node.common is None:
        node.common = certain(node.then) & certain(node.otherwise)
    return node.common


def unconditional(block: Block) -> Iterator[Expr]:
    """The expressions that running a block is sure to evaluate, up to a check, on which later ones may rely."""
    for statement in block:
        if any(isinstance(part, Check) for part in walk([statement])):
            return
        yield from statement.expressions()[: 2 if isinstance(statement, Loop) else None]
        if isinstance(statement, For) and statement.start.bounds[1] < statement.stop.bounds[0]:
            yield from unconditional(statement.body)


def own_cost(node: Expr) -> float:
    """Roughly, in multiplications."""
    return OPERATORS[node.op].cost if isinstance(node, Apply) else float(bool(node.args or node.tensors))


def cost(*roots: Expr) -> float:
    return sum(map(own_cost, nodes(*roots)))


def path_cost(*roots: Expr) -> float:
    """Of the longest chain of operations that wait for one another."""
    longest: dict[Expr, float] = {}
    for node in nodes(*roots):
        longest[node] = own_cost(node) + max((longest[arg] for arg in node.args), default=0)
    return max(longest.values(), default=0)


def invariant_in(loop: For | Loop) -> Callable[[Expr], bool]:
    """A test of whether a node has one value throughout the loop."""
    inner = [statement for statement in walk([loop]) if isinstance(statement, For | Loop)]
    variables = {statement.var for statement in inner}
    changing = loop.writes.union(*(statement.locals for statement in inner))
    return lambda node: node.free.isdisjoint(variables) and node.tensors.isdisjoint(changing)


def is_flat(block: Block) -> bool:
    return not any(isinstance(statement, For | Loop) for statement in walk(block))


@dataclass(frozen=True)
class Nest:
    """A statement seen as loops that stand directly in one another, and the body of the innermost."""

    loops: tuple[For, ...]
    body: Block

    @staticmethod
    def of(statement: Statement) -> "Nest":
        loops: list[For] = []
        body: Block = (statement,)
        while len(body) == 1 and isinstance(body[0], For) and not (loops and loops[-1].locals):
            loops.append(body[0])
            body = body[0].body
        return Nest(tuple(loops), body)

    @property
    def vars(self) -> tuple[Var, ...]:
        return tuple(loop.var for loop in self.loops)

    @property
    def is_box(self) -> bool:
        """No loop's range depends on another's variable."""
        return union(loop.start.free | loop.stop.free for loop in self.loops).isdisjoint(self.vars)

    def allows(self, order: Sequence[Var]) -> bool:
        """Whether the ranges can be evaluated in this order. A guarded one stays in the loops that may be empty."""
        return not self.must_run(order)

    def must_run(self, order: Sequence[Var]) -> list[For]:
        """The loops that a guarded one would leave in this order, and that may be empty."""
        return [
            outer
            for depth, outer in enumerate(self.loops)
            if outer.stop.bounds[0] <= outer.start.bounds[1]
            and any(is_guarded(o) and order.index(o.var) < order.index(outer.var) for o in self.loops[depth + 1 :])
        ]

    def block(self) -> Block:
        return wrap(self.loops, self.body)


def is_guarded(loop: For) -> bool:
    """Whether its range may fail, or read outside an array, where the loop wouldn't have been reached."""
    return any(end.may_fault or end.reads_array for end in loop.expressions())


def wrap(loops: Iterable[For], body: Iterable[Statement]) -> Block:
    """The body inside these loops, outermost first, in place of their own bodies."""
    block = tuple(body)
    for loop in reversed(tuple(loops)):
        block = (replace(loop, body=block),) if block else ()
    return block
