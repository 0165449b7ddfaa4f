"""Store or recompute: a tensor that is cheap to compute is computed where it is read."""

from collections.abc import Callable, Iterable, Iterator, Set
from itertools import compress
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import ROUND_TRIP, cost
from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.analysis.scopes import Scope, each_sequence
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import BOOL
from gradpipe.ir.expr import Expr, Load, Tensor, loads_below
from gradpipe.ir.rewrite import bottom_up, map_expressions
from gradpipe.ir.statements import Block, For, If, Loop, Program, Statement
from gradpipe.ir.views import rejoined
from gradpipe.passes.setting import Setting

LARGEST_INLINED = 300  # beyond this, merging nests does the same job without copying expressions
FEW = 16  # one element in this many
RECOMPUTED = 60  # a tensor much larger than its sources is worth this much work at each use


def inline(program: Program, setting: Setting) -> Program:
    """t[i] = 2 * x[i]; y[i] = exp(t[i])  ->  y[i] = exp(2 * x[i]), if computing `t` at each use costs less."""
    return inlining(program, setting, lambda definition, shares: [pays(definition, shares, setting)] * len(shares))


def inline_picks(program: Program, setting: Setting) -> Program:
    """t[i, j] = f(i, j); y[i] = t[i, at[i]]  ->  y[i] = f(i, at[i])

    The derivative of a minimum passes through one element. Computed again there, `t` may need no adjoint at all.
    """

    def picks(definition: Pointwise, shares: list[float]) -> list[bool]:
        is_light = bool(definition.index) and definition.value.branching <= 1 and cost(definition.value) <= RECOMPUTED
        return [is_light and share * FEW <= 1 for share in shares]

    return inlining(program, setting, picks, order=reversed)


def inlining(
    program: Program,
    setting: Setting,
    choose: Callable[[Pointwise, list[float]], list[bool]],
    order: Callable[[range], Iterable[int]] = iter,
) -> Program:
    """`choose` is told what share of a tensor each of its readers loads, and says which of them compute it."""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses, current = Uses(block), dict(enumerate(block))
        for position in order(range(len(block))):
            definition = Pointwise.of(current[position])
            if not definition or definition.combine or (tensor := definition.tensor) not in scope.private:
                continue
            readers = [reader for reader in uses.readers[tensor] if reader in current]
            if uses.writers[tensor] != [position] or not readers:
                continue
            if not uses.holds(definition.value.tensors, position, max(readers)):
                continue
            shares = [evaluations(current[k], tensor, (), setting) / setting.elements(tensor.shape) for k in readers]
            chosen = list(compress(readers, choose(definition, shares)))
            for reader in chosen:
                current[reader] = inlined(current[reader], definition)
                for source in definition.value.tensors if order is reversed else ():  # these are still to come
                    uses.readers[source] += [reader] * (reader not in uses.readers[source])
            if chosen == readers:
                del current[position]
        yield from current.values()

    return each_sequence(program, transform)


def inlined(statement: Statement, definition: Pointwise) -> Statement:
    def replace_load(node: Expr) -> Expr:
        return definition.at(node.args) if isinstance(node, Load) and node.tensor is definition.tensor else node

    block = map_expressions([statement], bottom_up(replace_load, lambda node: definition.tensor in node.tensors))
    return block[0] if len(block) == 1 else If(build.const(True, BOOL), block)


def pays(definition: Pointwise, shares: list[float], setting: Setting) -> bool:
    if definition.value.branching >= build.MOST_BRANCHING:
        return False
    work, rank, size = cost(definition.value), len(definition.index), setting.elements(definition.tensor.shape)
    if work <= 1 or (work <= RECOMPUTED and rank and definition.value.free.isdisjoint(definition.index)):
        return True
    sources = definition.value.tensors
    is_outer_product = all(len(t.shape) < rank or setting.elements(t.shape) * FEW <= size for t in sources)
    if is_outer_product and rank > 1 and max(shares) <= 1:
        return work <= RECOMPUTED
    spared = 2 * ROUND_TRIP if rank else 0  # an element that is computed twice was also loaded twice
    return work <= LARGEST_INLINED and (sum(shares) - 1) * work <= spared and max(shares) <= 9


def evaluations(
    statement: Statement,
    tensor: Tensor,
    loops: tuple[For | Loop, ...],
    setting: Setting,
    known: Set[Expr] = frozenset(),
) -> float:
    """How often the statement loads the tensor, other than elements `known` from around it. A scalar leaves loops."""
    if tensor not in statement.reads:
        return 0
    loaded = {load for load in loads_below(*statement.expressions()) if load.tensor is tensor}
    # A reshaped load costs no division; a formula in its place would need them.
    count = sum(1 if rejoined(load.args, tensor.shape) == load.args else FEW for load in loaded - known)
    total = count * (prod(setting.ranges(loops).values()) if tensor.shape and count else 1)
    inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
    return total + sum(evaluations(child, tensor, inner, setting, known | loaded) for child in statement.children())
