"""A deep nest of choices is cut into shallow statements, since what its branches share is compiled in each of them."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce

from gradpipe.ir import build
from gradpipe.ir.analysis.scopes import each_statement
from gradpipe.ir.dtypes import BOOL
from gradpipe.ir.expr import Expr, Require, Select, Tensor, nodes
from gradpipe.ir.rewrite import replacing, with_expressions
from gradpipe.ir.statements import Program, Statement, Store
from gradpipe.passes.setting import Setting

DEEPEST = 2 * build.MOST_BRANCHING
NEVER, ALWAYS = build.const(False, BOOL), build.const(True, BOOL)


def cut_deep_choices(program: Program, setting: Setting) -> Program:
    """y = f(v) if a else (g(v) if b else 0)  ->  need = a or b; t = v if need else 0; y = f(t) if a else ..."""

    def cut(store: Statement) -> Iterator[Statement]:
        while (
            isinstance(store, Store)
            and store.value.branching > DEEPEST
            and (part := deep_part(store.value)) is not None
        ):
            need, value = (Tensor("chosen", dtype, (), store.tensor.stage) for dtype in (BOOL, part.dtype))
            yield from cut(Store(need, (), is_evaluated(part, store.value)))
            yield from cut(Store(value, (), build.select(need[()], part, 0)))
            store = with_expressions(store, replacing({part: value[()]}))
        yield store

    return each_statement(program, lambda statement, scope: cut(statement))


def deep_part(root: Expr) -> Expr | None:
    """The outermost choice that is used twice, or that lies as far down as a statement may reach."""
    inner = nodes(root)
    uses = Counter(arg for node in inner for arg in node.args)

    def is_deep(node: Expr) -> bool:
        levels_down = root.branching - node.branching
        return node.branching > 1 and levels_down > 1 and (uses[node] > 1 or levels_down >= DEEPEST - 1)

    return max((node for node in inner if is_deep(node)), key=lambda node: node.branching, default=None)


def is_evaluated(part: Expr, root: Expr) -> Expr:
    """The condition under which evaluating the root evaluates the part."""
    needs = {part: ALWAYS}
    for node in nodes(root):
        below = [needs.get(arg, NEVER) for arg in node.args]
        if isinstance(node, Select):
            below[1:] = [NEVER if below[1] is below[2] is NEVER else build.select(node.condition, *below[1:])]
        elif isinstance(node, Require) and below[1] is not NEVER:
            below[1] = build.select(node.ok, below[1], NEVER)
        if node is not part:
            needs[node] = reduce(either, below, NEVER)
    return needs[root]


def either(first: Expr, second: Expr) -> Expr:
    return first if second is NEVER or first is second else build.select(first, ALWAYS, second)
