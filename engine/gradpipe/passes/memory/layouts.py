"""Keeping a tensor with its axes in another order, so that the axis along which vectors run comes last."""

from dataclasses import dataclass, replace

from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.expr import Const, Expr, Tensor, ordered
from gradpipe.ir.rewrite import Index, relocate
from gradpipe.ir.statements import Block, Program, Store, index_over, nest
from gradpipe.passes.setting import Setting

SHORT_AXIS = 15


def lay_out(program: Program, setting: Setting) -> Program:
    """w[i, j, r, s]  ->  w[i, r, s, j], for an intermediate whose `r` and `s` are short.

    Not so if the data ends in such an axis too, as colours do: then nests walk both alike.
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
        return relocate(block, places) if places and not scope.is_in_nest else block

    return each_block(program, transform)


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
