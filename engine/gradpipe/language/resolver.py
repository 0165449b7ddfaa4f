"""From the JSON models to an `Outline`: fields that belong together, names, and the limits on a pipeline's size.

Nothing is inlined yet, so the work is linear in the text, and unused functions and blocks are checked too.
"""

import math
from collections import ChainMap
from collections.abc import Sequence

from gradpipe.dtypes import INEXACT
from gradpipe.ir.dtypes import FLOAT32, INT, RANGES, Number
from gradpipe.language import models, tree
from gradpipe.language.parser import Parser
from gradpipe.language.scopes import Scope, check_name, counted, normal, quoted
from gradpipe.language.tree import Declaration, Node, Place, Symbol, Usage
from gradpipe.settings import EngineSettings

TENSOR_FIELDS = {"name", "shape", "expr", "dtype", "boundary"}
LOOP_FIELDS = {"index", "shape", "steps", "state", "stages", "count"}
FIELDS = {
    "map": TENSOR_FIELDS | {"index", "names"},
    "scan": TENSOR_FIELDS | {"index", "reverse"},
    "scatter": TENSOR_FIELDS | {"over", "at", "combine"},
    "loop": LOOP_FIELDS | {"counter", "while_", "results"},
    "root": LOOP_FIELDS | {"method", "tolerance"},
    "ode": LOOP_FIELDS | {"method", "tolerance", "absolute_tolerance", "time", "times"},
    "if": {"condition", "stages"},
}
# A state's own fields, of which it needs the first, and each solver's methods, of which the first is the default.
STATE_FIELDS = {"loop": ("next",), "root": ("residual", "preconditioner"), "ode": ("rate",)}
METHODS = {"root": ("newton", "cg", "gmres"), "ode": ("explicit", "stiff")}
ROOT_COPIES = 4  # of its stages, in its solver
IN_A_FUNCTION = "a function sees only its arguments and the pipeline's inputs, sizes and params"
IN_A_BLOCK = "a block sees only its own names and the pipeline's params"
IN_A_RULE = "a rule sees the block's inputs, sizes and outputs, and d_NAME for those that it starts from"


def resolve(pipeline: models.Pipeline, settings: EngineSettings) -> tree.Outline:
    return Resolver(settings).pipeline(pipeline)


class Resolver:
    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings
        self.stages_seen = 0

    def pipeline(self, pipeline: models.Pipeline) -> tree.Outline:
        root, usage, shared = Place(), Usage(), Scope()
        params = tuple(param(item, root / "params" / k, shared) for k, item in enumerate(pipeline.params or ()))
        scope = Scope(shared)
        symbols = declare_inputs(pipeline.inputs, root / "inputs", scope)
        floats = {s for s, item in zip(symbols, pipeline.inputs, strict=True) if (item.dtype or FLOAT32) in INEXACT}
        for k, function in enumerate(pipeline.functions or ()):
            place = root / "functions" / k
            scope.add_callee(self.function(function, place, Scope(scope, IN_A_FUNCTION), floats), place / "name")
        for k, block in enumerate(pipeline.blocks or ()):
            place = root / "blocks" / k
            scope.add_callee(self.block(block, place, Scope(shared, IN_A_BLOCK)), place / "name")
        inputs = self.inputs(pipeline.inputs, symbols, root / "inputs", scope, usage)
        stages = self.stages(pipeline.stages, root / "stages", scope, usage)
        estimates = {
            scope.lookup(name, root / "estimates" / name).name: value
            for name, value in (pipeline.estimates or {}).items()
        }
        return tree.Outline(params, inputs, stages, outputs(pipeline.outputs, root / "outputs", scope), estimates)

    def expression(self, text: str, place: Place, scope: Scope, usage: Usage) -> Node:
        return Parser(text, place, usage, self.settings).expression(scope)

    def extent(self, text: str, place: Place, scope: Scope, usage: Usage) -> tree.Extent:
        return tree.Extent(place, self.expression(text, place, scope, usage), text.strip())

    def shape(self, entries: list[str] | None, place: Place, scope: Scope, usage: Usage) -> tree.Shape | None:
        if entries is None:
            return None
        self.check_rank(entries, place)
        return tuple(self.extent(text, place / axis, scope, usage) for axis, text in enumerate(entries))

    def index(self, stage: models.Stage, place: Place, scope: Scope) -> tuple[Symbol, ...]:
        names = stage.index or []
        self.check_rank(names, place / "index")
        if names and stage.shape is not None and len(stage.shape) != len(names):
            raise (place / "shape").error(
                f"`index` has {counted(len(names), 'variable')} but `shape` has "
                f"{counted(len(stage.shape), 'entry', 'entries')}; give one for each"
            )
        return tuple(scope.define(name, "variable", place / "index" / axis) for axis, name in enumerate(names))

    def check_rank(self, axes: list[str], place: Place) -> None:
        if len(axes) > self.settings.max_rank:
            raise place.past_limit(f"There are {len(axes)} axes", "max_rank", self.settings.max_rank)

    def check_size(self, usage: Usage, place: Place) -> None:
        if usage.nodes > self.settings.max_nodes:
            what = "There are too many nodes once functions and blocks are inlined"
            raise place.past_limit(what, "max_nodes", self.settings.max_nodes)
        if usage.loop_depth > self.settings.max_loop_depth:
            raise place.past_limit("Loops are nested too deeply", "max_loop_depth", self.settings.max_loop_depth)

    def inputs(
        self, inputs: list[models.Input], symbols: list[Symbol], place: Place, scope: Scope, usage: Usage
    ) -> tuple[Declaration, ...]:
        declarations = []
        for k, (item, symbol) in enumerate(zip(inputs, symbols, strict=True)):
            shape = self.shape(item.shape, place / k / "shape", scope, usage)
            self.check_size(usage, place / k)
            default = item.default
            if default is not None:
                if shape:
                    raise (place / k / "default").error("Only a scalar can have a `default`; remove it or the shape")
                default = fitted(default, item.dtype or FLOAT32, place / k / "default")
            declarations.append(Declaration(symbol, place / k, item.dtype, shape, item.boundary, default))
        return tuple(declarations)

    def function(self, function: models.Function, place: Place, scope: Scope, floats: set[Symbol]) -> tree.Function:
        """`floats` are the pipeline's float inputs."""
        usage = Usage()
        arguments = tuple(scope.define(name, "argument", place / "args" / k) for k, name in enumerate(function.args))
        value = self.expression(function.expr, place / "expr", scope, usage)
        derivatives = tuple(
            self.expression(text, place / "derivatives" / k, scope, usage)
            for k, text in enumerate(function.derivatives or ())
        )
        if derivatives and len(derivatives) != len(arguments):
            raise (place / "derivatives").error(
                f"{quoted(function.name)} has {counted(len(arguments), 'argument')} but "
                f"{counted(len(derivatives), 'derivative')}; give one for each"
            )
        if derivatives and (read := sorted(symbol.name for symbol in usage.reads & floats)):
            raise place.error(
                f"{quoted(function.name)} has `derivatives`, so it can't read the float input {quoted(read[0])}; "
                "pass that as an argument"
            )
        if usage.derivatives:
            raise place.error("A function can't take a derivative, since it has no stages; use a block")
        usage.reads = {symbol for symbol in usage.reads if symbol.role in ("input", "param")}
        self.check_size(usage, place)
        return tree.Function(function.name, arguments, value, derivatives, usage)

    def block(self, block: models.Block, place: Place, scope: Scope) -> tree.Block:
        usage = Usage(nodes=len(block.inputs))
        symbols = declare_inputs(block.inputs, place / "inputs", scope)
        inputs = self.inputs(block.inputs, symbols, place / "inputs", scope, usage)
        stages = self.stages(block.stages, place / "stages", scope, usage)
        if block.outputs and not block.output:
            results = outputs(block.outputs, place / "outputs", scope)
        elif block.output is not None and not block.outputs:
            results = (tensor_named(block.output, place / "output", scope),)
        else:
            raise (place / "output").error("A block needs the field `output`, or in its place `outputs`")
        jvp = self.rule(block.jvp, place / "jvp", symbols, results, scope, usage)
        vjp = self.rule(block.vjp, place / "vjp", results, symbols, scope, usage)
        # Through functions, it can still read the pipeline's inputs.
        usage.reads = {symbol for symbol in usage.reads if symbol.role == "input"}.difference(symbols)
        return tree.Block(block.name, inputs, stages, results, usage, jvp, vjp)

    def rule(
        self,
        stages: Sequence[models.Stage] | None,
        place: Place,
        sources: Sequence[Symbol],
        targets: Sequence[Symbol],
        block: Scope,
        usage: Usage,
    ) -> tree.Rule | None:
        """Stages that take the derivatives of the sources to those of the targets."""
        if not stages:
            return None
        if shared := [symbol.name for symbol in sources if symbol in targets]:
            raise place.error(f"{quoted(shared[0])} is an input and an output; with a rule, each output is a stage")
        scope = Scope(block, IN_A_RULE)
        visible = {n: s for n, s in block.symbols.items() if s.role in ("param", "size") or s in (*sources, *targets)}
        scope.symbols = ChainMap(visible)
        given = {symbol: scope.define(f"d_{symbol.name}", "map", place) for symbol in sources}
        resolved = self.stages(stages, place, scope, usage)
        defined = {symbol: found for symbol in targets if (found := scope.find(f"d_{symbol.name}"))}
        if not defined:
            raise place.error(f"This rule defines none of {', '.join(f'd_{symbol.name}' for symbol in targets)}")
        return tree.Rule(given, resolved, defined)

    def stages(
        self, stages: Sequence[models.Stage], place: Place, scope: Scope, total: Usage
    ) -> tuple[tree.Stage, ...]:
        self.stages_seen += len(stages)
        if self.stages_seen > self.settings.max_stages:
            raise place.past_limit("There are too many stages", "max_stages", self.settings.max_stages)
        for name in (name for stage in stages for name in stage.names or [stage.name or ""]):
            scope.hidden[normal(name)] = "a stage sees only what stands before it"
        resolved: list[tree.Stage] = []
        for k, stage in enumerate(stages):
            check_fields(stage, place / k)
            usage = Usage()
            nesting = self.branch if stage.kind == "if" else self.loop if stage.kind in STATE_FIELDS else None
            resolve_stage = nesting or (self.unpack if stage.names else self.tensor_stage)
            resolved.append(resolve_stage(stage, place / k, scope, usage))
            total.include(usage)
            self.check_size(total, place / k)
        return tuple(resolved)

    def tensor_stage(self, stage: models.Stage, place: Place, scope: Scope, usage: Usage) -> tree.Stage:
        kind, inner = stage.kind or "map", Scope(scope)
        name, text = required(stage.name, "name", place), required(stage.expr, "expr", place)
        if kind != "map" and stage.shape is None:
            raise (place / "shape").error(f"A {kind} needs a `shape`")
        shape = self.shape(stage.shape, place / "shape", scope, usage)
        check_name(name, place / "name")
        symbol = Symbol(name, kind, place / "name")
        tensor = Declaration(symbol, place, stage.dtype, shape, stage.boundary)
        inner.hidden[normal(name)] = 'a stage that reads itself needs "kind": "scan"'
        index = self.index(stage, place, inner)
        resolved: tree.Stage
        if kind == "scatter":
            resolved = self.scatter(stage, tensor, text, inner, usage)
        elif kind == "scan":
            inner.add(symbol)
            reverse, own = reversed_variables(stage, index, place), Usage()
            resolved = tree.Scan(tensor, index, reverse, self.expression(text, place / "expr", inner, own), own)
            usage.include(own)
        else:
            resolved = tree.Map(tensor, index, self.expression(text, place / "expr", inner, usage))
        scope.add(symbol).reads.update(usage.reads)
        return resolved

    def unpack(self, stage: models.Stage, place: Place, scope: Scope, usage: Usage) -> tree.Stage:
        for field in ("name", "index", "shape"):
            if getattr(stage, field):
                raise (place / field).error(f"A stage with `names` has no field `{field}`; remove one of them")
        value = self.expression(required(stage.expr, "expr", place), place / "expr", Scope(scope), usage)
        symbols = [scope.define(name, "map", place / "names" / k) for k, name in enumerate(stage.names or ())]
        for symbol in symbols:
            symbol.reads.update(usage.reads)
        return tree.Unpack(tuple(Declaration(s, place, stage.dtype, boundary=stage.boundary) for s in symbols), value)

    def scatter(self, stage: models.Stage, tensor: Declaration, text: str, scope: Scope, usage: Usage) -> tree.Scatter:
        place, rank = tensor.place, len(tensor.shape or ())
        over = [
            Parser(loop, place / "over" / k, usage, self.settings).over(scope)
            for k, loop in enumerate(stage.over or ())
        ]
        at = [self.expression(part, place / "at" / axis, scope, usage) for axis, part in enumerate(stage.at or ())]
        if len(at) != rank:
            raise (place / "at").error(
                f"`at` has {counted(len(at), 'entry', 'entries')} but `shape` has {rank}; give one for each axis"
            )
        value = self.expression(text, place / "expr", scope, usage)
        return tree.Scatter(tensor, tuple(over), tuple(at), stage.combine or "sum", value)

    def branch(self, stage: models.Stage, place: Place, scope: Scope, usage: Usage) -> tree.Stage:
        control, text = Usage(), required(stage.condition, "condition", place)
        condition = self.expression(text, place / "condition", Scope(scope), control)
        branch = tree.Branch(place, condition, self.stages(stage.stages or (), place / "stages", scope, usage))
        for symbol in tree.defined_by(branch):
            symbol.reads.update(control.reads)
        usage.include(control)
        usage.loop_depth += 1
        return branch

    def loop(self, stage: models.Stage, place: Place, scope: Scope, usage: Usage) -> tree.Loop:
        kind = stage.kind or "loop"
        if bool(stage.index) != bool(stage.shape):
            raise place.error(f"A {kind} stage that runs once for each element needs both `index` and `shape`")
        control, before = Usage(), Scope(scope)  # `control` is what decides the number of steps
        shape = self.shape(stage.shape, place / "shape", scope, control) or ()
        index = self.index(stage, place, before)
        most = required(stage.steps, "steps", place) if kind == "loop" else stage.steps
        steps = None if most is None else self.extent(most, place / "steps", before, control)
        body = Scope(before)

        def part(text: str, place: Place, scope: Scope, of: Symbol) -> Node:
            own = Usage()
            node = self.expression(text, place, scope, own)
            of.reads.update(own.reads)
            usage.include(own)
            return node

        counter = None if stage.counter is None else body.define(stage.counter, "variable", place / "counter")
        counter = counter if stage.time is None else body.define(stage.time, "variable", place / "time")
        carried = []
        for k, state in enumerate(stage.state or ()):
            here = place / "state" / k
            symbol = body.define(state.name, kind, here / "name")
            before.hidden[normal(state.name)] = "an `init` sees only what stands before the loop"
            state_shape = self.shape(state.shape, here / "shape", before, usage)
            tensor = Declaration(symbol, here, state.dtype, state_shape, state.boundary)
            carried.append((tensor, part(state.init, here / "init", before, symbol), state_texts(kind, state, here)))
        stages = self.stages(stage.stages or (), place / "stages", body, usage)
        states = [
            tree.State(tensor, init, *(part(text, tensor.place / field, body, tensor.symbol) for field, text in texts))
            for tensor, init, texts in carried
        ]
        condition = None if stage.while_ is None else self.expression(stage.while_, place / "while", body, control)
        for name in body.symbols.maps[0]:
            scope.hidden[name] = "a loop's stages and counter are not visible after it; use a state or a result"
        for carry in states:
            scope.add(carry.tensor.symbol)
        results = []
        for k, result in enumerate(stage.results or ()):
            here = place / "results" / k
            check_name(result.name, here / "name")
            symbol = Symbol(result.name, "loop", here / "name")
            results.append(tree.Result(symbol, here, part(result.of, here / "of", body, symbol), result.mode))
        for gathered in results:
            scope.add(gathered.symbol)
        count = None if stage.count is None else scope.define(stage.count, "loop", place / "count")
        fields = kind, place, index, shape, steps, counter, tuple(states), stages, condition, tuple(results), count
        loop = tree.Loop(*fields)
        if kind in METHODS:
            times = (
                self.expression(required(stage.times, "times", place), place / "times", before, control)
                if kind == "ode"
                else None
            )
            loop = tree.Solver(*fields, method_of(kind, stage, place), stage.tolerance, stage.absolute_tolerance, times)
            for carry in states:  # each is solved for with all the others
                control.reads |= carry.tensor.symbol.reads
        for symbol in loop.defines:
            symbol.reads.update(control.reads)
        usage.include(control)
        usage.loop_depth += 1
        usage.nodes *= ROOT_COPIES if kind == "root" else 1
        return loop


def state_texts(kind: str, state: models.LoopState, place: Place) -> list[tuple[str, str]]:
    own = STATE_FIELDS[kind]
    for field in (field for fields in STATE_FIELDS.values() for field in fields if field not in own):
        if getattr(state, field) is not None:
            raise (place / field).error(f"In a {kind} stage a state has no field `{field}`; give it a `{own[0]}`")
    if getattr(state, own[0]) is None:
        raise (place / own[0]).error(f"The field {own[0]!r} is required")
    return [(field, text) for field in own if (text := getattr(state, field)) is not None]


def method_of(kind: str, stage: models.Stage, place: Place) -> str:
    """Once the solver's other settings are checked too."""
    method = stage.method or METHODS[kind][0]
    if method not in METHODS[kind]:
        raise (place / "method").error(f"The methods of `{kind}` are {', '.join(METHODS[kind])}")
    if not stage.state:
        raise (place / "state").error("A solver needs at least one `state`")
    for field, most in (("tolerance", 1), ("absolute_tolerance", math.inf)):
        if (value := getattr(stage, field)) is not None and not 0 < value < most:
            raise (place / field).error(f"`{field}` must be above 0 and below {most}")
    for k, state in enumerate(stage.state):
        if state.preconditioner is not None and method == "newton":
            raise (place / "state" / k / "preconditioner").error(
                "Only the methods cg and gmres take a `preconditioner`"
            )
    return method


def required(value: str | None, field: str, place: Place) -> str:
    if value is None:
        raise (place / field).error(f"This stage needs the field `{field}`")
    return value


def check_fields(stage: models.Stage, place: Place) -> None:
    kind = stage.kind or "map"
    for field, value in stage:
        if value not in (None, []) and field not in FIELDS[kind] | {"kind", "description"}:
            kinds = " or ".join(other for other in FIELDS if field in FIELDS[other])
            name = field.rstrip("_")
            raise (place / name).error(f"A {kind} has no field `{name}`; remove it, or set `kind` to {kinds}")


def reversed_variables(scan: models.Stage, index: tuple[Symbol, ...], place: Place) -> frozenset[Symbol]:
    if not index:
        raise (place / "index").error("A scan needs an `index`, with one variable for each axis")
    remaining = {normal(symbol.name): symbol for symbol in index}
    for k, name in enumerate(scan.reverse or ()):
        if remaining.pop(normal(name), None) is None:
            raise (place / "reverse" / k).error(f"`reverse` lists variables of `index`, once each; not {quoted(name)}")
    return frozenset(index).difference(remaining.values())


def param(declared: models.Param, place: Place, scope: Scope) -> Declaration:
    dtype = declared.dtype or INT
    symbol = scope.define(declared.name, "param", place / "name")
    return Declaration(symbol, place, dtype, default=fitted(declared.value, dtype, place / "value"))


def fitted(value: Number, dtype: str, place: Place) -> Number:
    """A number from the JSON, which an integer type must hold exactly."""
    if dtype in INEXACT:
        return float(value)
    low, high = RANGES[dtype]
    if not math.isfinite(value) or value % 1:
        raise place.error(f"{value} is not a whole number, as {dtype} needs; set `dtype` to float32 or float64")
    if not low <= value <= high:
        raise place.error(f"{value:.17g} is outside {dtype}, which runs from {low} to {high}; choose a wider `dtype`")
    return int(value)


def declare_inputs(inputs: list[models.Input], place: Place, scope: Scope) -> list[Symbol]:
    """Defines the inputs, and then the sizes: the other new names that stand alone in their shapes."""
    symbols = [scope.define(item.name, "input", place / k / "name") for k, item in enumerate(inputs)]
    for k, item in enumerate(inputs):
        for axis, entry in enumerate(item.shape or ()):
            if entry.strip().isidentifier() and not scope.find(entry.strip()):
                scope.define(entry.strip(), "size", place / k / "shape" / axis)
    return symbols


def tensor_named(name: str, place: Place, scope: Scope) -> Symbol:
    symbol = scope.lookup(name, place)
    if symbol.role in ("param", "size"):
        raise place.error(f"The {symbol.role} {quoted(name)} can't be an output; define a stage with that value")
    return symbol


def outputs(names: list[str], place: Place, scope: Scope) -> tuple[Symbol, ...]:
    if not names:
        raise place.error("A pipeline needs at least one output")
    positions: dict[Symbol, int] = {}
    for k, name in enumerate(names):
        if positions.setdefault(tensor_named(name, place / k, scope), k) != k:
            raise (place / k).error(f"The output {quoted(name)} is listed twice; list it once")
    return tuple(positions)
