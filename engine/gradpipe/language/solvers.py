"""Root and ODE stages: their stages become a routine, which the library's solvers inline."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.dtypes import COMPLEX_TYPES, INEXACT, part_type
from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT
from gradpipe.ir.expr import Expr, Tensor, ordered
from gradpipe.ir.rewrite import sliced
from gradpipe.ir.statements import Check, Store, index_over, nest, reads, writes
from gradpipe.language import tree
from gradpipe.language.arrays import Array
from gradpipe.language.closures import closed, routine_body, with_own_rows
from gradpipe.language.context import Binding, Context
from gradpipe.language.elements import Elements
from gradpipe.language.evaluator import Evaluator, size
from gradpipe.language.loops import LowerStages
from gradpipe.language.reductions import may_carry_derivative
from gradpipe.language.shapes import demand_not_negative, stretched
from gradpipe.language.tensors import whole_array
from gradpipe.language.values import forms_of
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.odes import Problem, arbitrary_direction
from gradpipe.library.solvers.roots import Equation
from gradpipe.library.solvers.routines import Routine
from gradpipe.library.solvers.steppers import STEPPERS
from gradpipe.library.solvers.vectors import Vector

ROOT_TOLERANCE = {FLOAT64: 1e-10, FLOAT32: 1e-5}
ODE_TOLERANCES = {FLOAT64: (1e-8, 1e-10), FLOAT32: (1e-4, 1e-6)}
NEWTON_STEPS, ODE_STEPS = 100, 100_000
KRYLOV_STEPS = 1000, 50  # and so many more for each unknown
MOST_STEPS = 2**40


def lower_solver(context: Context, loop: tree.Loop, lower_stages: LowerStages) -> None:
    assert isinstance(loop, tree.Solver)
    starts = initial_values(context, loop)
    stored = [Elements.of(start).stored(context, "start") for start in starts]
    start = Vector.of(tensor for parts in stored for tensor in parts)
    routine, script = routine_of(context, loop, starts, lower_stages), Script(context.stage)
    if loop.times is None:
        found, count = root(context, loop, script, routine, start)
    else:
        moves = [may_carry_derivative(part) for each in starts for part in forms_of(each.value)]
        found, count = ode(context, loop, script, routine, start, moves)
    tensors = iter(script.tensors(found))
    counted = script.kept(count)
    context.adopt(script.statements)
    for state, parts in zip(loop.states, stored, strict=True):
        name = state.tensor.symbol.name
        array = Array.of(name, *(next(tensors) for _ in parts))
        context.unit.bindings[state.tensor.symbol] = Elements.of(array).bound(context, state.tensor)
    if loop.count:
        context.unit.bindings[loop.count] = Binding(Array.scalar(counted))


def initial_values(context: Context, solver: tree.Solver) -> list[Array]:
    """All in the widest of their float types. One that has none takes the pipeline's."""
    given = []
    for state in solver.states:
        if state.tensor.dtype not in (None, *INEXACT):
            raise (state.tensor.place / "dtype").error("A solver's state must be a float, or complex")
        given.append(
            whole_array(context.within("State", state.tensor.symbol.name, state.tensor.place), state.init, state.tensor)
        )
    dtype = max(part_type(a.dtype) if a.dtype in INEXACT else context.unit.float_type for a in given)
    evaluator = Evaluator.for_type(context, dtype)
    return [evaluator.cast(a, COMPLEX_TYPES[dtype] if a.is_complex else dtype, solver.place) for a in given]


def routine_of(context: Context, solver: tree.Solver, starts: Sequence[Array], lower_stages: LowerStages) -> Routine:
    """From the states, and an ODE's time, to each residual or rate, and then to a root's preconditioners."""
    bindings, dtype = context.unit.bindings, part_type(starts[0].dtype)
    body = routine_body(context)
    parameters: list[Tensor] = []
    for state, start in zip(solver.states, starts, strict=True):
        name = state.tensor.symbol.name
        parameters += (parts := [Tensor(name, dtype, start.shape, context.stage) for _ in start.value.parts])
        bindings[state.tensor.symbol] = Binding(Array.of(name, *parts), state.tensor.boundary)
    if solver.times:
        parameters.append(Tensor("time", dtype, (), context.stage))
        bindings.update({solver.counter: Binding(Array.of("time", parameters[-1]))} if solver.counter else {})
    body.frame.homes.update(dict.fromkeys(parameters, body.frame))
    lower_stages(body, solver.stages)

    def stored(state: tree.State, node: tree.Node | None, start: Array, dtype: str) -> list[Tensor]:
        name = state.tensor.symbol.name
        own, place = body.within("State", name, state.tensor.place), (node or state.next).place
        evaluator = Evaluator.for_type(own, dtype)
        array = evaluator.cast(evaluator.array(node) if node else Array.literal(1), dtype, place)
        array = stretched(own, array, name, start.shape, place, "give the state the full `shape`")
        return Elements.of(array).stored(own, name)

    pairs = list(zip(solver.states, starts, strict=True))
    results = [tensor for state, start in pairs for tensor in stored(state, state.next, start, start.dtype)]
    for state, start in () if solver.times else pairs:
        results += [stored(state, state.preconditioner, start, dtype)[0] for _ in start.value.parts]
    statements = sliced(tuple(body.frame.statements), results)
    return with_own_rows(context, Routine(tuple(parameters), statements, tuple(results)))


def most_steps(context: Context, solver: tree.Solver, default: Expr) -> Expr:
    if not solver.steps:
        return default
    given = demand_not_negative(context, solver.steps.place, size(context, solver.steps, "`steps`"), "`steps`")
    return build.minimum(given, MOST_STEPS)


def failure_flag(context: Context, solver: tree.Solver, what: str) -> Tensor:
    names = ", ".join(repr(state.tensor.symbol.name) for state in solver.states)
    return context.unit.flag(
        "unsolved", context.stage, f"The {solver.kind} of {names} at {solver.place.pointer} {what}"
    )


def root(
    context: Context, solver: tree.Solver, script: Script, routine: Routine, start: Vector
) -> tuple[Sequence[View], Expr]:
    usual = build.const(NEWTON_STEPS) if solver.method == "newton" else KRYLOV_STEPS[0] + KRYLOV_STEPS[1] * start.length
    tolerance = build.const(solver.tolerance or ROOT_TOLERANCE[start.dtype], start.dtype)
    limits = script.variable(tolerance), script.variable(most_steps(context, solver, usual))
    flags = (
        failure_flag(context, solver, "was not found, so it is NaN; try another `init` or `method`, or more `steps`"),
        failure_flag(context, solver, "has a derivative whose own solve failed, so that is NaN"),
    )
    routine, others = closed(context, script, routine)
    found = [replace(tensor, name="root") for tensor in start.tensors(script)]
    count = Tensor("steps", INT, (), context.stage)
    equation = Equation(routine, len(found), solver.method, flags)
    script.statements.append(equation.call([*limits, *start.constant().tensors(script), *others], [*found, count]))
    return Vector.of(found).parts, count[()]


def ode(
    context: Context, solver: tree.Solver, script: Script, rate: Routine, start: Vector, moves: Sequence[bool]
) -> tuple[Sequence[View], Expr]:
    """`moves` says which parts of the start may have a derivative."""
    directions = {}
    read = reads(rate.body).difference(rate.parameters, writes(rate.body))
    for phase, tensor in enumerate(tensor for tensor in ordered(read) if tensor.dtype in FLOATS):
        own = Script(context.stage)
        (directions[tensor],) = arbitrary_direction(Vector.of([tensor]), phase / 3).tensors(own)
        context.frame.path[context.frame.level([tensor])].adopt(own.statements)
    choices = zip(moves, arbitrary_direction(start, 0.5).parts, start.filled(0).parts, strict=True)
    probe = Vector(tuple(direction if is_varied else zeros for is_varied, direction, zeros in choices))
    relative, absolute = (
        build.const(given or usual, start.dtype)
        for given, usual in zip((solver.tolerance, solver.absolute_tolerance), ODE_TOLERANCES[start.dtype], strict=True)
    )
    steps = most_steps(context, solver, build.const(ODE_STEPS))
    problem = Problem(rate, directions, STEPPERS[solver.method], relative, absolute, steps)
    paths, is_solved, count = problem.solve(script, start, probe, checked_times(context, solver, start.dtype))
    advice = "allow more `steps`, or try the method stiff" if solver.method == "explicit" else "allow more `steps`"
    flag = failure_flag(context, solver, f"didn't reach its last time, so it is NaN; unless it blows up, {advice}")
    script.statements.append(Store(flag, (), build.cast(~is_solved, INT), "max"))
    return paths, count


def checked_times(context: Context, solver: tree.Solver, dtype: str) -> View:
    assert solver.times
    place, array = solver.times.place, Evaluator.for_type(context, dtype).result(solver.times, dtype)
    if array.rank != 1:
        raise place.error("`times` must be a vector, such as [0, end] or linspace(0, end, 20)")
    (times,) = Elements.of(array).stored(context, "times")
    (k,) = index_over(gaps := [build.maximum(times.shape[0] - 1, 0)])
    fault = place.fault("arithmetic_error", f"{context.title}: `times` must never decrease, but does at index {{}}")
    context.frame.emit(*nest([k], gaps, Check(~(times[k + 1] < times[k]), fault, (k + 1,))))
    return View.of(times)
