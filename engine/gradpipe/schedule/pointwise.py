"""Nests that write each element of a tensor once: merging them, inlining them, and dropping copies."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis import Nest, certain, cost
from gradpipe.ir.expr import Expr, Load, Tensor, Var, nodes
from gradpipe.ir.rewrite import Index, bottom_up, map_expressions, rename, replacing
from gradpipe.ir.statements import Block, For, If, Loop, Program, Statement, Store, nest
from gradpipe.schedule.scopes import Scope, each_block
from gradpipe.schedule.setting import Setting

ROUND_TRIP = 8  # what storing a value and loading it again costs, in multiplications
LARGEST_INLINED = 300  # beyond this, merging nests does the same job without copying expressions
ASSEMBLED_TERMS = 32  # likewise
FEW = 16  # one element in this many
RECOMPUTED = 60  # a tensor much larger than its sources is worth this much work at each use


@dataclass(frozen=True)
class Pointwise:
    """`tensor[index] = value`, or `+=`, for every index."""

    tensor: Tensor
    index: tuple[Var, ...]
    value: Expr
    combine: str | None

    @staticmethod
    def of(statement: Statement) -> "Pointwise | None":
        box = Nest.of(statement)
        conditions, body = [], box.body
        while len(body) == 1 and isinstance(body[0], If):
            conditions.append(body[0].condition)
            body = body[0].body
        if len(body) != 1 or not isinstance(store := body[0], Store) or store.tensor in statement.reads:
            return None
        ranges = {loop.var: loop.stop for loop in box.loops if build.is_const(loop.start, 0)}
        index = tuple(part for part in store.index if isinstance(part, Var))
        if (
            not len(box.loops) == len(store.index) == len(set(index))
            or tuple(map(ranges.get, index)) != store.tensor.shape
        ):
            return None
        if store.combine not in (("add",) if conditions else (None, "add")):
            return None
        value = build.cast(store.value, store.tensor.dtype)
        for condition in reversed(conditions):
            value = build.select(condition, value, 0)
        return Pointwise(store.tensor, index, value, store.combine)

    def at(self, index: Index) -> Expr:
        """The element. A subscript that the value doesn't need is still checked."""
        value = replacing(dict(zip(self.index, index, strict=True)))(self.value)
        for part in index:
            if part.may_fault and part not in certain(value):
                value = build.after(part, value)
        return value

    def block(self) -> Block:
        return nest(self.index, self.tensor.shape, Store(self.tensor, self.index, self.value, self.combine))


class Uses:
    """The positions of the statements of a block that read and write each tensor."""

    def __init__(self, block: Block) -> None:
        self.readers: defaultdict[Tensor, list[int]] = defaultdict(list)
        self.writers: defaultdict[Tensor, list[int]] = defaultdict(list)
        for position, statement in enumerate(block):
            for tensor in statement.reads:
                self.readers[tensor].append(position)
            for tensor in statement.writes:
                self.writers[tensor].append(position)

    def holds(self, tensors: frozenset[Tensor], start: int, last: int) -> bool:
        """Whether nothing after `start`, up to and including `last`, changes these tensors."""
        return not any(start < position <= last for tensor in tensors for position in self.writers[tensor])


def assemble(program: Program, setting: Setting) -> Program:
    """d = 0; d[at[k]] += u[k]; d[i] += v[i]; d[i] += w[i]  ->  d[i] = v[i] + w[i]; d[at[k]] += u[k]"""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses = Uses(block)
        placed: dict[int, Block] = {}
        for tensor, positions in list(uses.writers.items()):
            first = Pointwise.of(block[positions[0]]) if len(positions) > 1 else None
            if first is None or not tensor.dtype.startswith("float"):
                continue
            run = positions[:1]
            for position in positions[1:ASSEMBLED_TERMS]:
                is_read = any(run[0] <= reader <= position for reader in uses.readers[tensor])
                if is_read or not only_adds(block[position], tensor):
                    break
                if not all(uses.holds(block[earlier].reads, earlier, position) for earlier in run):
                    break
                run.append(position)
            others: list[Statement] = []
            for position in run[1:]:
                if term := Pointwise.of(block[position]):
                    first = replace(first, index=term.index, value=first.at(term.index) + term.value)
                else:
                    others.append(block[position])
            if len(others) + 1 < len(run):
                placed |= dict.fromkeys(run, ()) | {run[-1]: (*first.block(), *others)}
        for position, statement in enumerate(block):
            yield from placed.get(position, (statement,))

    return each_block(program, transform)


def only_adds(statement: Statement, tensor: Tensor) -> bool:
    if isinstance(statement, Store):
        return statement.tensor is tensor and statement.combine == "add"
    return isinstance(statement, For | If) and all(only_adds(child, tensor) for child in statement.body)


def drop_copies(program: Program, setting: Setting) -> Program:
    """t[i] = f(i); y[i] = t[i]  ->  y[i] = f(i), with `y` in place of `t` everywhere."""

    def transform(block: Block, scope: Scope) -> Block:
        uses = Uses(block)
        names: dict[Tensor, Tensor] = {}
        kept = []
        for position, statement in enumerate(block):
            copy = Pointwise.of(statement)
            if copy and not copy.combine and isinstance(copy.value, Load) and copy.value.args == copy.index:
                source, target = copy.value.tensor, copy.tensor
                is_first = min(uses.writers[target] + uses.readers[target]) == position and target in scope.declared
                is_final = max(uses.writers[source], default=-1) < position and source.shape == target.shape
                is_last = max(uses.readers[source]) == position
                if is_first and is_final and {source, target}.isdisjoint((*names, *names.values())):
                    if source in scope.private and (is_last or len(uses.writers[target]) == 1):
                        names[source] = target
                        continue
                    if source in replaced_states(scope) and is_last and target in scope.private:
                        names[target] = source
                        continue
            kept.append(statement)
        return rename(kept, names) if names else block

    return each_block(program, transform)


def replaced_states(scope: Scope) -> set[Tensor]:
    """The states of the loop whose body this is. Nothing reads them after it, so the body may overwrite them."""
    loop = scope.loops[-1] if scope.loops else None
    if isinstance(loop, Loop) and loop.condition is None and scope.declared.issuperset(loop.locals):
        return {carry.state for carry in loop.carries}
    return set()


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
