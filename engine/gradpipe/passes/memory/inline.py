"""Store or recompute: a tensor that is cheap to compute is computed where it is read."""

from collections.abc import Iterator, Set
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import cost
from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Expr, Load, Tensor, nodes
from gradpipe.ir.rewrite import bottom_up, map_expressions
from gradpipe.ir.statements import Block, For, Loop, Program, Statement
from gradpipe.passes.setting import Setting

ROUND_TRIP = 8  # what storing a value and loading it again costs, in multiplications
LARGEST_INLINED = 300  # beyond this, merging nests does the same job without copying expressions
FEW = 16  # one element in this many
RECOMPUTED = 60  # a tensor much larger than its sources is worth this much work at each use


def inline(program: Program, setting: Setting) -> Program:
    """t[i] = 2 * x[i]; y[i] = exp(t[i])  ->  y[i] = exp(2 * x[i]), if computing `t` at each use costs less."""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses = Uses(block)
        current: list[Block] = [(statement,) for statement in block]
        for position, statements in enumerate(current):
            definition = Pointwise.of(statements[0]) if len(statements) == 1 else None
            if definition and not definition.combine and (tensor := definition.tensor) in scope.private:
                readers = uses.readers[tensor]
                is_stable = readers and uses.holds(definition.value.tensors, position, readers[-1])
                is_whole = is_stable and uses.writers[tensor] == [position]
                if is_whole and pays(definition, [s for reader in readers for s in current[reader]], setting):
                    for reader in readers:
                        current[reader] = inlined(current[reader], definition)
                    continue
            yield from statements

    return each_block(program, transform)


def inline_picks(program: Program, setting: Setting) -> Program:
    """t[i, j] = f(i, j); y[i] = t[i, at[i]]  ->  y[i] = f(i, at[i])

    The derivative of a minimum passes through one element. Computed again there, `t` may need no adjoint at all.
    """

    def transform(block: Block, scope: Scope) -> Block:
        uses, current = Uses(block), list(block)
        for position in reversed(range(len(block))):
            definition = Pointwise.of(block[position])
            if not definition or definition.combine or uses.writers[definition.tensor] != [position]:
                continue
            tensor, value = definition.tensor, definition.value
            if tensor not in scope.private or not tensor.shape or cost(value) > RECOMPUTED or value.branching > 1:
                continue
            for reader in uses.readers[tensor]:
                is_sparse = evaluations(current[reader], tensor, (), setting) * FEW <= setting.elements(tensor.shape)
                if is_sparse and uses.holds(value.tensors, position, reader):
                    (current[reader],) = inlined((current[reader],), definition)
        return tuple(current)

    return each_block(program, transform)


def inlined(block: Block, definition: Pointwise) -> Block:
    def replace_load(node: Expr) -> Expr:
        return definition.at(node.args) if isinstance(node, Load) and node.tensor is definition.tensor else node

    return map_expressions(block, bottom_up(replace_load, lambda node: definition.tensor in node.tensors))


def pays(definition: Pointwise, readers: list[Statement], setting: Setting) -> bool:
    if definition.value.branching >= build.MOST_BRANCHING:
        return False
    work = cost(definition.value)
    if work <= 1 or (work <= RECOMPUTED and definition.index and definition.value.free.isdisjoint(definition.index)):
        return True
    size = setting.elements(definition.tensor.shape)
    shares = [evaluations(reader, definition.tensor, (), setting) / size for reader in readers]
    rank = len(definition.index)
    is_outer_product = all(
        len(source.shape) < rank or setting.elements(source.shape) * FEW <= size for source in definition.value.tensors
    )
    if is_outer_product and rank > 1 and max(shares, default=0) <= 1:
        return work <= RECOMPUTED
    return (
        work <= LARGEST_INLINED and (sum(shares) - 1) * work <= ROUND_TRIP * bool(rank) and max(shares, default=0) <= 9
    )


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
    loaded = {node for node in nodes(*statement.expressions()) if isinstance(node, Load) and node.tensor is tensor}
    total = len(loaded - known) * (prod(setting.ranges(loops).values()) if tensor.shape else 1)
    inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
    return total + sum(evaluations(child, tensor, inner, setting, known | loaded) for child in statement.children())
