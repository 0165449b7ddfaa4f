"""A tensor of which only a window is read is computed only there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from gradpipe.ir import build
from gradpipe.ir.analysis.nests import Nest, corners, wrap
from gradpipe.ir.analysis.scopes import Scope, each_sequence
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Affine, Expr, Load, Tensor, Var, nodes
from gradpipe.ir.rewrite import Index, Place, relocate, substitute
from gradpipe.ir.statements import Block, For, Loop, Program, Statement, Store, may_fail
from gradpipe.ir.views import JOINED
from gradpipe.passes.setting import Setting

Window = dict[int, tuple[Expr, Expr]]  # where it starts on some axes, and how long it is
Read = tuple[Index, tuple[For | Loop, ...]]


def crop(program: Program, setting: Setting) -> Program:
    """for i < n + 2: t[i] = f(i); for i < n: y[i] = t[i + 1]  ->  for i < n: t[i] = f(i + 1); y[i] = t[i]

    The adjoint of a padded operand is such a tensor, and so is a layer of which one row is kept.
    """

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses = Uses(block)
        current: list[Block] = [(statement,) for statement in block]
        for position in reversed(range(len(block))):
            for tensor in block[position].writes & scope.private:
                writers, readers = uses.writers[tensor], uses.readers[tensor]
                if not tensor.shape or position != writers[-1] or min(readers, default=-1) <= position:
                    continue
                nests = [Nest.of(statement) for k in writers for statement in current[k]]
                reads = [read for k in readers for read in reads_of(tensor, current[k], ())]
                if window := window_of(tensor, nests, reads, scope, setting):
                    for k in writers:
                        current[k] = tuple(s for old in current[k] for s in narrowed(Nest.of(old), window))
                    place = shifted(tensor, window)
                    for k in (*writers, *readers):
                        current[k] = relocate(current[k], {tensor: place})
        return (statement for statements in current for statement in statements)

    return each_sequence(program, transform)


def reads_of(tensor: Tensor, block: Block, loops: tuple[For | Loop, ...]) -> Iterator[Read]:
    for statement in block:
        if tensor in statement.reads:
            found = nodes(*(part for part in statement.expressions() if tensor in part.tensors))
            yield from ((node.args, loops) for node in found if isinstance(node, Load) and node.tensor is tensor)
            inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
            yield from reads_of(tensor, statement.children(), inner)


def window_of(tensor: Tensor, writers: Sequence[Nest], reads: Sequence[Read], scope: Scope, setting: Setting) -> Window:
    def is_known(end: Expr, loops: Sequence[For | Loop]) -> bool:
        wraps = isinstance(end, Affine) and not end.exact
        return not wraps and not end.tensors and scope.can_shape(end, (loop.var for loop in loops))

    window: Window = {}
    if not reads or any(JOINED in index for index, _ in reads):
        return window
    for axis, extent in enumerate(tensor.shape):
        ends = []
        for index, loops in reads:
            is_whole = any(loop.var is index[axis] and loop.expressions() == (build.const(0), extent) for loop in loops)
            pair = None if is_whole else corners(index[axis], loops)
            if not pair or pair == (build.const(0), extent - 1) or not all(is_known(end, loops) for end in pair):
                break
            ends.append(pair)
        else:
            start = build.maximum(reduce(build.minimum, (low for low, _ in ends)), 0)
            length = build.minimum(reduce(build.maximum, (high + 1 for _, high in ends)), extent) - start
            if setting.typical(length) < setting.typical(extent) and all(along(nest, axis) for nest in writers):
                window[axis] = start, length
    return window


def along(nest: Nest, axis: int) -> For | None:
    """If the nest is one store that can't fail: the loop that runs over all of this axis, and over no other."""
    match nest.body:
        case [Store(tensor, index) as store] if JOINED not in index and not any(map(may_fail, nest.loops[:1])):
            others = [part for other, part in enumerate(index) if other != axis]
            for loop in nest.loops:
                is_whole = build.is_const(loop.start, 0) and loop.stop is tensor.shape[axis]
                if loop.var is index[axis] and is_whole and not any(loop.var in part.free for part in others):
                    return None if tensor in store.reads else loop
    return None


def narrowed(nest: Nest, window: Window) -> Block:
    """The nest over the window alone. Its subscripts still count from the start of the whole tensor."""
    loops, moved = list(nest.loops), dict[Var, Expr]()
    for axis, (start, length) in window.items():
        loop = along(nest, axis)
        assert loop
        var = build.loop_var(loop.var.name, 0, length)
        loops[loops.index(loop)], moved[loop.var] = replace(loop, var=var, stop=length), var + start
    return substitute(wrap(loops, nest.body), moved)


def shifted(tensor: Tensor, window: Window) -> Place:
    small = replace(tensor, shape=tuple(window[k][1] if k in window else n for k, n in enumerate(tensor.shape)))
    return lambda index: (small, tuple(i - window[k][0] if k in window else i for k, i in enumerate(index)))
