"""An intermediate with a few values for each pixel keeps each of them in rows of its own, which fill vectors."""

from dataclasses import replace

from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.expr import Const, Expr, Tensor, ordered
from gradpipe.ir.rewrite import Place, relocate
from gradpipe.ir.statements import Block, Program
from gradpipe.passes.setting import Setting

SHORT_AXIS = 15


def lay_out(program: Program, setting: Setting) -> Program:
    """w[i, j, r, s]  ->  w[i, r, s, j], where `r` and `s` are short.

    Not so if the data ends in such an axis too, as colours do: then nests walk both alike.
    """
    data = [*(parameter.tensor for parameter in program.parameters), *program.outputs]
    shared = {tail[-1] for tensor in data if (tail := short_tail(tensor)) and len(tail) < len(tensor.shape)}

    def transform(block: Block, scope: Scope) -> Block:
        places = {
            tensor: moved(with_axis_last(tensor, axis), axis)
            for tensor in ordered(scope.private)
            if (tail := short_tail(tensor)) and tail[-1] not in shared
            if (axis := len(tensor.shape) - len(tail) - 1) > 0 and setting.typical(tensor.shape[axis]) > SHORT_AXIS
        }
        return relocate(block, places) if places and not scope.is_in_nest else block

    return each_block(program, transform)


def short_tail(tensor: Tensor) -> tuple[Expr, ...]:
    long = [axis for axis, n in enumerate(tensor.shape) if not isinstance(n, Const) or n.value > SHORT_AXIS]
    return tensor.shape[max(long, default=-1) + 1 :]


def with_axis_last(tensor: Tensor, axis: int) -> Tensor:
    return replace(tensor, shape=(*tensor.shape[:axis], *tensor.shape[axis + 1 :], tensor.shape[axis]))


def moved(copy: Tensor, axis: int) -> Place:
    """The place of a tensor whose `copy` has that axis last."""
    return lambda index: (copy, (*index[:axis], *index[axis + 1 :], index[axis]))
