"""What evaluating an expression is sure to compute, and what that costs."""

from collections.abc import Iterator

from gradpipe.ir.analysis.facts import NESTED_ASSUMPTIONS, Facts
from gradpipe.ir.expr import Apply, Const, Expr, Load, Require, Select, nodes
from gradpipe.ir.operators import OPERATORS
from gradpipe.ir.statements import Block, For, Loop, has_check
from gradpipe.ir.views import is_inside

# Store or recompute, in multiplications: what a store and a load cost, and the least work that is stored to spare it.
ROUND_TRIP, WORTH_STORING = 8, 14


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
        if has_check(statement):
            return
        yield from statement.expressions()[: 2 if isinstance(statement, Loop) else None]
        if isinstance(statement, For) and statement.start.bounds[1] < statement.stop.bounds[0]:
            yield from unconditional(statement.body)


def own_cost(node: Expr) -> float:
    """Roughly, in multiplications."""
    return OPERATORS[node.op].cost if isinstance(node, Apply) else 1.0 if node.args or node.tensors else 0.0


def cost(*roots: Expr) -> float:
    return sum(map(own_cost, nodes(*roots)))


def path_cost(*roots: Expr) -> float:
    """Of the longest chain of operations that wait for one another."""
    longest: dict[Expr, float] = {}
    for node in nodes(*roots):
        longest[node] = own_cost(node) + max((longest[arg] for arg in node.args), default=0)
    return max(longest.values(), default=0)


def is_safe(value: Expr, facts: Facts) -> bool:
    """Whether it may be evaluated wherever the facts hold."""
    if value.may_fault:
        return False
    waiting, seen = [(value, facts)], set[tuple[Expr, Facts]]()
    while waiting:
        node, known = step = waiting.pop()
        if step in seen or not node.tensors:
            continue
        seen.add(step)
        match node:
            case Select(condition, then, Const()) if known.depth - facts.depth < NESTED_ASSUMPTIONS:
                waiting += (condition, known), (then, known.assuming(condition))  # as at a zero boundary
            case Load(tensor, index) if not known.holds(is_inside(index, tensor.shape)):
                return False
            case _:
                waiting += ((arg, known) for arg in node.args)
    return True
