"""Making explicit what a routine takes from around it."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce
from itertools import takewhile

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Expr, Tensor, Var, ordered, union
from gradpipe.ir.rewrite import locals_in, map_expressions, relocate, substitute, without_axes
from gradpipe.ir.statements import Call, Store, fill, loads, reads, walk, writes
from gradpipe.language.context import Context
from gradpipe.language.deferred import Range
from gradpipe.language.frames import Frame
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.routines import Routine


def routine_body(context: Context) -> Context:
    """It is lowered as a loop's body would be, so what doesn't depend on its parameters is computed once, outside."""
    return context.inside(Frame(context.frame, Range(build.loop_var("routine", 0, 2), build.const(0), build.const(2))))


def with_own_rows(context: Context, routine: Routine) -> Routine:
    """Where each element's problem reads only its own row of a tensor, as in p[i, 0], it gets a copy of just that."""
    frame, facts = context.frame, context.frame.facts()
    body = map_expressions(routine.body, facts.simplify)
    inner = {*routine.parameters, *writes(body), *locals_in(body)}
    inner.update(*(call.arguments for call in walk(body) if isinstance(call, Call)))
    rows: defaultdict[Tensor, set[tuple[Expr, ...]]] = defaultdict(set)
    for load in loads(body):
        rows[load.tensor].add(
            tuple(
                takewhile(
                    lambda i: isinstance(i, Var) and i in frame.homes and frame.homes[i] in frame.path[1:], load.args
                )
            )
        )
    script, places = Script(context.stage), {}
    for tensor in ordered(rows.keys() - inner):
        row, *others = rows[tensor]
        if (
            row
            and not others
            and all(facts.holds(build.within(i, 0, n)) for i, n in zip(row, tensor.shape, strict=False))
        ):
            (own,) = script.tensors([reduce(View.row, row, View.of(tensor))])
            places[tensor] = without_axes(own, len(row))
    frame.adopt(script.statements)
    return replace(routine, body=relocate(body, places))


def closed(context: Context, script: Script, routine: Routine) -> tuple[Routine, list[Tensor]]:
    """With a further parameter for all that it reads, and the arguments for those. Passes see only a call's arguments.

    A loop's variable becomes a scalar, and a size the extent of a tensor.
    """
    root, body = context.unit.root, routine.body
    shaped = {*reads(body), *writes(body), *locals_in(body)}
    free = union(statement.free for statement in body) | union(n.free for tensor in shaped for n in tensor.shape)
    scalars = {
        var: Tensor(var.name, INT, (), context.stage, bounds=var.bounds) for var in ordered(free) if root.level([var])
    }
    script.statements += [Store(tensor, (), var) for var, tensor in scalars.items()]
    body = substitute(body, {var: tensor[()] for var, tensor in scalars.items()})
    extents = [root.allocate("extent", BOOL, [var], context.stage) for var in ordered(free - scalars.keys())]
    root.emit(*(statement for tensor in extents for statement in fill(tensor, False)))
    sizes = union(extent.tensors for tensor in shaped for extent in tensor.shape)
    others = [*ordered((reads(body) | sizes).difference(routine.parameters, writes(body), locals_in(body))), *extents]
    return Routine((*routine.parameters, *others), body, routine.results), others
