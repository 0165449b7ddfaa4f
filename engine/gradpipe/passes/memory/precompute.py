"""Computing a value at the level where it varies: before the loops that would repeat it, into a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction, windows
from gradpipe.ir.analysis.evaluation import WORTH_STORING, certain, cost, is_safe
from gradpipe.ir.analysis.invariance import changes, largest
from gradpipe.ir.analysis.nests import Nest, corners, facts_in, wrap
from gradpipe.ir.analysis.scopes import Scope, each_block, each_statement
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, Var, nodes, ordered, union
from gradpipe.ir.rewrite import map_expressions, rebuild, replacing, with_body, with_expressions
from gradpipe.ir.statements import (
    Block,
    For,
    Loop,
    Program,
    Statement,
    Store,
    has_check,
    index_over,
    nest,
    stores,
    writes,
)
from gradpipe.passes.setting import Setting

WORTH_PACKING, WORTH_A_TABLE = 4, 64  # uses of each entry
SHORT_TABLE = 256  # a table this short may have entries that no iteration reaches


class Axis(NamedTuple):
    """A variable, or a sum of variables, that takes `length` values from `start` on."""

    position: Expr
    start: Expr
    length: Expr


def precomputed(value: Expr, axes: Sequence[Axis], name: str, like: Tensor) -> tuple[Block, Expr]:
    """The statements that store the value at every point of the axes, and the load that then stands for it."""
    shape = tuple(axis.length for axis in axes)
    table, index = Tensor(name, value.dtype, shape, like.stage, like.is_derivative), index_over(shape)
    entry = replacing({axis.position: var + axis.start for axis, var in zip(axes, index, strict=True)})(value)
    return nest(index, shape, Store(table, index, entry)), table[tuple(axis.position - axis.start for axis in axes)]


def name_invariants(program: Program, setting: Setting) -> Program:
    """loop: next = s * (x * x)  ->  q = x * x; loop: next = s * q

    The adjoint then sums the derivative for `q` over the steps, and takes it on to `x` just once.
    """

    def before_loop(loop: Statement, scope: Scope) -> Iterator[Statement]:
        if not isinstance(loop, Loop) or has_check(loop):
            yield loop
            return
        body: list[Statement] = []
        names: dict[Expr, Expr] = {}
        for box in map(Nest.of, loop.body):
            for node in invariants(loop, box, scope):
                if node not in names:
                    own = [each for each in box.loops if each.var in node.free]
                    others = (each.start < each.stop for each in box.loops if each not in own)
                    runs = build.all_of([loop.start < loop.stop, *others])
                    axes = [Axis(each.var, each.start, build.span(each.start, each.stop)) for each in own]
                    like = ordered(loop.writes)[0]
                    filling, names[node] = precomputed(build.select(runs, node, 0), axes, "invariant", like)
                    yield from filling
            body += map_expressions(box.block(), replacing(names)) if names else box.block()
            names = {node: load for node, load in names.items() if node.free.isdisjoint(box.vars)}
        yield from with_body(loop, body) if tuple(body) != loop.body else (loop,)

    return each_statement(program, before_loop)


def invariants(loop: Loop, box: Nest, scope: Scope) -> Iterator[Expr]:
    """The values in one statement of the loop that are the same at each step, and worth a name."""
    changing, ends = changes(loop), [end for each in box.loops for end in each.expressions()]

    def is_steady(node: Expr) -> bool:
        return node.tensors.isdisjoint(changing.tensors) and (node.free & changing.variables).issubset(box.vars)

    if (box.loops and scope.is_in_nest) or not all(changing.spare(end) and scope.can_shape(end) for end in ends):
        return
    values = [store.value for store in box.body if isinstance(store, Store)]
    for node in ordered(certain(*values).intersection(largest(values, is_steady))):
        is_small = scope.is_in_nest or (cost(node) >= WORTH_STORING and is_no_larger(node, box.vars))
        if isinstance(node, Apply) and node.dtype in FLOATS and node.tensors and not node.may_fault and is_small:
            yield node


def is_no_larger(node: Expr, variables: Iterable[Var]) -> bool:
    """With two axes it could be a table of pairs, unless an operand is as large."""
    own = node.free.intersection(variables)
    return len(own) <= 1 or any(isinstance(n, Load) and own.issubset(n.args) for n in nodes(node))


def pack_factors(program: Program, setting: Setting) -> Program:
    """A contraction's factor that is computed or masked is stored first, so that a register tile only loads it.

    y[i] += w[r] * (x[i + r] if i + r < N else 0)  ->  p[u] = x[u] if u < N else 0; y[i] += w[r] * p[i + r]
    """

    def before_nest(statement: Statement, scope: Scope) -> Block:
        box = Nest.of(statement)
        if scope.is_in_nest or not (box.is_box and is_contraction(box)):
            return (statement,)
        packing, store = with_packed_factors(stores(box.body)[0], box.loops, scope, setting)
        return (*packing, *wrap(box.loops, [store]))

    return each_statement(program, before_nest)


def with_packed_factors(term: Store, loops: tuple[For, ...], scope: Scope, setting: Setting) -> tuple[Block, Store]:
    box = Nest(loops, (term,))
    (first, x), (second, y) = (packed(factor, term.tensor, box, scope, setting) for factor in term.value.args)
    return first + second, replace(term, value=rebuild(term.value, (x, y)))


def packed(factor: Expr, target: Tensor, box: Nest, scope: Scope, setting: Setting) -> tuple[Block, Expr]:
    variables, sums = set(box.vars), windows(factor, set(box.vars))
    # A window that moves by more than one element is unfolded, with an axis for each variable.
    kept = union(part.free for part in stores(box.body)[0].index)
    is_strided = any(abs(step) > 1 and var in kept for w in sums for var, step in build.terms(w)[0].items())
    positions = own_axes(factor, box, () if is_strided else sums)
    if factor.may_fault or (is_direct(factor, variables) and not is_strided) or not positions:
        return (), factor
    axes = [Axis(at, ends[0], build.span(ends[0], ends[1] + 1)) for at in positions if (ends := corners(at, box.loops))]
    if len(axes) < len(positions) or not all(scope.can_shape(axis.length, box.vars) for axis in axes):
        return (), factor
    if setting.elements(axis.length for axis in axes) * WORTH_PACKING > prod(setting.ranges(box.loops).values()):
        return (), factor
    # With an empty loop the factor was never evaluated, and its loads may be out of bounds.
    runs = build.all_of(loop.start < loop.stop for loop in box.loops if loop.var not in positions)
    return precomputed(build.select(runs, factor, 0), axes, f"{target.name}_factor", target)


def is_direct(factor: Expr, variables: set[Var]) -> bool:
    """An affine load, which a tile reads as fast as it would a copy."""
    match factor:
        case Load(_, index) | Apply("neg", (Load(_, index),)):
            atoms = (atom for part in index for atom in build.terms(part)[0])
            return all(atom in variables or variables.isdisjoint(atom.free) for atom in atoms)
    return False


def own_axes(factor: Expr, box: Nest, sums: Sequence[Expr]) -> list[Expr] | None:
    """These sums and the other variables that a factor depends on, as its loads order them; None if they overlap.

    The variables of unfolded windows are grouped, so that the summed ones, and the others, can each be one axis.
    """
    variables, (store,) = set(box.vars), stores(box.body)
    bare = replacing(dict.fromkeys(sums, Var("window")))(factor).free
    axes: list[Expr] = [*sums, *(var for var in box.vars if var in bare)]
    mentions = [var for axis in axes for var in axis.free & variables]
    subscripts = [part.free & variables for node in nodes(factor) if isinstance(node, Load) for part in node.args]
    sliding = union(used for used in subscripts if len(used) > 1) if not sums else frozenset()
    last = sliding & union(part.free for part in store.index)
    axes.sort(key=lambda axis: (axis in last, next((k for k, used in enumerate(subscripts) if axis.free & used), -1)))
    return axes if len(set(mentions)) == len(mentions) else None


def tabulate(program: Program, setting: Setting) -> Program:
    """for n: for k: y[n] += exp(q[k]) * x[n, k]  ->  for k: t[k] = exp(q[k]); for n: for k: y[n] += t[k] * x[n, k]"""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        tables = Tables(scope, setting)
        for statement in block:
            tables.known = {key: t for key, t in tables.known.items() if key[0].tensors.isdisjoint(statement.writes)}
            is_outermost = isinstance(statement, For) and not any(isinstance(loop, For) for loop in scope.loops)
            looking_up = tables.visit(statement, ()) if is_outermost else (statement,)
            yield from (*tables.filling, *looking_up)
            tables.filling.clear()

    return each_block(program, transform)


@dataclass
class Tables:
    """The tables of one block. Nests that need the same values share them."""

    scope: Scope
    setting: Setting
    known: dict[tuple[Expr, ...], Tensor] = field(default_factory=dict)
    filling: list[Statement] = field(default_factory=list)
    positions: defaultdict[int, Var] = field(default_factory=lambda: defaultdict(lambda: Var("axis")))

    def visit(self, statement: Statement, loops: tuple[For | Loop, ...]) -> Block:
        if isinstance(statement, Store) and len(loops) > 1:
            entries: dict[Expr, Expr] = {}
            list(largest(statement.expressions(), lambda node: self.look_up(node, loops, entries)))
            return (with_expressions(statement, replacing(entries)),)
        inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
        return with_body(statement, [new for child in statement.children() for new in self.visit(child, inner)])

    def look_up(self, node: Expr, loops: tuple[For | Loop, ...], entries: dict[Expr, Expr]) -> bool:
        """Whether a table pays for the value, in which case `entries` gets its load. A product fuses with its sum."""
        is_whole = isinstance(node, Apply) and node.op not in ("mul", "chain", "neg") and node.dtype in FLOATS
        own = [loop for loop in loops if loop.var in node.free]
        repeating = [loop for loop in loops[: loops.index(own[-1])] if loop not in own] if own else []
        if not (is_whole and repeating and node.tensors.isdisjoint(changes(loops[0]).tensors)):
            return False
        variables, trips = [loop.var for loop in own], self.setting.ranges(loops)
        if prod(trips[loop.var] for loop in repeating) < WORTH_A_TABLE or cost(node) < WORTH_STORING:
            return False
        if not is_no_larger(node, variables):
            return False
        axes = [Axis(loop.var, build.const(0), n) for loop in own if (n := self.extent(loop, loops[0])) is not None]
        filling, load = precomputed(node, axes, "table", ordered(loops[0].writes)[0])
        box = Nest.of(*filling)
        if len(axes) < len(own) or not is_safe(stores(box.body)[0].value, facts_in(box.loops)):
            return False
        anywhere = replacing({var: self.positions[k] for k, var in enumerate(variables)})
        if (key := (anywhere(node), *(axis.length for axis in axes))) not in self.known:
            (self.known[key],) = writes(filling)
            self.filling += filling
        entries[node] = self.known[key][load.args]
        return True

    def extent(self, loop: For | Loop, whole: Statement) -> Expr | None:
        least, most = loop.var.bounds
        is_counted = (isinstance(loop, For) or loop.condition is None) and build.is_const(loop.start, 0)
        is_fixed = changes(whole).spare(loop.stop) and self.scope.can_shape(loop.stop)
        # The table is filled even where the loop is never reached, so it may be no longer than an array is anyway.
        is_small = most < SHORT_TABLE or any(loop.stop in tensor.shape for tensor in whole.reads | whole.writes)
        if is_counted and is_fixed and is_small:
            return loop.stop
        return build.const(most + 1) if least >= 0 and most < SHORT_TABLE else None
