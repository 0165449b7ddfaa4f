"""Keeping a tensor with its axes in another order, so that the axis along which vectors run comes last."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.scopes import Scope, each_block, pinned
from gradpipe.ir.expr import Const, Expr, Tensor, Var, ordered, union
from gradpipe.ir.rewrite import Index, relocate
from gradpipe.ir.statements import Block, For, Loop, Program, Store, index_over, nest
from gradpipe.passes.setting import Setting

SHORT_AXIS, WORTH_A_VECTOR = 15, 4
OFTEN = 16  # updates of each element


def lay_out(program: Program, setting: Setting) -> Program:
    """w[i, j, r, s]  ->  w[i, r, s, j], for an intermediate whose `r` and `s` are short.

    Not so if the data ends in such an axis too, as colours do: then nests walk both alike.
    What is updated many times, as by a scatter, gets a dense axis last, so that each term updates a vector.
    """
    data = [*(parameter.tensor for parameter in program.parameters), *program.outputs]
    shared = {tail[-1] for tensor in data if (tail := short_tail(tensor)) and len(tail) < len(tensor.shape)}

    def transform(block: Block, scope: Scope) -> Block:
        places = {
            tensor: Layout.axis_last(tensor, axis)
            for tensor in ordered(scope.private)
            if (tail := short_tail(tensor)) and tail[-1] not in shared
            if (axis := len(tensor.shape) - len(tail) - 1) > 0 and setting.typical(tensor.shape[axis]) > SHORT_AXIS
        }
        movable = scope.private | (scope.declared.intersection(program.outputs) - pinned(block))
        scattered = {t: Layout.axis_last(t, axis) for t, axis in dense_axes(block, (), setting) if t in movable}
        if not (places or scattered) or scope.is_in_nest:
            return block
        copies = (layout.copied_to(tensor) for tensor, layout in scattered.items() if tensor not in scope.private)
        return sum(copies, relocate(block, places | scattered))

    return each_block(program, transform)


def dense_axes(block: Block, loops: tuple[For | Loop, ...], setting: Setting) -> Iterator[tuple[Tensor, int]]:
    """Tensors whose last axis is often scattered into, or updated by component, with an axis that a loop walks."""
    for statement in block:
        match statement:
            case Store(tensor, (*leading, last), _, "add") if last.reads_array:
                trips = setting.ranges(loops)
                picking = union(part.free for part in statement.index if part.reads_array)
                walked = [
                    k
                    for k, var in enumerate(leading)
                    if var not in picking and isinstance(var, Var) and trips.get(var, 0) >= WORTH_A_VECTOR
                ]
                if walked and prod(trips.values()) >= 2 * setting.elements(tensor.shape):
                    yield tensor, walked[-1]
            case Store(tensor, (*_, Var(), Const()), _, "add") if len(short_tail(tensor)) == 1:
                if prod(setting.ranges(loops).values()) >= OFTEN * setting.elements(tensor.shape):
                    yield tensor, len(tensor.shape) - 2
            case For() | Loop():
                yield from dense_axes(statement.body, (*loops, statement), setting)
            case _:
                yield from dense_axes(statement.children(), loops, setting)


def short_tail(tensor: Tensor) -> tuple[Expr, ...]:
    long = [axis for axis, n in enumerate(tensor.shape) if not isinstance(n, Const) or n.value > SHORT_AXIS]
    return tensor.shape[max(long, default=-1) + 1 :]


@dataclass(frozen=True)
class Layout:
    """The place of a tensor in a `copy` whose axes come in another `order`."""

    copy: Tensor
    order: tuple[int, ...]

    @staticmethod
    def axis_last(tensor: Tensor, axis: int) -> "Layout":
        order = (*(other for other in range(len(tensor.shape)) if other != axis), axis)
        return Layout(replace(tensor, shape=tuple(tensor.shape[k] for k in order)), order)

    def __call__(self, index: Index) -> tuple[Tensor, Index]:
        return self.copy, tuple(index[axis] for axis in self.order)

    def filled_from(self, tensor: Tensor) -> Block:
        """In the copy's own order."""
        index = index_over(self.copy.shape)
        source = tensor[tuple(index[self.order.index(axis)] for axis in range(len(index)))]
        return nest(index, self.copy.shape, Store(self.copy, index, source))

    def copied_to(self, tensor: Tensor) -> Block:
        index = index_over(tensor.shape)
        return nest(index, tensor.shape, Store(tensor, index, build.load(*self(index))))
