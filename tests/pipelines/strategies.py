"""Valid pipelines over the whole language, with inputs to run them on.

They are built to be comparable in floating point: values stay near 1, functions stay inside their domains, and
nothing that jumps (a comparison, a cast to an integer) is likely to sit on its edge.
"""

import json
from dataclasses import dataclass, field, replace
from itertools import count
from math import prod

import numpy as np
from hypothesis import note
from hypothesis import strategies as st

BOUNDARIES = ["zero", "clamp", "wrap", "symmetric", "reflect"]
INTEGERS = ["int64", "int32", "int16", "int8", "uint8", "uint16", "uint32"]
# Sizes, and the most points in one nest of loops: few enough for the interpreter, or enough for tiles and threads.
SMALL = [5, 2, 3, 4, 7, 9, 17, 37, 70, 1, 0, 16], 1500
LARGE = [70, 131, 257, 33, 3, 64, 1031, 20011], 1_000_000
SMOOTH = [
    "tanh({})", "sin({})", "-{}", "sigmoid({})", "exp(-abs({}))", "softplus({})", "cos({})", "atan({})", "erf({})",
    "relu({})", "abs({})", "log(1 + {} ** 2)", "sqrt(0.5 + {} ** 2)", "tanh({}) ** 3", "clamp({}, -0.61, 0.73)",
    "expm1(sin({}))", "log1p(abs({}))", "log2(2 + cos({}))", "asin(sin({}) / 2)", "acos(sin({}) / 2)",
    "tan(sin({}))", "sinh(sin({}))", "cosh(sin({}))", "erfc({})", "erfinv(sin({}) / 2)", "log_ndtr(tanh({}))",
    "lgamma(2 + sin({}))", "digamma(2 + sin({}))", "(2 + sin({})) ** -2", "{} % 0.7137",
    # The side not taken would give NaN, in the value or in a derivative.
    "log({0}) if {0} > 0.137 else 0.2", "where({0} < 0.137, 0.5, sqrt({0}))", "sqrt(relu(tanh({})) ** 6)",
]  # fmt: skip
BINARY = [
    "({} * {})", "({} + {})", "({} - {})", "({} * {})", "({} + {})", "({} / (1.5 + cos({})))", "max({}, {})",
    "min({}, {})", "logaddexp({}, {})", "lerp({}, {}, 0.3)", "atan2({}, 2 + sin({}))", "(2 + sin({})) ** tanh({})",
    "xlogy({}, 2 + sin({}))",
]  # fmt: skip
INTEGER_FORMS = [
    "({} + {})", "({} - {})", "({} * {} % 7)", "min({}, {})", "max({}, {})", "({} // (1 + abs({})))", "({} & {})",
    "({} ^ {})", "({} >> abs({}))", "({} % (1 + abs({})))",
]  # fmt: skip
# Each extent that is made from a size, with the subscripts that a variable over it can take in that size's axis.
DERIVED = {
    "max({n} - 2, 0)": ["{i}", "{i} + 1", "{i} + 2"],
    "({n} + 1) // 2": ["2 * {i}"],
    "2 * {n}": ["{i} // 2", "{i} % {n}"],
    "{n} + 1": [],
}


@dataclass(frozen=True)
class Case:
    pipeline: dict
    inputs: dict = field(repr=False)
    sizes: dict
    seed: int
    compile: object = field(default=None, repr=False)  # in place of `programs.compiled_without`


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[str, ...] = ()
    is_float: bool = True
    boundary: str | None = None


@dataclass(frozen=True)
class Scope:
    """`variables` maps each to an extent that it stays below. `whole` is the shape that bare tensors broadcast to."""

    tensors: list[Tensor]
    sizes: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    whole: tuple[str, ...] | None = None
    points: int = 1
    loops: int = 0
    is_closed: bool = False  # in a block, or a function with derivatives: no new inputs


class Author:
    """Writes one pipeline, and makes up inputs as its expressions want them."""

    def __init__(self, random, floats, may_fail, fixed_shapes, scale):
        self.random, self.floats, self.may_fail, self.fixed_shapes = random, floats, may_fail, fixed_shapes
        self.seed = random.randrange(2**32)
        self.data = np.random.default_rng(self.seed)
        self.numbers, (sizes, self.points) = count(), scale
        self.sizes = {name: self.pick(sizes) for name in "NMK"} | {"R": random.randint(1, 3)}
        self.is_plain = self.chance(0.5)  # short expressions, and mostly the nests that the scheduler rearranges
        self.declared, self.values, self.inputs, self.functions, self.blocks = [], {}, [], [], []

    def pick(self, options):
        return options[self.random.randrange(len(options))]

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def length(self, extent):
        return eval(extent, dict(self.sizes))

    def case(self):
        scope = Scope([], list(self.sizes))
        stages = self.stages(scope, self.random.randint(1, 4))
        *earlier, last = [tensor.name for tensor in scope.tensors]
        outputs = [last, *(name for name in earlier if self.chance(0.3))]
        if self.chance(0.5) or not self.inputs:
            weighted = " + ".join(f"sum({self.pick(['sin({})', '{}', '{} ** 2']).format(name)})" for name in outputs)
            stages.append({"name": "loss", "expr": f"{weighted} + {self.new_input((), True).name}"})
            outputs = ["loss", *(name for name in outputs if self.chance(0.3))]
        if self.may_fail:
            stages.append(self.risky_stage(scope))
            outputs.append(stages[-1]["name"])
        for size in "NMK":
            if not any(size in declared["shape"] for declared in self.declared):
                self.declared.append({"name": size, "dtype": self.pick(["int64", "int32"]), "shape": []})
                self.values[size] = np.array(self.sizes[size], self.declared[-1]["dtype"])
        estimates = self.pick([{}, self.sizes, dict.fromkeys("NMK", 4096), {"N": 10**6, "M": 3, "K": 64}])
        pipeline = {
            "inputs": self.declared,
            "params": [{"name": "R", "value": self.sizes["R"]}],
            "estimates": {size: value for size, value in estimates.items() if size != "R"},
            "functions": self.functions,
            "blocks": self.blocks,
            "stages": stages,
            "outputs": outputs,
        }
        return Case(pipeline, self.values, self.sizes, self.seed)

    # Tensors and their shapes

    def extent(self, scope):
        size = self.pick(scope.sizes)
        extent = self.pick([size] * 6 + ["3", "2", "1", self.pick(list(DERIVED)).format(n=size)])
        return (
            extent if scope.points * self.length(extent) <= self.points else "2" if scope.points < self.points else "1"
        )

    def over(self, scope, extent, variable=None):
        variables = scope.variables | ({variable: extent} if variable else {})
        return replace(scope, variables=variables, points=scope.points * max(self.length(extent), 1))

    def shape(self, scope, least=0):
        """A new shape, or as often a tensor's, so that stages chain."""
        known = [t.shape for t in scope.tensors if len(t.shape) >= least and self.fits(scope, t.shape)]
        if known and self.chance(0.5):
            return self.pick(known[::-1])
        shape = []
        for _ in range(max(least, self.pick([1, 2, 1, 2, 3, 0]))):
            shape.append(self.extent(scope))
            scope = self.over(scope, shape[-1])
        return tuple(shape)

    def fits(self, scope, shape):
        return all(extent[0] != "c" for extent in shape) and scope.points * prod(map(self.length, shape)) <= self.points

    def indexed(self, scope, shape):
        index = [self.name("i") for _ in shape]
        for variable, extent in zip(index, shape, strict=True):
            scope = self.over(scope, extent, variable)
        return index, replace(scope, whole=None)

    def whole(self, scope, shape):
        return replace(scope, whole=shape, points=scope.points * max(prod(map(self.length, shape)), 1))

    def new_input(self, shape, is_float):
        tensor = Tensor(self.name("x"), tuple(shape), is_float, self.boundary(shape))
        dtype = self.pick(self.floats if is_float else [*INTEGERS, "bool"])
        lengths = list(map(self.length, shape))
        values = self.data.normal(size=lengths) if is_float else self.data.integers(-2 * (dtype[0] == "i"), 6, lengths)
        self.values[tensor.name] = np.asarray(values, dtype)
        self.declared.append({"name": tensor.name, "dtype": dtype, "shape": list(shape)} | self.fields(tensor))
        self.inputs.append(tensor)
        return tensor

    def boundary(self, shape):
        if shape and self.chance(0.3):
            return self.pick(BOUNDARIES) if all(map(self.length, shape)) else "zero"
        return None

    def fields(self, tensor):
        return {"boundary": tensor.boundary} if tensor.boundary else {}

    def tensor(self, scope, is_float, shape, suits=lambda tensor: True):
        """A visible tensor, preferably a recent one, or else a new input of this shape."""
        own = [t for t in scope.tensors[::-1] if t.is_float == is_float and suits(t)]
        inputs = [t for t in self.inputs if t.is_float == is_float and suits(t) and not scope.is_closed]
        if own and (scope.is_closed or self.chance(0.6)):
            return self.pick([own[0], *own])
        if scope.is_closed or (inputs and (len(self.inputs) > 5 or self.chance(0.5))):
            return self.pick(inputs) if inputs else None
        return self.new_input(shape, is_float)

    # Reads

    def read(self, scope, is_float, depth):
        def broadcasts(tensor):
            pairs = zip(tensor.shape[::-1], scope.whole[::-1], strict=False)
            return len(tensor.shape) <= len(scope.whole) and all(own in (wanted, "1") for own, wanted in pairs)

        if scope.whole is not None and self.chance(0.85):
            shape = ["1" if self.chance(0.1) else extent for extent in scope.whole[self.pick([0, 0, 0, 1]) :]]
            tensor = self.tensor(scope, is_float, shape, broadcasts)
            return tensor.name if tensor else None
        extents = [extent for extent in list(scope.variables.values())[-3:] if self.chance(0.8)]
        extents = [self.base_of(extent) for extent in (extents[::-1] if self.chance(0.2) else extents)]
        tensor = self.tensor(scope, is_float, extents, lambda tensor: all(e[0] != "c" for e in tensor.shape))
        return self.element(scope, tensor, depth) if tensor else None

    def base_of(self, extent):
        return next((size for size in "NMK" if size in extent), extent)

    def element(self, scope, tensor, depth):
        if not tensor.shape:
            return tensor.name
        guards = []
        subscripts = [self.subscript(scope, extent, tensor.boundary, guards, depth) for extent in tensor.shape]
        text = f"{tensor.name}[{', '.join(subscripts)}]"
        return f"({text} if {' and '.join(guards)} else 1)" if guards else text

    def subscript(self, scope, extent, boundary, guards, depth):
        exact = [i for i, own in scope.variables.items() if own == extent]
        derived = [
            form.format(i=i, n=extent)
            for pattern, forms in DERIVED.items()
            for i, own in scope.variables.items()
            if own == pattern.format(n=extent) and extent.isidentifier()
            for form in forms
        ]
        if (exact or derived) and self.chance(0.5 if boundary else 0.8):
            i = self.pick(exact[::-1] + derived)
            return f"{extent} - 1 - ({i})" if self.chance(0.1) else i
        variables = list(scope.variables) or ["0"]
        i, j = self.pick(exact or variables), self.pick(variables)
        forms = [f"{i} + 1", f"{i} - 1", f"{i} + {j} - 1", i, f"2 * {i} - 3", f"{i} - {j}", None, None]
        index = self.pick(forms) or self.integer(scope, min(depth, 1))
        if boundary:
            return index
        if self.length(extent) and self.chance(0.5):
            return self.pick([f"({index}) % ({extent})", f"clamp({index}, 0, {extent} - 1)"])
        guards.append(f"0 <= {index} < {extent}")
        return index

    # Expressions

    def real(self, scope, depth):
        kind = self.pick(["read"] + ["binary"] * 4 + ["smooth", "smooth", "reduce", "reduce", "if", "call", "other"])
        if depth <= 0 or kind == "read":
            return self.read(scope, True, depth) or "0.6"
        depth -= 1
        match kind:
            case "binary":
                return self.pick(BINARY).format(self.real(scope, depth), self.real(scope, depth - self.chance(0.5)))
            case "smooth":
                return f"({self.pick(SMOOTH).format(f'({self.real(scope, depth)})')})"
            case "reduce":
                return self.reduction(scope, depth)
            case "if":
                return (
                    f"({self.real(scope, depth)} if {self.condition(scope, depth)} else {self.real(scope, depth - 1)})"
                )
            case "call" if not scope.is_closed:
                return f"{self.function()}({self.real(scope, depth)}, {self.real(scope, depth - 1)})"
        integer = self.integer(scope, depth)
        other = self.pick([f"0.25 * {integer}", "1.3", f"uniform(3, {integer})", f"normal({integer}, 5)"])
        return f"({other} {self.pick('*+')} {self.real(scope, depth)})"

    def integer(self, scope, depth):
        kind = self.pick(["variable", "read", "read", "form", "form", "floor", "condition", "reduce"])
        if kind == "read" and (text := self.read(scope, False, depth - 1) if depth >= 0 else None):
            return text
        if depth > 0:
            depth -= 1
            match kind:
                case "form":
                    return self.pick(INTEGER_FORMS).format(self.integer(scope, depth), self.integer(scope, depth))
                case "floor":
                    return f"int32({self.pick(['floor', 'ceil', 'round'])}(2 * sin({self.real(scope, 0)}) + 0.137))"
                case "condition":
                    return f"({self.integer(scope, depth)} if {self.condition(scope, depth)} else 2)"
                case "reduce":
                    clauses, inner = self.clauses(scope, 1)
                    if self.chance(0.5):
                        return f"(sum({self.integer(inner, depth)} for {clauses[0]}) % 5)"
                    return f"{self.pick(['argmax', 'argmin'])}({self.integer(inner, depth)} for {clauses[0]})"
        return self.pick([*scope.variables, *scope.variables, "1", "2", self.pick(scope.sizes)])

    def condition(self, scope, depth):
        kind = self.pick(["real", "real", "integer", "integer", "logic", "reduce"])
        if depth > 0 and kind == "logic":
            form = self.pick(["({} and {})", "({} or {})", "({} & {})", "({} and not {})", "({} ^ {})"])
            return form.format(self.condition(scope, depth - 1), self.condition(scope, depth - 1))
        if depth > 0 and kind == "reduce":
            clauses, inner = self.clauses(scope, 1)
            return f"{self.pick(['any', 'all'])}({self.condition(inner, depth - 1)} for {clauses[0]})"
        if kind == "real":
            return f"({self.real(scope, depth - 1)} {self.pick('<>')} 0.137)"
        comparison = self.pick(["<", ">=", "==", "!=", "<="])
        return f"({self.integer(scope, depth - 1)} {comparison} {self.integer(scope, depth - 1)})"

    def clauses(self, scope, number):
        clauses = []
        for _ in range(number):
            variable, extent, bounds = self.name("k"), self.extent(scope), None
            outer = [(i, own) for i, own in scope.variables.items() if scope.points * self.length(own) <= self.points]
            if outer and self.chance(0.25):
                i, extent = self.pick(outer)
                bounds = self.pick([i, f"{i} + 1, {extent}", f"{i}, -1, -1", f"max({i} - 2, 0), {i} + 1"])
            elif self.chance(0.25):
                n = self.integer(replace(scope, whole=None), 0)
                forms = [f"1, {extent}, 2", f"min({n}, {extent})", f"abs({n}), {extent}", f"0, {extent}, 1 + abs({n})"]
                bounds = self.pick(forms)
            scope = self.over(scope, extent, variable)
            condition = f" if {self.condition(replace(scope, whole=None), 0)}" if self.chance(0.15) else ""
            clauses.append(f"{variable} in range({bounds or extent}){condition}")
        return clauses, replace(scope, whole=None)

    def reduction(self, scope, depth):
        if self.chance(0.2):
            inner, tail = self.whole(scope, self.shape(scope, 1)), ""
        else:
            clauses, inner = self.clauses(scope, self.pick([1, 1, 1, 2]))
            tail = "".join(f" for {clause}" for clause in clauses)
        kind = self.pick(["contraction", "sum", "sum", "contraction", "max", "min", "logsumexp", "prod", "mean"])
        if kind == "contraction":
            return f"(0.3 * sum({self.real(inner, 0)} * {self.real(inner, 0)}{tail}))"
        term = self.real(inner, depth)
        match kind:
            case "sum":
                return f"(0.3 * sum({term}{tail}))"
            case "prod":
                return f"tanh(prod(1 + 0.2 * sin({term}){tail}))"
            case "mean":
                return f"where(isnan(mean({term}{tail})), 0.5, mean({term}{tail}))"
        return f"tanh({kind}({term}{tail}))"  # finite even when it is empty

    def function(self):
        if self.functions and self.chance(0.5):
            return self.pick(self.functions)["name"]
        a, b = self.name("a"), self.name("b")
        function = {"name": self.name("f"), "args": [a, b]}
        if self.chance(0.3):
            function |= {"expr": f"sin({a}) * {b}", "derivatives": [f"cos({a}) * {b}", f"sin({a})"]}
        else:
            function["expr"] = self.real(Scope([Tensor(a), Tensor(b)], ["R"], is_closed=True), 2)
        self.functions.append(function)
        return function["name"]

    # Stages

    def stages(self, scope, number):
        drawn = [self.stage(scope) for _ in range(number)]
        return [stage for entry in drawn for stage in (entry if isinstance(entry, list) else [entry])]

    def stage(self, scope):
        """One stage, or a list of a few that belong together."""
        kinds = (
            [self.indexed_map] * 4 + [self.whole_map] * 2 + [self.scan, self.scatter, self.integer_map, self.stacking]
        )
        kinds = (kinds if self.chance(0.3) or not self.is_plain else [self.whole_map]) + [self.stencil]
        kinds += [self.loop] * (2 - scope.loops - self.is_plain)
        kinds += [self.block_call, self.contraction, self.contraction] * (not scope.is_closed)
        return self.pick(kinds)(scope)

    def define(self, scope, shape, is_float=True, **fields):
        tensor = Tensor(self.name("s"), tuple(shape), is_float, self.boundary(shape))
        scope.tensors.append(tensor)
        dtype = {"dtype": self.pick(self.floats)} if is_float and self.chance(0.2) else {}
        return {"name": tensor.name, "shape": list(shape)} | dtype | self.fields(tensor) | fields

    def depth(self):
        return self.pick([1, 1, 2] if self.is_plain else [1, 2, 2, 3])

    def indexed_map(self, scope):
        shape = self.shape(scope)
        index, inner = self.indexed(scope, shape)
        return self.define(scope, shape, index=index, expr=self.real(inner, self.depth()))

    def whole_map(self, scope):
        shape = self.shape(scope)
        return self.define(scope, shape, expr=self.real(self.whole(scope, shape), self.depth()))

    def integer_map(self, scope):
        shape = self.shape(scope, 1)
        index, inner = self.indexed(scope, shape)
        text = f"{self.integer(inner, 2)} % 9"
        return self.define(scope, shape, False, index=index, expr=text, dtype=self.pick(INTEGERS))

    def operand(self, scope, shape):
        """A float tensor of just this shape."""
        return self.tensor(scope, True, shape, lambda t: t.shape == tuple(shape)) or self.new_input(shape, True)

    def shifted(self, tensor, subscripts):
        text = f"{tensor.name}[{', '.join(subscripts)}]" if subscripts else tensor.name
        guards = [f"0 <= {i} < {n}" for i, n in zip(subscripts, tensor.shape, strict=True) if not i.isidentifier()]
        return f"({text} if {' and '.join(guards)} else 0)" if guards and not tensor.boundary else text

    def stencil(self, scope):
        if scope.is_closed:
            return self.indexed_map(scope)
        shape = self.shape(scope, 1)
        index, _ = self.indexed(scope, shape)
        source = self.operand(scope, shape)
        shifts = [[i + self.pick(["", "", " + 1", " - 1", " + 2"]) for i in index] for _ in range(self.pick([2, 3, 5]))]
        text = self.pick([" + ", " - ", " * 0.3 + "]).join(self.shifted(source, subscripts) for subscripts in shifts)
        return self.define(scope, shape, index=index, expr=self.pick(["0.3 * ({})", "sin({})"]).format(text))

    def stacking(self, scope):
        """A short new axis, on which a chain of choices puts a different formula at each position."""
        shape, height = self.shape(scope, 1), self.pick([2, 2, 3, 4, 13])
        index, inner = self.indexed(self.over(scope, str(height)), shape)
        k, axis = self.name("i"), self.random.randint(0, len(shape))
        *terms, last = (self.real(inner, self.pick([0, 0, 1])) for _ in range(height))
        chain = "".join(f"{term} if {k} == {position} else " for position, term in enumerate(terms)) + last
        index, shape = [*index[:axis], k, *index[axis:]], (*shape[:axis], str(height), *shape[axis:])
        return self.define(scope, shape, index=index, expr=f"{self.real(inner, 0)} * ({chain})")

    def contraction(self, scope):
        """A matrix product, a convolution, or a reduction along some axes."""
        shape = self.shape(scope, 1)
        index, inner = self.indexed(scope, shape)
        axes, clauses = [[], []], ""
        for i, extent in zip(index, shape, strict=True):
            for side in self.pick([[0], [1], [0], [1], [0, 1]]):
                axes[side].append((i, extent))
        for _ in range(self.pick([1, 1, 2])):
            k, is_window = self.name("k"), axes[0] and self.chance(0.4) and inner.points * 5 <= self.points
            extent = self.pick(["3", "5", "R"]) if is_window else self.extent(inner)
            inner, clauses = self.over(inner, extent), f"{clauses} for {k} in range({extent})"
            if is_window:
                i, own = axes[0].pop(self.random.randrange(len(axes[0])))
                forms = [(f"{i} + {k} - 1", own), (f"{i} - {k}", own), (f"2 * {i} + {k}", own)]
                axes[0].append(self.pick([*forms, (f"{i} + {k}", f"{own} + {extent}")]))
            else:
                axes[0].insert(self.random.randint(0, len(axes[0])), (k, extent))
            axes[1].insert(self.random.randint(0, len(axes[1])), (k, extent))
        factors = [self.shifted(self.operand(scope, [n for _, n in side]), [i for i, _ in side]) for side in axes]
        forms = ["0.1 * sum({} * {}{})"] * 3 + ["tanh(sum({} * {}{}))", "0.1 * sum(sin({}) * {}{})"]
        forms += ["sum(exp(-({} - {}) ** 2){}) / 9", "tanh(logsumexp({} + {}{}))", "tanh(max({} * {}{}))"]
        if self.chance(0.3):
            tests = [
                "({i} - {k}) % 2 == 0",
                "({i} + {k} - 4) % 3 == 0",
                "{k} <= {i}",
                "{k} > {i} + 1",
                "{k} == {i} - 1",
            ]
            clauses += " if " + self.pick(tests).format(i=self.pick(index), k=k)
            forms = ["0.1 * sum({} * {}{})", "0.1 * sum({1}{2})"]
        return self.define(scope, shape, index=index, expr=self.pick(forms).format(*factors, clauses))

    def scan(self, scope):
        shape = self.shape(scope, 1)
        index, inner = self.indexed(scope, shape)
        reverse = [i for i in index if self.chance(0.3)]
        fresh = self.real(inner, self.depth() - 1)
        stage = self.define(scope, shape, kind="scan", index=index, reverse=reverse, dtype=self.pick(self.floats))

        def earlier():
            axis, subscripts = self.random.randrange(len(index)), list(index)
            i, extent = index[axis], shape[axis]
            if self.chance(0.2) and inner.points * self.length(extent) <= self.points:
                k = subscripts[axis] = self.name("k")
                span = f"{i} + 1, {extent}" if i in reverse else i
                term = f"{stage['name']}[{', '.join(subscripts)}] / 8"
                return f"tanh({self.pick(['sum', 'max'])}({term} for {k} in range({span})))"
            subscripts[axis] = f"{i} {'+' if i in reverse else '-'} {self.pick([1, 1, 2])}"
            for later in range(axis + 1, len(index)):
                subscripts[later] += self.pick(["", "", " - 1", " + 1"])
            text = f"{stage['name']}[{', '.join(subscripts)}]"
            guard = " and ".join(f"0 <= {s} < {n}" for s, n in zip(subscripts, shape, strict=True) if s not in index)
            return text if stage.get("boundary") == "zero" else f"({text} if {guard} else 0)"

        forms = ["{} + 0.7 * {}", "tanh({} + 0.9 * {})", "sin({}) * {} + 0.5", "{} + 0.4 * ({} - {})"]
        forms += ["{} + 0.5 * max({}, {})", "{} + 0.5 * logaddexp({}, {})"]
        return stage | {"expr": self.pick(forms).format(fresh, earlier(), earlier())}

    def scatter(self, scope):
        shape = self.shape(scope)
        clauses, inner = self.clauses(scope, self.pick([1, 2]))
        guards = []
        at = [self.subscript(inner, extent, None, guards, 1) for extent in shape]
        clauses[-1] += "".join(f" if {guard}" for guard in guards)
        combine = self.pick(["sum", "sum", "max", "min"])
        text = f"0.3 * {self.real(inner, self.depth() - 1)}"
        stage = self.define(scope, shape, kind="scatter", over=clauses, at=at, combine=combine, expr=text)
        if combine == "sum":
            return stage
        # An element that nothing reaches is infinite, so only a squashed copy is handed on.
        scope.tensors.pop()
        squashed = self.define(scope, shape, expr=f"tanh({stage['name']})")
        return [stage, squashed]

    def loop(self, scope):
        stage, each = {"kind": "loop", "counter": self.name("t"), "count": self.name("c")}, ()
        before = replace(scope, loops=scope.loops + 1)
        if self.chance(0.3):
            each = self.shape(scope, 1)
            index, before = self.indexed(before, each)
            stage |= {"index": index, "shape": list(each)}
        steps = self.pick([self.extent(before), self.extent(before), "4", "6"])
        stage["steps"], body = steps, self.over(replace(before, tensors=list(before.tensors)), steps, stage["counter"])
        is_ragged = bool(before.variables) and self.chance(0.2)
        if is_ragged:
            stage["steps"] = f"min({self.pick(list(before.variables))}, {steps})"
        shapes = [self.shape(body) for _ in range(self.pick([1, 1, 2]))]
        stage["state"] = [
            self.define(body, shape, init=self.real(self.whole(before, shape), self.pick([0, 1]))) for shape in shapes
        ]
        visible = body.tensors[-len(shapes) :]
        stage["stages"] = self.stages(body, self.pick([0, 1, 1, 2]))
        for state, shape in zip(stage["state"], shapes, strict=True):
            form = self.pick(["0.6 * {0} + 0.3 * sin({1})", "0.5 * tanh({1})", "0.5 * {0} * cos({1}) + 0.2"])
            state["next"] = form.format(state["name"], self.real(self.whole(body, shape), self.pick([0, 1, 2])))
        if self.chance(0.4):
            stage["while"] = f"{stage['counter']} < 1 or {self.condition(self.whole(body, ()), 1)}"
        modes = ["sum", "sum", "prod"] + ["last"] * (self.length(steps) > 0 and not is_ragged)
        is_top = not scope.loops and not each and not scope.is_closed
        if not is_ragged and ("while" not in stage or (is_top and not self.fixed_shapes)):
            modes += ["stack"] * 2
        stage["results"] = []
        for _ in range(self.pick([0, 1, 1, 2])):
            source, mode = self.pick([t for t in body.tensors[len(before.tensors) :] if t.is_float]), self.pick(modes)
            if all(extent[0] != "c" for extent in source.shape):
                of = {"prod": "1 + 0.1 * sin({})", "sum": "0.3 * {}"}.get(mode, "{}").format(source.name)
                stage["results"].append({"name": self.name("r"), "of": of, "mode": mode})
                height = (stage["count"] if "while" in stage else steps,) * (mode == "stack")
                visible.append(Tensor(stage["results"][-1]["name"], (*height, *source.shape)))
        scope.tensors.append(Tensor(stage["count"], each, False))
        scope.tensors.extend(Tensor(t.name, (*each, *t.shape)) for t in visible)
        return stage

    def block_call(self, scope):
        shape = tuple(map(self.base_of, self.shape(scope, 1)))
        if not self.fits(scope, shape):
            return self.whole_map(scope)
        argument, formal = self.define(scope, shape, expr=self.real(self.whole(scope, shape), 1)), self.name("v")
        sizes = ["R", *(extent for extent in shape if extent.isidentifier())]
        inner = Scope([Tensor(formal, shape)], sizes, points=scope.points, loops=scope.loops, is_closed=True)
        stages = self.stages(inner, self.pick([1, 2]))
        output, name = inner.tensors[-1], self.name("g")
        self.blocks.append(
            {"name": name, "inputs": [{"name": formal, "shape": list(shape)}], "stages": stages, "output": output.name}
        )
        return [argument, self.define(scope, output.shape, expr=f"0.5 * {name}({argument['name']})")]

    def risky_stage(self, scope):
        """One read, write or division that the data may or may not allow."""
        shape = self.shape(scope, 1)
        index, inner = self.indexed(scope, shape)
        i, n, extent = self.pick(index), self.integer(inner, 1), self.extent(scope)
        subscript = self.pick([i, f"{i} + 1", f"{i} - 1", n, f"{i} + {n}", f"2 * {i}"])
        guard = self.pick(["True", self.condition(inner, 0), f"{i} == 16"])
        if self.chance(0.25):
            over = [f"{i} in range({own})" for i, own in zip(index, shape, strict=True)]
            over[-1] += f" if {guard}"
            return self.define(scope, [extent], kind="scatter", over=over, at=[subscript], expr=self.real(inner, 0))
        vector = self.new_input([extent], True).name
        risk = self.pick([f"{vector}[{subscript}]", f"sum({vector}[k] for k in range({subscript}))", f"7 // ({n})"])
        return self.define(scope, shape, index=index, expr=f"{self.real(inner, 1)} + ({risk} if {guard} else 0)")


def write_case(random, floats=("float32", "float64"), may_fail=False, fixed_shapes=False, scale=SMALL):
    """With `fixed_shapes`, no output's shape depends on the values of float inputs."""
    return Author(random, floats, may_fail, fixed_shapes, scale).case()


@st.composite
def cases(draw, **options):
    case = write_case(draw(st.randoms(use_true_random=False)), **options)
    note(f"sizes {case.sizes}, pipeline {json.dumps(case.pipeline)}")
    return case
