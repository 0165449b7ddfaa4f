"""Loop stages: counted, do-while, and once for each element."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gradpipe.dtypes import INEXACT
from gradpipe.ir import build
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.loops import count_first
from gradpipe.ir.statements import Carry, Check, Loop, Store, fill
from gradpipe.language import tree
from gradpipe.language.arrays import Array
from gradpipe.language.context import Binding, Context
from gradpipe.language.deferred import Range, domain_of
from gradpipe.language.elements import Elements
from gradpipe.language.evaluator import Evaluator, shape, size
from gradpipe.language.frames import Frame
from gradpipe.language.shapes import demand_not_huge, demand_not_negative, stretched
from gradpipe.language.tensors import whole_array

LowerStages = Callable[[Context, Sequence[tree.Stage]], None]


def lower_loop(context: Context, loop: tree.Loop, lower_one: Callable[[Context], None]) -> None:
    """Binds the symbols that a loop or a solver defines, with `lower_one` for each element if it has an `index`."""
    stage = context.caller or next((symbol.name for symbol in loop.defines), "")
    context = replace(context, place=loop.place, stage=stage, title=f"The {loop.kind} at {loop.place.pointer}")
    if not loop.index:
        lower_one(context)
        return
    bindings, extents = context.unit.bindings, shape(context, loop.shape)
    formals = [context.bind_variable(symbol) for symbol in loop.index]
    with context.site().sweep(domain_of(formals, extents)) as site:
        index = [site.value(formal) for formal in formals]
        bindings.update(zip(loop.index, (Binding(Array.scalar(i)) for i in index), strict=True))
        element = context.inside(site.frame)
        lower_one(element)
        for symbol in loop.defines:
            own = bindings[symbol]
            elements = Elements.of(own.array)
            gathered = elements.allocate(context.within("Result", symbol.name, symbol.place), symbol.name, extents)
            elements.write(element, gathered, index)
            bindings[symbol] = Binding(Array.of(symbol.name, *gathered), own.boundary)


def lower_steps(context: Context, loop: tree.Loop, lower_stages: LowerStages) -> None:
    Steps(context, loop).lower(lower_stages)


class Steps:
    """Builds one `Loop`. What it needs beforehand goes to the `outside` frame while the `body` is still open."""

    def __init__(self, outside: Context, loop: tree.Loop) -> None:
        self.outside, self.loop, self.bindings = outside, loop, outside.unit.bindings
        assert loop.steps
        self.given_steps = loop.steps
        self.steps = demand_not_negative(outside, loop.steps.place, size(outside, loop.steps, "`steps`"), "`steps`")
        outside.unit.spellings.setdefault(self.steps, loop.steps.text)
        self.counter = build.loop_var(loop.counter.name if loop.counter else "step", 0, self.steps)
        self.body = outside.inside(Frame(outside.frame, Range(self.counter, build.const(0), self.steps)))
        self.carries: list[Carry] = []
        self.stacks = any(result.mode == "stack" for result in loop.results)
        self.count: Tensor | None = None
        if loop.condition and (loop.count or self.stacks):
            self.count = outside.allocate(loop.count.name if loop.count else "steps", INT)
            outside.frame.sizes.add(self.count)
        self.steps_run = self.count[()] if self.count else self.steps

    def lower(self, lower_stages: LowerStages) -> None:
        loop, outer, body = self.loop, self.outside.frame, self.body.frame
        states = [tensor for state in loop.states for tensor in self.initial(state)]
        body.homes.update(dict.fromkeys(states, body))
        if loop.counter:
            self.bindings[loop.counter] = Binding(Array.scalar(self.counter))
        lower_stages(self.body, loop.stages)
        results = {
            result.symbol: Binding(Array.of(result.symbol.name, *self.gathered(result))) for result in loop.results
        }
        for state in loop.states:
            self.advance(state)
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
            self.bindings[loop.count] = Binding(Array.scalar(self.steps_run))

    def initial(self, state: tree.State) -> list[Tensor]:
        declared = state.tensor
        if declared.dtype is None and is_literal(state.init):
            declared = replace(declared, dtype=self.outside.unit.float_type)
        context = self.outside.within("State", declared.symbol.name, declared.place)
        tensors = Elements.of(whole_array(context, state.init, declared)).stored(context, declared.symbol.name)
        self.bindings[declared.symbol] = Binding(Array.of(declared.symbol.name, *tensors), declared.boundary)
        return tensors

    def advance(self, state: tree.State) -> None:
        name, current = state.tensor.symbol.name, self.bindings[state.tensor.symbol].array
        context, place = self.body.within("State", name, state.tensor.place), state.next.place
        evaluator = Evaluator.for_type(context, current.dtype)
        following = evaluator.result(state.next)
        if following.dtype in INEXACT and current.dtype not in INEXACT:
            raise place.error(
                f"The state {name!r} has the type {current.dtype}, but its `next` is a float; "
                f"give the state a float `dtype`, or cast with {current.dtype}(...)"
            )
        remedy = "a state keeps its shape, so give it the full `shape`"
        following = stretched(
            context, evaluator.cast(following, current.dtype, place), name, current.shape, place, remedy
        )
        self.carry(context, name, current.tensors, following)

    def carry(self, context: Context, name: str, state: Sequence[Tensor], following: Array) -> None:
        self.carries += map(Carry, state, Elements.of(following).stored(context, f"next_{name}"))

    def gathered(self, result: tree.Result) -> list[Tensor]:
        name = result.symbol.name
        inner = self.body.within("Result", name, result.place)
        outer, use = inner.inside(self.outside.frame), Evaluator.for_type(inner, None).use(result.mode, result.place)
        of = whole_array(inner, result.of)
        elements = Elements.of(use("unary +", of) if result.mode in ("sum", "prod") else of)
        if result.mode == "stack":
            tensors = elements.allocate(outer, name, [self.stack_height(outer, result.place)])
            elements.write(inner, tensors, [self.counter])
            return tensors
        tensors = elements.allocate(outer, name)
        for tensor, start in zip(tensors, (result.mode == "prod", 0), strict=False):
            outer.frame.emit(*fill(tensor, start))
        if result.mode == "sum":
            elements.write(inner, tensors, combine="add")
        elif result.mode == "prod":
            self.carry(inner, name, tensors, use("*", Array.of(name, *tensors), of))
        else:
            message = f"{inner.title} is the `last` of a loop that runs no steps; run at least one, or use a state"
            outer.frame.check(Check(self.steps > 0, result.place.fault("out_of_bounds", message)))
            self.carry(inner, name, tensors, of)
        return tensors

    def stack_height(self, context: Context, place: tree.Place) -> Expr:
        if context.frame.level_of(self.steps_run):
            raise (place / "mode").error(
                "This loop can't `stack`: its number of steps may differ each time it runs, and inside a loop, or for "
                "each element, a shape can't; give it fixed `steps` and no `while`"
            )
        if not self.count:
            demand_not_huge(context, self.given_steps.place, self.steps)
        return self.steps_run

    def goes_on(self, node: tree.Node) -> Expr:
        test = whole_array(self.body, node)
        if test.rank:
            raise node.place.error("`while` must be a scalar; reduce it with any(...) or all(...)")
        condition = self.body.site().value(
            Evaluator.for_type(self.body, None).use("while", node.place).truth(test.value)
        )
        cut_short = condition & build.equal(self.counter, self.steps - 1)
        place = self.loop.place.pointer
        warning = f"The loop at {place} reached its cap while `while` still held; raise `steps` to let it finish"
        flag = self.outside.unit.flag("capped", self.outside.stage, warning)
        self.body.frame.emit(Store(flag, (), build.cast(cut_short, INT), "max"))
        return condition


def is_literal(node: tree.Node) -> bool:
    """Whether an expression holds only real literals, lists and operators."""
    match node:
        case tree.Chain(_, first, links):
            return is_literal(first) and all(map(is_literal, links))
        case tree.Operation(_, name, operands):
            return not name.isidentifier() and all(map(is_literal, operands))
        case tree.Listing(_, items):
            return all(map(is_literal, items))
    return isinstance(node, tree.Constant) and not isinstance(node.value, complex)
