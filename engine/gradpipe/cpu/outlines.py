"""What becomes a function of its own: kernels, the nests of long ones, and the steps of deeply nested loops.

Statements of one form share a function, which is written and compiled once.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

from gradpipe.cpu import ir, storage, streams
from gradpipe.cpu.function import Function, Outline, Value
from gradpipe.cpu.instructions import value_type
from gradpipe.cpu.ir import I64, POINTER
from gradpipe.cpu.launches import Context, launch
from gradpipe.cpu.statements import Writer
from gradpipe.cpu.values import value
from gradpipe.ir import build
from gradpipe.ir.analysis.forms import Form
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Const, Expr, Tensor, Var, nodes, ordered
from gradpipe.ir.records import record
from gradpipe.ir.rewrite import bottom_up, map_expressions
from gradpipe.ir.statements import For, Loop, Statement, expressions_in, has_threads, remembered, under_conditions
from gradpipe.passes.work import work

MANY_NESTS, WORTH_A_CALL = 16, 100_000  # in a block of rows; and multiplications that a nest may have
MANY_FACTORS = 32  # no registers hold more, so they are loaded from memory anyway
DEEP_LOOPS = 3
LARGEST_OPTIMISED = 4000  # instructions between kernels, beyond which LLVM's loop passes take quadratic time


@record
class Step(For):
    """One step of a `Loop`."""


def outline(caller: Function, statement: Statement) -> bool:
    """For the calling thread. A nest becomes a kernel, unless threads start somewhere inside it."""
    b = caller.b
    if isinstance(statement, Loop) and (apart := with_step_apart(statement)):
        Writer(caller, partial(outline, caller)).loop(apart)
        return True
    if not isinstance(statement, For) or (any(map(has_threads, statement.body)) and not isinstance(statement, Step)):
        return False
    callee, context = outlined(caller, statement, write_step if isinstance(statement, Step) else write_kernel)
    if statement.threaded:
        launch(caller, callee.function, context, value(caller, statement.stop).base)
    else:
        b.call(callee.function, [caller.frame, context, I64(0), I64(0)])
    caller.leave_if_failed()
    return True


def write_kernel(f: Function, kernel: For) -> None:
    with streams.past_the_cache(f, streams.write_once(kernel, f.unit.final), value):
        if kernel.threaded:
            f.variables[kernel.var] = Value(f.b.function.args[2])
            apart = nests_apart(kernel)
            Writer(f, lambda nest: nest in apart and outline_nest(f, nest)).block(kernel.body, kernel.locals)
        else:
            Writer(f).statement(kernel)


@remembered
def loops_around_threads(statement: Statement) -> int:
    inner = max(map(loops_around_threads, statement.children()), default=0)
    return inner + (isinstance(statement, Loop) and has_threads(statement))


def with_step_apart(loop: Loop) -> Loop | None:
    """The gradient of each loop runs those inside it again, so their copies grow with the square of the depth."""
    if loop.reverse or loops_around_threads(loop) < DEEP_LOOPS:
        return None
    tested = frozenset() if loop.condition is None else loop.condition.tensors
    kept = tested | {carry.next for carry in loop.carries}
    own = tuple(local for local in loop.locals if local not in kept)
    states = {
        carry.state for inner in under_conditions(loop.body) if isinstance(inner, Loop) for carry in inner.carries
    }
    if any(tensor.shape for tensor in tested) or not states.issubset(own):
        return None  # memory is sized, and traded for a state's, by the function that owns it
    step = Step(Var("once", (0, 0)), build.const(0), build.const(1), loop.body, own)
    return replace(loop, body=(step,), locals=tuple(local for local in loop.locals if local in kept))


def write_step(f: Function, step: For) -> None:
    f.thread = None
    f.stack_bytes = storage.STACK_BYTES - storage.STACK_TENSOR_BYTES  # any number of steps may be on the stack
    Writer(f, partial(outline, f)).block(step.body, step.locals)
    spare_optimiser(f)


def spare_optimiser(f: Function) -> None:
    """For a function that does little but call kernels."""
    if sum(len(block.lines) for block in f.b.function.blocks) > LARGEST_OPTIMISED and len(f.unit.kernels) > 1:
        f.b.function.attributes.append("optnone")


def nests_apart(kernel: For) -> set[Statement]:
    """The large nests of a long kernel, which a deep network repeats."""
    blocks = [s for s in kernel.body if isinstance(s, For) and s.lanes <= 1 and len(s.body) > MANY_NESTS]
    nests = [s for block in blocks for s in block.body if isinstance(s, For)]
    return {nest for nest in nests if work((nest,)).bounds[1] > WORTH_A_CALL}


def outline_nest(caller: Function, nest: Statement) -> bool:
    """Its slots come after those that the kernel has taken."""

    def write(f: Function, nest: For) -> None:
        f.records = f.b.setup.load(f.b.function.args[1], typ=POINTER)
        with streams.past_the_cache(f, ordered(nest.writes.intersection(caller.misalignment)), value):
            Writer(f).statement(nest)

    assert isinstance(nest, For) and caller.thread
    b, unit = caller.b, caller.unit
    nest, tables = with_factors_listed(nest, unit.module)
    callee, context = outlined(caller, nest, write, tables)
    b.store(b.element(storage.first_record(caller), I64, 2 * caller.own_slots), context)
    unit.thread_slots = max(unit.thread_slots, caller.own_slots + callee.own_slots)
    b.call(callee.function, [caller.frame, context, I64(0), caller.thread])
    caller.leave_if_failed()
    return True


def with_factors_listed(nest: For, module: ir.Module) -> tuple[For, dict[Tensor, ir.Value]]:
    """Many constant factors are read from a table, so that nests which differ only in those have one form.

    A negative one stays, since it decides whether its product is fused.
    """

    def factor_of(node: Expr) -> Const | None:
        first = node.args[0] if isinstance(node, Apply) and node.op in ("mul", "chain") else None
        return first if isinstance(first, Const) and first.value > 0 else None

    def looked_up(node: Expr) -> Expr:
        if (factor := factor_of(node)) in places and isinstance(node, Apply):
            return build.apply(node.op, places[factor], node.args[1])
        return node

    found = dict.fromkeys(factor for factor in map(factor_of, nodes(*expressions_in([nest]))) if factor is not None)
    places, tables = dict[Const | None, Expr](), {}
    for dtype in FLOATS:
        if len(factors := [factor for factor in found if factor.dtype == dtype]) > MANY_FACTORS:
            table = Tensor("factors", dtype, (build.const(len(factors)),))
            tables[table] = module.table([value_type(dtype)(factor.value) for factor in factors])
            places |= {factor: table[position] for position, factor in enumerate(factors)}
    (listed,) = map_expressions([nest], bottom_up(looked_up)) if tables else (nest,)
    assert isinstance(listed, For)
    return listed, tables


def outlined(
    caller: Function, statement: For, write: Callable[[Function, For], None], tables: Mapping[Tensor, ir.Value] = {}
) -> tuple[Outline, ir.Value]:
    """A function that runs the statement, and a context with the variables and the addresses that it needs."""
    unit, b = caller.unit, caller.b

    def mark(name: Tensor | Var) -> Hashable:
        """Whatever else decides the code."""
        if isinstance(name, Var):
            return unit.sizes.get(name)
        return name in unit.carried, name in unit.final, name in caller.misalignment

    form, used = Form(statement, mark), statement.reads | statement.writes
    variables = [var for var in form.names if isinstance(var, Var) and var in statement.free and var not in unit.sizes]
    tensors = sorted((t for t in form.names if isinstance(t, Tensor) and t in used), key=lambda t: bool(t.shape))
    captured = [
        *(caller.variable(var).base for var in variables),
        *(tables.get(tensor) or caller.address(caller.buffers[tensor]) for tensor in tensors),
    ]
    context = b.variable(I64, len(Context) + len(captured))
    for position, word in enumerate(captured, len(Context)):
        b.store(word, b.element(context, I64, position))

    if (callee := unit.outlines.get(key := (write.__name__, form.key))) is None:
        function = unit.internal(f"kernel.{next(unit.numbers)}", POINTER, POINTER, I64, I64)
        frame, given, _part, thread = function.args
        f = Function(unit, function, frame, thread)
        for position, var in enumerate(variables, len(Context)):
            f.variables[var] = Value(f.b.word(given, position))
        for position, tensor in enumerate(tensors, len(Context) + len(variables)):
            storage.bind_listed(f, tensor, f.b.element(given, I64, position))
        write(f, statement)
        f.b.ret_void()
        if (first := unit.kernels.setdefault(function.body(), function)) is not function:
            del unit.module.functions[function.name]  # forms can differ in ways that leave no trace in the code
        callee = unit.outlines[key] = Outline(first, f.own_slots)
    return callee, context
