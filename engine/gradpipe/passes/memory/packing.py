"""A contraction reads its factors as plain loads."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction, windows
from gradpipe.ir.analysis.nests import Nest, corners, wrap
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.expr import Apply, Expr, Load, Tensor, Var, nodes
from gradpipe.ir.rewrite import replacing
from gradpipe.ir.statements import Block, Program, Statement, Store, nest
from gradpipe.passes.setting import Setting

WORTH_PACKING = 4  # uses of each value of a factor


def pack_factors(program: Program, setting: Setting) -> Program:
    """A factor that is computed or masked is stored first, once for each of its values.

    y[i] += w[r] * (x[i + r] if i + r < N else 0)  ->  p[u] = x[u] if u < N else 0; y[i] += w[r] * p[i + r]
    """

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        for statement in block:
            box = Nest.of(statement)
            if scope.is_in_nest or not (box.is_box and is_contraction(box)):
                yield statement
                continue
            (store,) = box.body
            assert isinstance(store, Store) and isinstance(store.value, Apply)
            packs = [packed(factor, store.tensor, box, scope, setting) for factor in store.value.args]
            yield from (statement for copy, _ in packs for statement in copy)
            yield from wrap(box.loops, [replace(store, value=build.apply(store.value.op, *(new for _, new in packs)))])

    return each_block(program, transform)


def is_direct(factor: Expr, variables: set[Var]) -> bool:
    """An affine load, which a tile reads as fast as it would a copy."""
    match factor:
        case Load(_, index) | Apply("neg", (Load(_, index),)):
            atoms = (atom for part in index for atom in build.terms(part)[0])
            return all(atom in variables or variables.isdisjoint(atom.free) for atom in atoms)
    return False


def own_axes(factor: Expr, box: Nest) -> list[Expr] | None:
    """The windows and the other variables that a factor depends on, as its loads order them; None if they overlap."""
    variables = set(box.vars)
    sums = windows(factor, variables)
    bare = replacing(dict.fromkeys(sums, Var("window")))(factor).free
    axes: list[Expr] = [*sums, *(var for var in box.vars if var in bare)]
    mentions = [var for axis in axes for var in axis.free & variables]
    subscripts = [part.free & variables for node in nodes(factor) if isinstance(node, Load) for part in node.args]
    axes.sort(key=lambda axis: next((k for k, used in enumerate(subscripts) if axis.free & used), -1))
    return axes if len(set(mentions)) == len(mentions) else None


def packed(factor: Expr, target: Tensor, box: Nest, scope: Scope, setting: Setting) -> tuple[Block, Expr]:
    """The statements that store a factor, if that pays, and the factor as the contraction then reads it."""
    if factor.may_fault or is_direct(factor, set(box.vars)) or not (axes := own_axes(factor, box)):
        return (), factor
    ends = [corners(axis, box.loops) for axis in axes]
    shape = tuple(end[1] - end[0] + 1 for end in ends if end)
    if len(shape) < len(axes) or not all(scope.can_shape(extent, box.vars) for extent in shape):
        return (), factor
    if setting.elements(shape) * WORTH_PACKING > prod(setting.ranges(box.loops).values()):
        return (), factor
    index = tuple(build.loop_var("u", 0, extent) for extent in shape)
    starts = [end[0] for end in ends if end]
    value = replacing({axis: var + start for axis, var, start in zip(axes, index, starts, strict=True)})(factor)
    # With an empty loop the factor was never evaluated, and its loads may be out of bounds.
    runs = build.all_of(loop.start < loop.stop for loop in box.loops if loop.var not in axes)
    pack = Tensor(f"{target.name}_factor", factor.dtype, shape, target.stage, target.is_derivative)
    copy = nest(index, shape, Store(pack, index, build.select(runs, value, 0)))
    return copy, pack[tuple(axis - start for axis, start in zip(axes, starts, strict=True))]
