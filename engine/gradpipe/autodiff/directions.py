"""Many tangents or cotangents in one run, which computes the forward values once for them all."""

from collections.abc import Collection
from dataclasses import replace

from gradpipe.autodiff.linearize import linear_tensors
from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Tensor, Var, ordered
from gradpipe.ir.rewrite import Place, map_statements, relocate, rename
from gradpipe.ir.statements import Block, Call, For, Program, Statement, Store, writes

MOST_DIRECTIONS = 16  # enough to fill vectors and hide the forward values' cost; each takes a derivative's memory
DIRECTIONS = Var("directions", (1, MOST_DIRECTIONS))


def linear_in(program: Program, seeds: Collection[Tensor]) -> frozenset[Tensor]:
    """The tensors that hold derivatives, in a program whose outputs are linear in the seeds."""
    return linear_tensors(program.body, (*seeds, *program.outputs)) - {notice.flag for notice in program.notices}


def widened(program: Program, seeds: Collection[Tensor], count: Expr) -> Program:
    """The seeds, the outputs and every derivative between them gain a last axis.

    d_y[i] = y[i] * d_x[i]  ->  for k in range(count): d_y[i, k] = y[i] * d_x[i, k]
    """
    linear = linear_in(program, seeds)
    wide = {tensor: replace(tensor, shape=(*tensor.shape, count)) for tensor in ordered(linear)}

    def along(tensor: Tensor, direction: Var) -> Place:
        return lambda index: (tensor, (*index, direction))

    def for_each_direction(statement: Statement) -> Block:
        if not (isinstance(statement, Store | Call) and (used := linear & (statement.reads | statement.writes))):
            return (statement,)
        direction = build.loop_var("direction", 0, count)
        body = relocate([statement], {tensor: along(tensor, direction) for tensor in used})
        return (For(direction, build.const(0), count, body, tuple(ordered(writes(body) - statement.writes))),)

    parameters = tuple(
        replace(p, tensor=wide[p.tensor], extents=(*p.extents, DIRECTIONS)) if p.tensor in seeds else p
        for p in program.parameters
    )
    body = rename(map_statements(program.body, for_each_direction), wide)
    return replace(program, parameters=parameters, body=body, outputs=tuple(wide[t] for t in program.outputs))
