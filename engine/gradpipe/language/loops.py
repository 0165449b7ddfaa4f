"""Loop stages: counted, do-while, and once for each element."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.loops import count_first
from gradpipe.ir.statements import Carry, Check, Loop, Notice, Store, fill
from gradpipe.language import tree
from gradpipe.language.context import Array, Context
from gradpipe.language.evaluator import Evaluator, shape, size
from gradpipe.language.frames import Frame
from gradpipe.language.reductions import Range, domain_of
from gradpipe.language.shapes import Broadcast, demand_not_huge, demand_not_negative
from gradpipe.language.tensors import Elements, whole_array
from gradpipe.language.values import Value, convert

LowerStages = Callable[[Context, Sequence[tree.Stage]], None]


def lower_loop(context: Context, loop: tree.Loop, lower_stages: LowerStages) -> None:
    """Binds the symbols that the loop defines."""
    stage = context.caller or next((symbol.name for symbol in loop.defines), "")
    context = replace(context, place=loop.place, stage=stage, title=f"The loop at {loop.place.pointer}")
    if not loop.index:
        Steps(context, loop).lower(lower_stages)
        return
    bindings, extents = context.unit.bindings, shape(context, loop.shape)
    formals = [context.bind_variable(symbol) for symbol in loop.index]
    with context.site().sweep(domain_of(formals, extents)) as site:
        index = [site.value(formal) for formal in formals]
        bindings.update(zip(loop.index, map(Value.of, index), strict=True))
        element = context.inside(site.frame)
        Steps(element, loop).lower(lower_stages)
        for symbol in loop.defines:
            own = bindings[symbol]
            elements = Elements.of(own)
            gathered = context.within("Result", symbol.name, symbol.place).allocate(
                symbol.name, own.dtype, (*extents, *elements.shape)
            )
            elements.write(element, gathered, index)
            bindings[symbol] = Array.of(gathered, own.boundary if isinstance(own, Array) else None)


class Steps:
    """Builds one `Loop`. What it needs beforehand goes to the `outside` frame while the `body` is still open."""

    def __init__(self, outside: Context, loop: tree.Loop) -> None:
        self.outside, self.loop, self.bindings = outside, loop, outside.unit.bindings
        self.steps = demand_not_negative(outside, loop.steps.place, size(outside, loop.steps, "`steps`"), "`steps`")
        outside.unit.spellings.setdefault(self.steps, loop.steps.text)
        self.counter = build.loop_var(loop.counter.name if loop.counter else "step", 0, self.steps)
        self.body = outside.inside(Frame(outside.frame, Range(self.counter, build.const(0), self.steps)))
        self.carries: list[Carry] = []
        self.stacks = any(result.mode == "stack" for result in loop.results)
        self.count: Tensor | None = None
        if loop.condition and (loop.count or self.stacks):
            self.count = outside.allocate(loop.count.name if loop.count else "steps", INT)
            outside.unit.sizes.add(self.count)
        self.steps_run = self.count[()] if self.count else self.steps

    def lower(self, lower_stages: LowerStages) -> None:
        loop, outer, body = self.loop, self.outside.frame, self.body.frame
        states = [self.initial(state) for state in loop.states]
        body.homes.update(dict.fromkeys(states, body))
        if loop.counter:
            self.bindings[loop.counter] = Value.of(self.counter)
        lower_stages(self.body, loop.stages)
        results = {result.symbol: Array.of(self.gathered(result)) for result in loop.results}
        for state, tensor in zip(loop.states, states, strict=True):
            self.advance(state, tensor)
        condition = self.goes_on(loop.condition) if loop.condition else None
        statement = Loop(
            self.counter,
            build.const(0),
            self.steps,
            tuple(body.statements),
            tuple(body.locals),
            carries=tuple(self.carries),
            condition=condition,
            count=self.count,
        )
        if self.count and self.stacks:
            counting, statement = count_first(statement)
            outer.emit(*counting)
        outer.emit(statement)
        outer.homes.update(dict.fromkeys(states, outer))
        self.bindings.update(results)
        if loop.count:
            self.bindings[loop.count] = Value.of(self.steps_run)

    def initial(self, state: tree.State) -> Tensor:
        declared = state.tensor
        if declared.dtype is None and is_literal(state.init):
            declared = replace(declared, dtype=self.outside.unit.float_type)
        context = self.outside.within("State", declared.symbol.name, declared.place)
        tensor = whole_array(context, state.init, declared).stored(context, declared.symbol.name)
        self.bindings[declared.symbol] = Array.of(tensor, declared.boundary)
        return tensor

    def advance(self, state: tree.State, tensor: Tensor) -> None:
        context, place = self.body.within("State", tensor.name, state.tensor.place), state.next.place
        broadcast = Broadcast(context)
        value = Evaluator.for_type(context, tensor.dtype, broadcast).result(state.next)
        if value.dtype in FLOATS and tensor.dtype not in FLOATS:
            raise place.error(
                f"The state {tensor.name!r} has the type {tensor.dtype}, but its `next` is a float; "
                f"give the state a float `dtype`, or cast with {tensor.dtype}(...)"
            )
        broadcast.stretch_to(tensor.name, tensor.shape, place, "a state keeps its shape, so give it the full `shape`")
        self.carry(context, tensor, Elements(convert(value, tensor.dtype), tuple(broadcast.index), tensor.shape))

    def carry(self, context: Context, state: Tensor, following: Elements) -> None:
        self.carries.append(Carry(state, following.stored(context, f"next_{state.name}")))

    def gathered(self, result: tree.Result) -> Tensor:
        name = result.symbol.name
        inner = self.body.within("Result", name, result.place)
        outer = inner.inside(self.outside.frame)
        of = whole_array(inner, result.of)
        if result.mode == "stack":
            tensor = outer.allocate(name, of.value.dtype, (self.stack_height(outer, result.place), *of.shape))
            of.write(inner, tensor, [self.counter])
            return tensor
        dtype = of.value.dtype if result.mode == "last" or of.value.dtype in FLOATS else INT
        tensor = outer.site().filled(name, dtype, result.mode == "prod", of.shape)
        if result.mode == "sum":
            of.write(inner, tensor, combine="add")
        elif result.mode == "prod":
            self.carry(inner, tensor, replace(of, value=tensor[of.index] * convert(of.value, dtype)))
        else:
            message = f"{inner.title} is the `last` of a loop that runs no steps; run at least one, or use a state"
            outer.frame.check(Check(self.steps > 0, result.place.fault("out_of_bounds", message)))
            self.carry(inner, tensor, of)
        return tensor

    def stack_height(self, context: Context, place: tree.Place) -> Expr:
        if context.frame.level_of(self.steps_run):
            raise (place / "mode").error(
                "This loop can't `stack`: its number of steps may differ each time it runs, and inside a loop, or for "
                "each element, a shape can't; give it fixed `steps` and no `while`"
            )
        if not self.count:
            demand_not_huge(context, self.loop.steps.place, self.steps)
        return self.steps_run

    def goes_on(self, node: tree.Node) -> Expr:
        test = whole_array(self.body, node)
        if test.shape:
            raise node.place.error("`while` must be a scalar; reduce it with any(...) or all(...)")
        condition = self.body.site().value(convert(test.value, BOOL))
        cut_short = condition & build.equal(self.counter, self.steps - 1)
        self.body.frame.emit(Store(self.notice().flag, (), build.cast(cut_short, INT), "max"))
        return condition

    def notice(self) -> Notice:
        unit, place = self.outside.unit, self.loop.place
        if place not in unit.notices:
            flag = unit.root.allocate("capped", INT, (), self.outside.stage)
            unit.root.emit(*fill(flag, 0))
            text = (
                f"The loop at {place.pointer} reached its cap while `while` still held; raise `steps` to let it finish"
            )
            unit.notices[place] = Notice(flag, text)
        return unit.notices[place]


def is_literal(node: tree.Node) -> bool:
    """Whether an expression holds only literals and operators."""
    match node:
        case tree.Chain(_, first, links):
            return is_literal(first) and all(map(is_literal, links))
        case tree.Operation(_, name, operands):
            return not name.isidentifier() and all(map(is_literal, operands))
    return isinstance(node, tree.Constant)
