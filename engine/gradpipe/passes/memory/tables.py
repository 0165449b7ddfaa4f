"""A dear value that an outer loop would compute again and again is computed once, into a table."""

from collections.abc import Iterator
from functools import cache
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import cost, is_safe
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.analysis.invariance import invariant_in
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, Var, nodes, ordered
from gradpipe.ir.rewrite import locals_in, rebuild, replacing, with_body, with_expressions
from gradpipe.ir.statements import Block, For, Loop, Program, Statement, Store, index_over, nest
from gradpipe.passes.setting import Setting

WORTH_A_TABLE, LEAST_USES = 14, 64  # a value's cost, and how often each entry is used
SHORT_TABLE = 256  # a table this short may have entries that no iteration reaches

Loops = tuple[For | Loop, ...]


def tabulate(program: Program, setting: Setting) -> Program:
    """for n: for k: y[n] += exp(q[k]) * x[n, k]  ->  for k: t[k] = exp(q[k]); for n: for k: y[n] += t[k] * x[n, k]"""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        tables = Tables(scope, setting)
        for statement in block:
            tables.forget(statement)
            if isinstance(statement, For) and not any(isinstance(loop, For) for loop in scope.loops):
                yield from tables.block(statement)
            else:
                yield statement

    return each_block(program, transform)


class Tables:
    """The tables of one block. Nests that need the same values share them."""

    def __init__(self, scope: Scope, setting: Setting) -> None:
        self.scope, self.setting = scope, setting
        self.known: dict[tuple[Expr, tuple[Expr, ...]], Tensor] = {}
        self.axes: list[Var] = []  # stand-ins for the variables, to compare values from different nests

    def forget(self, statement: Statement) -> None:
        self.known = {key: table for key, table in self.known.items() if key[0].tensors.isdisjoint(statement.writes)}

    def block(self, whole: For) -> Block:
        changing = whole.writes.union(locals_in([whole]))
        filling: list[Statement] = []

        def visit(statement: Statement, loops: Loops) -> Block:
            @cache
            def look_up(node: Expr) -> Expr:
                if not node.args:
                    return node
                is_whole = isinstance(node, Apply) and node.op not in ("mul", "chain", "neg")  # these fuse with a sum
                is_steady = node.dtype in FLOATS and node.tensors.isdisjoint(changing)
                if is_whole and is_steady and (entry := self.entry(node, loops, whole, filling)) is not None:
                    return entry
                return rebuild(node, [look_up(arg) for arg in node.args])

            if isinstance(statement, Store) and len(loops) > 1:
                return (with_expressions(statement, look_up),)
            inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
            return with_body(statement, [new for child in statement.children() for new in visit(child, inner)])

        result = visit(whole, ())
        return (*filling, *result)

    def entry(self, node: Expr, loops: Loops, whole: For, filling: list[Statement]) -> Expr | None:
        """The value as a load from a table, if that pays. The statements for a new table go to `filling`."""
        own = [loop for loop in loops if loop.var in node.free]
        variables, trips = [loop.var for loop in own], self.setting.ranges(loops)
        around = loops[: loops.index(own[-1])] if own else ()
        if prod(trips[loop.var] for loop in around if loop not in own) < LEAST_USES or cost(node) < WORTH_A_TABLE:
            return None
        # With two axes it could be a table of pairs, unless an operand is as large.
        if len(own) > 1 and not any(isinstance(n, Load) and set(variables) <= set(n.args) for n in nodes(node)):
            return None
        shape = tuple(extent for loop in own if (extent := self.extent(loop, whole)) is not None)
        if len(shape) < len(own):
            return None
        index = index_over(shape)
        value = replacing(dict(zip(variables, index, strict=True)))(node)
        facts = Facts()
        for var, extent in zip(index, shape, strict=True):
            facts = facts.inside(var, build.const(0), extent)
        if not is_safe(value, facts):
            return None
        self.axes += [Var("axis") for _ in own[len(self.axes) :]]
        key = replacing(dict(zip(variables, self.axes, strict=False)))(node), shape
        if key not in self.known:
            self.known[key] = Tensor("table", node.dtype, shape, ordered(whole.writes)[0].stage)
            filling += nest(index, shape, Store(self.known[key], index, value))
        return self.known[key][tuple(variables)]

    def extent(self, loop: For | Loop, whole: For) -> Expr | None:
        least, most = loop.var.bounds
        if least < 0:
            return None
        is_counted = isinstance(loop, For) or loop.condition is None
        is_fixed = invariant_in(whole)(loop.stop) and self.scope.can_shape(loop.stop)
        # The table is filled even where the loop is never reached, so it may be no longer than an array is anyway.
        is_small = most < SHORT_TABLE or any(loop.stop in tensor.shape for tensor in whole.reads | whole.writes)
        if is_counted and is_fixed and is_small and build.is_const(loop.start, 0):
            return loop.stop
        return build.const(most + 1) if most < SHORT_TABLE else None
