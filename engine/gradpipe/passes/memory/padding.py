"""A stencil over a boundary reads a padded copy instead, so that it and its adjoint are plain and affine."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.nests import corners, unfolded
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import INT, RANGES
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, Var, nodes
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.rewrite import Index, map_expressions, replacing
from gradpipe.ir.statements import Block, For, Loop, Program, Statement
from gradpipe.passes.memory.precompute import Axis, precomputed
from gradpipe.passes.setting import Setting

WORTH_PADDING = 2  # reads of each element


@dataclass(frozen=True)
class Reach:
    """A load through a boundary: how far it goes before and after each axis, and how often it runs."""

    position: int
    load: Load
    margins: tuple[tuple[Expr, Expr], ...]
    count: float

    @property
    def is_straight(self) -> bool:
        """It goes a fixed way along one axis. Such a load, and its adjoint, meet an edge too seldom to need padding."""
        folded = [unfolded(part) for part in self.load.args if unfolded(part) is not part]
        return len(folded) == 1 and len(folded[0].free) == 1


def pad_boundaries(program: Program, setting: Setting) -> Program:
    """y[i] = x[clamp(i - 1)] + x[clamp(i + 1)]  ->  p[k] = x[clamp(k - 1)]; y[i] = p[i] + p[i + 2]"""

    def transform(block: Block, scope: Scope) -> Block:
        if scope.is_in_nest:
            return block
        found: defaultdict[tuple[Tensor, str], list[Reach]] = defaultdict(list)
        uses = Uses(block)
        for position, statement in enumerate(block):
            for op, reach in reaches(statement, position, (), scope, setting):
                if max(uses.writers[reach.load.tensor], default=-1) < position:
                    found[reach.load.tensor, op].append(reach)
        before: defaultdict[int, list[Statement]] = defaultdict(list)
        replacements: defaultdict[int, dict[Expr, Expr]] = defaultdict(dict)
        for (tensor, op), group in found.items():
            is_reused = sum(reach.count for reach in group) >= WORTH_PADDING * setting.elements(tensor.shape) - 1
            if is_reused and not all(reach.is_straight for reach in group) and all(map(scope.can_shape, tensor.shape)):
                copy, padded = padded_copy(tensor, op, group)
                before[group[0].position] += copy
                for reach in group:
                    replacements[reach.position][reach.load] = padded(tuple(map(unfolded, reach.load.args)))
        return tuple(
            result
            for position, statement in enumerate(block)
            for result in (*before[position], *map_expressions([statement], replacing(replacements[position])))
        )

    return each_block(program, transform)


def reaches(
    statement: Statement, position: int, loops: tuple[For, ...], scope: Scope, setting: Setting
) -> Iterator[tuple[str, Reach]]:
    if isinstance(statement, Loop):
        return
    variables = [loop.var for loop in loops]

    def is_narrow(margins: tuple[Expr, Expr], extent: Expr) -> bool:
        is_known = all(scope.can_shape(margin, variables) and not margin.tensors for margin in margins)
        return is_known and sum(max(setting.typical(n), 0) for n in margins) <= max(setting.typical(extent), 8)

    for load in nodes(*statement.expressions()):
        ops = {part.op for part in load.args if isinstance(part, Apply) and part.op in BOUNDARIES}
        if not isinstance(load, Load) or len(ops) != 1 or load.may_fault or any(part.tensors for part in load.args):
            continue
        if any(load.tensor in loop.locals for loop in loops):
            continue  # it doesn't exist yet where the copy would stand
        margins = []
        for part, extent in zip(load.args, load.tensor.shape, strict=True):
            ends = (build.const(0), extent - 1) if unfolded(part) is part else corners(unfolded(part), loops)
            if ends and is_narrow(pair := (-ends[0], ends[1] - extent + 1), extent):
                margins.append(pair)
        if len(margins) == len(load.args):
            yield ops.pop(), Reach(position, load, tuple(margins), prod(setting.ranges(loops).values()))
    inner = (*loops, statement) if isinstance(statement, For) else loops
    for child in statement.children():
        yield from reaches(child, position, inner, scope, setting)


def padded_copy(tensor: Tensor, op: str, group: list[Reach]) -> tuple[Block, Callable[[Index], Expr]]:
    """The statements that make the copy, and its element for a subscript that may lie outside the tensor."""
    axes, source, has_elements = [], [], []
    for axis, extent in enumerate(tensor.shape):
        left, right = (reduce(build.maximum, [r.margins[axis][side] for r in group], build.const(0)) for side in (0, 1))
        axes.append(Axis(at := Var("at", RANGES[INT]), -left, length := left + extent + right))
        source.append(at if length is extent else build.apply(op, at, extent))
        has_elements += [] if length is extent else [extent > 0]
    value = build.select(build.all_of(has_elements), tensor[tuple(source)], 0)
    copy, load = precomputed(value, axes, f"{tensor.name}_padded", tensor)
    return copy, lambda index: replacing({axis.position: i for axis, i in zip(axes, index, strict=True)})(load)
