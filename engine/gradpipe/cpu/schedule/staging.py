"""A recurrence along rows takes its vectors across them, so a block of rows is transposed on its way in and out."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gradpipe.cpu.schedule.rows import Rows
from gradpipe.ir import build
from gradpipe.ir.analysis.dependence import accesses, dependence
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.expr import Expr, Tensor, nodes, ordered
from gradpipe.ir.rewrite import Place
from gradpipe.ir.statements import For, Store, walk
from gradpipe.ir.views import JOINED


def worth_staging(rows: Rows, inner: Collection[Tensor]) -> list[Tensor]:
    """If there is a recurrence, the tensors of which the nests sweep whole rows."""
    scans = [loop for loop in rows.nests if loop.reads & loop.writes]
    if not any(dependence(loop).is_sequential(Nest.of(loop).vars[-1]) for loop in scans):
        return []
    return [
        tensor
        for tensor in ordered(rows.uses.keys() - set(inner))
        if len(tensor.shape) > 1 and rows.uses[tensor].axes == {0} and not rows.uses[tensor].fixed
        if any(is_swept(tensor, loop) for loop in rows.nests)
    ]


def is_swept(tensor: Tensor, nest: For) -> bool:
    """Whether the nest has a loop as long as each axis, so that copying the rows costs no more than it does."""
    stops = {loop.var: loop.stop for loop in walk([nest]) if isinstance(loop, For) and build.is_const(loop.start, 0)}

    def spans(part: Expr, extent: Expr) -> bool:
        return any(stops.get(var) is extent for var in part.free)

    return any(use.index and all(map(spans, use.index, tensor.shape)) for use in accesses([nest]).get(tensor, ()))


def is_set_first(tensor: Tensor, nests: Sequence[For]) -> bool:
    """Whether the first of these nests to use the tensor assigns all of it, reading only what it has assigned."""
    box = Nest.of(next(loop for loop in nests if tensor in loop.reads | loop.writes))
    first = next((statement for statement in box.body if tensor in statement.reads | statement.writes), None)
    if not (isinstance(first, Store) and first.tensor is tensor and not first.combine):
        return False
    return box.reaches_all(first) and tensor[first.index] not in nodes(first.value)


def staging(tensor: Tensor, local: Place, block: For, first: Expr, is_inward: bool) -> For:
    """Copy the block's rows, each as one run of elements."""
    length = build.product(build.maximum(extent, 0) for extent in tensor.shape[1:])
    element = build.loop_var("u", 0, length)
    index = (first + block.var, *(JOINED for _ in tensor.shape[2:]), element)
    near, far = local(index), (tensor, index)
    target, source = (near, far) if is_inward else (far, near)
    return replace(block, body=(For(element, build.const(0), length, (Store(*target, build.load(*source)),)),))
