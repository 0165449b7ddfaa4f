"""Expression text to trees. Python's parser reads the text; nothing ever executes it."""

import ast
from collections.abc import Iterable
from inspect import Parameter
from itertools import accumulate
from types import EllipsisType

from gradpipe.errors import Error
from gradpipe.ir.dtypes import INT, RANGES
from gradpipe.language import tree
from gradpipe.language.advice import CONSTANTS, FUNCTIONS, for_attribute, for_function
from gradpipe.language.builtins import BUILTINS
from gradpipe.language.builtins.table import NAME
from gradpipe.language.operations import OPERATIONS
from gradpipe.language.reductions import REDUCTIONS
from gradpipe.language.scopes import Scope, counted, quoted
from gradpipe.language.tree import Node, Place, Usage
from gradpipe.settings import EngineSettings

# fmt: off
SIGNS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>", ast.MatMult: "@",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.USub: "unary -", ast.UAdd: "unary +", ast.Invert: "~", ast.Not: "not", ast.And: "and", ast.Or: "or",
}
# fmt: on
REMEDIES: dict[type[ast.AST], str] = {
    ast.GeneratorExp: "a generator stands only as the one argument of a reduction such as sum",
    ast.ListComp: "leave out the square brackets, as in sum(x[i] for i in range(N))",
    ast.Lambda: "define a function under `functions`",
    ast.Constant: "the literals are numbers, True and False",
    ast.Is: "compare with ==",
    ast.IsNot: "compare with !=",
    ast.Starred: "write the items out",
}
BLANKS = str.maketrans("\n\r\t\f\v", "     ")


class Parser:
    """Parses the text of one field, and adds what it uses to `usage`."""

    def __init__(self, text: str, place: Place, usage: Usage, settings: EngineSettings) -> None:
        if (size := len(text.encode())) > settings.max_expression_bytes:
            raise place.past_limit(
                f"The expression has {size} bytes", "max_expression_bytes", settings.max_expression_bytes
            )
        self.text = text.translate(BLANKS).lstrip(" ")
        self.indent = len(text) - len(self.text)
        self.pointer, self.usage, self.settings = place.pointer, usage, settings
        self.depth = 0

    def expression(self, scope: Scope) -> Node:
        return self.node(self.parse(), scope)

    def over(self, scope: Scope) -> tree.Clause:
        """A scatter's loop, whose variable joins the scope."""
        match self.parse("(0 for ", ")"):
            case ast.GeneratorExp(ast.Constant(), [clause]):
                return self.clause(clause, scope)
        raise Place(self.pointer, 1).error("Each entry of `over` is one loop, as in `p in range(N) if w[p] > 0`")

    def parse(self, prefix: str = "", suffix: str = "") -> ast.expr:
        source = prefix + self.text + suffix
        self.source = source.encode()
        self.indent -= len(prefix)
        # Python counts bytes, and users count characters.
        self.columns = list(accumulate((byte & 0xC0 != 0x80 for byte in self.source), initial=self.indent + 1))
        for character in "#\0":
            if character in source:
                place = Place(self.pointer, self.indent + source.index(character) + 1)
                raise place.error(f"An expression can't hold {character!r}; put comments in `description`")
        if not self.text:
            raise Place(self.pointer, 1).error("The expression is empty")
        try:
            return ast.parse(source, mode="eval").body
        except (RecursionError, MemoryError):
            raise self.too_deep(Place(self.pointer)) from None
        except SyntaxError as error:
            place = Place(self.pointer, max(self.indent + (error.offset or len(source)), 1))
            if "too many nested" in error.msg:
                raise self.too_deep(place) from None
            raise place.error(f"The expression is not valid Python syntax: {error.msg}") from None

    def too_deep(self, place: Place) -> Error:
        limit = self.settings.max_expression_depth
        return place.past_limit("The expression is nested too deeply", "max_expression_depth", limit)

    def place(self, node: ast.expr) -> Place:
        return Place(self.pointer, self.columns[node.col_offset])

    def place_after(self, left: ast.expr) -> Place:
        """Where the operator stands that follows an operand."""
        offset = left.end_col_offset or 0
        while self.source[offset] in b" )":
            offset += 1
        return Place(self.pointer, self.columns[offset])

    def spelling(self, node: ast.expr) -> bytes:
        return self.source[node.col_offset : node.end_col_offset]

    def unsupported(self, node: ast.expr, culprit: ast.AST | None = None) -> Error:
        remedy = REMEDIES.get(type(culprit or node), "use numbers, names, operators, subscripts and calls")
        return self.place(node).error(f"{quoted(self.spelling(node).decode())} is not supported: {remedy}")

    def nodes(self, parts: Iterable[ast.expr], scope: Scope) -> tuple[Node, ...]:
        return tuple([self.node(part, scope) for part in parts])

    def node(self, node: ast.expr, scope: Scope) -> Node:
        if self.depth > self.settings.max_expression_depth:
            raise self.too_deep(self.place(node))
        self.depth += 1
        self.usage.nodes += 1
        result = self.translate(node, scope)
        self.depth -= 1
        return result

    def translate(self, node: ast.expr, scope: Scope) -> Node:
        place = self.place(node)
        match node:
            case ast.Constant(int() | float() | complex() as value):
                return self.constant(value, place)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as value)):
                return self.constant(-value, place)
            case ast.Name(name) if name in CONSTANTS and not scope.find(name):
                return self.constant(CONSTANTS[name], place)
            case ast.Name(name):
                return tree.Name(place, self.symbol(name, place, scope))
            case ast.Constant(str() | None as word):
                return tree.Word(place, word)
            case ast.List(items) | ast.Tuple(items):
                return tree.Listing(place, self.nodes(items, scope), isinstance(node, ast.Tuple))
            case ast.Subscript(base, inside):
                return tree.Read(place, self.node(base, scope), self.subscripts(inside, scope))
            case ast.Attribute(base, "real" | "imag" as name):
                return self.operation(name, place, self.nodes([base], scope))
            case ast.Attribute(base, name) if f".{name}" in BUILTINS:
                return self.builtin(f".{name}", place, [base], [], scope)
            case ast.UnaryOp(op, operand):
                return self.operation(SIGNS[type(op)], place, self.nodes([operand], scope))
            case ast.BoolOp(op, operands):
                return self.operation(SIGNS[type(op)], place, self.nodes(operands, scope))
            case ast.IfExp(condition, then, otherwise):
                return self.operation("where", place, self.nodes([condition, then, otherwise], scope))
            case ast.BinOp():
                return self.chain(node, scope)
            case ast.Compare(first, ops, others):
                triples = zip([first, *others], ops, others, strict=False)
                start = self.node(first, scope)
                return tree.Comparison(place, start, tuple([self.link(node, *triple, scope) for triple in triples]))
            case ast.Call(ast.Name(name)):
                return self.once(node, scope, self.call(node, name, scope))
            case ast.Attribute(base, name) | ast.Call(ast.Attribute(base, name)):
                module = ast.unparse(base)
                advice = for_attribute(module if not scope.find(module) else "", name, isinstance(node, ast.Call))
                raise place.error(f"{quoted(self.spelling(node).decode())} is not supported: {advice}")
            case ast.Call(callee):
                raise self.unsupported(node, callee)
        raise self.unsupported(node)

    def once(self, node: ast.expr, scope: Scope, translated: Node) -> Node:
        """A reduction or built-in that is written twice in one scope is one node, and so is computed once."""
        if not isinstance(translated, tree.Reduce | tree.Builtin):
            return translated
        return scope.written.setdefault((self.pointer, self.spelling(node)), translated)

    def subscripts(self, inside: ast.expr, scope: Scope) -> tuple[Node, ...]:
        subscripts: list[Node] = []
        for item in inside.elts if isinstance(inside, ast.Tuple) else [inside]:
            match item:
                case ast.Slice(start, stop, step):
                    bounds = [self.node(bound, scope) if bound else None for bound in (start, stop, step)]
                    given = (None if isinstance(b, tree.Word) and b.value is None else b for b in bounds)
                    subscripts.append(tree.Slice(self.place(item), tuple(given)))
                case ast.Constant(str()):
                    raise self.unsupported(item)
                case ast.Constant(EllipsisType()):
                    if any(isinstance(earlier, tree.Word) and earlier.value for earlier in subscripts):
                        raise self.place(item).error("Subscripts can have only one ...")
                    subscripts.append(tree.Word(self.place(item), ...))
                case _:
                    subscripts.append(self.node(item, scope))
        return tuple(subscripts)

    def constant(self, value: int | float | complex, place: Place) -> Node:
        if not isinstance(value, int):
            self.usage.makes_floats = True
        elif not RANGES[INT][0] <= value <= RANGES[INT][1]:
            raise place.error("This integer doesn't fit an int64; write it as a float, such as 1e20")
        return tree.Constant(place, value)

    def symbol(self, name: str, place: Place, scope: Scope) -> tree.Symbol:
        if not scope.find(name) and name not in scope.hidden and (name in scope.callees or name in FUNCTIONS):
            raise place.error(f"{quoted(name)} is a function and not a value; call it with round brackets")
        symbol = scope.lookup(name, place)
        self.usage.reads.add(symbol)
        return symbol

    def operation(self, name: str, place: Place, operands: tuple[Node, ...]) -> tree.Operation:
        self.usage.makes_floats |= name in OPERATIONS and OPERATIONS[name].makes_floats
        return tree.Operation(place, name, operands)

    def chain(self, node: ast.expr, scope: Scope) -> Node:
        spine = []
        while isinstance(node, ast.BinOp):
            spine.append(node)
            node = node.left
        self.usage.nodes += len(spine) - 1
        first = self.node(node, scope)
        links = [self.link(part, part.left, part.op, part.right, scope) for part in reversed(spine)]
        return tree.Chain(self.place(spine[0]), first, tuple(links))

    def link(self, whole: ast.expr, left: ast.expr, op: ast.AST, right: ast.expr, scope: Scope) -> tree.Operation:
        if type(op) not in SIGNS:
            raise self.unsupported(whole, op)
        return self.operation(SIGNS[type(op)], self.place_after(left), (self.node(right, scope),))

    def call(self, node: ast.Call, name: str, scope: Scope) -> Node:
        place, arguments, given = self.place(node), node.args, len(node.args)
        callee = scope.callees.get(name)
        if not (callee or name in FUNCTIONS):
            if scope.find(name):
                raise place.error(f"{quoted(name)} is a value and not a function; subscripts take square brackets")
            advice = for_function(name, scope.callees)
            raise place.error(f"There is no function {quoted(name)} here; {advice}")
        is_generator = not callee and name in REDUCTIONS and given == 1 and isinstance(arguments[0], ast.GeneratorExp)
        if not (callee or is_generator) and name in BUILTINS and (name not in OPERATIONS or given <= 1):
            return self.builtin(name, place, arguments, node.keywords, scope)
        if node.keywords:
            raise place.error(f"{quoted(name)} takes no keywords {'with a generator' if is_generator else 'here'}")
        if callee:
            if isinstance(callee, tree.Function):
                least = most = len(callee.arguments)
            else:
                least = max((k + 1 for k, declared in enumerate(callee.inputs) if declared.default is None), default=0)
                most = len(callee.inputs)
            check_arity(name, given, least, most, place)
            self.usage.include(callee.usage)
            return tree.Call(place, callee, self.nodes(arguments, scope))
        if isinstance(generator := arguments[0] if is_generator else None, ast.GeneratorExp):
            return self.reduction(name, place, generator, Scope(scope))
        arity = OPERATIONS[name].arity
        check_arity(name, given, arity or 2, arity, place)
        return self.operation(name, place, self.nodes(arguments, scope))

    def builtin(
        self, name: str, place: Place, given: list[ast.expr], keywords: list[ast.keyword], scope: Scope
    ) -> Node:
        before, arguments = self.usage.nodes, []
        for parameter, argument in bound_arguments(name, given, keywords, place):
            if parameter == "dtype" and isinstance(argument, ast.Name):
                argument = ast.copy_location(ast.Constant(argument.id), argument)
            arguments.append((parameter, node := self.node(argument, scope)))
            if NAME in BUILTINS[name].parameters[parameter].annotation.__metadata__:
                if not isinstance(node, tree.Name):
                    raise node.place.error(f"The `{parameter}` of {name} must be a name; make it a stage of its own")
                self.usage.derivatives += parameter == "x"
        self.count_repeats(name, before)
        return tree.Builtin(place, name, tuple(arguments))

    def reduction(self, name: str, place: Place, generator: ast.GeneratorExp, scope: Scope) -> tree.Reduce:
        before = self.usage.nodes
        clauses = [self.clause(clause, scope) for clause in generator.generators]
        if name in ("argmin", "argmax") and len(clauses) > 1:
            raise clauses[1].place.error(f"{name} takes one `for`, since it gives that variable's value")
        term = self.node(generator.elt, scope)
        self.count_repeats(name, before)
        return tree.Reduce(place, name, term, tuple(clauses))

    def count_repeats(self, name: str, nodes_before: int) -> None:
        if name == "logsumexp":  # its term is inlined twice: for the maximum, and for the sum
            self.usage.nodes += self.usage.nodes - nodes_before
        self.usage.makes_floats |= BUILTINS[name].makes_floats

    def clause(self, clause: ast.comprehension, scope: Scope) -> tree.Clause:
        place = self.place(clause.target)
        match clause:
            case ast.comprehension(ast.Name(name), ast.Call(ast.Name("range"), arguments, []), conditions, 0):
                check_arity("range", len(arguments), 1, 3, self.place(clause.iter))
                bounds = self.nodes(arguments, scope)
                variable = scope.define(name, "variable", place)
                return tree.Clause(place, variable, bounds, self.nodes(conditions, scope))
        raise place.error("A loop must have the form `NAME in range(...)`")


def bound_arguments(
    name: str, given: list[ast.expr], keywords: list[ast.keyword], place: Place
) -> list[tuple[str, ast.expr]]:
    """Each argument of a built-in, with its parameter's name."""
    parameters = BUILTINS[name].parameters
    positional = [key for key, parameter in parameters.items() if parameter.kind != Parameter.KEYWORD_ONLY]
    if parameters[positional[-1]].kind == Parameter.VAR_POSITIONAL:
        positional += positional[-1:] * len(given)
    arguments = list(zip(positional, given, strict=False))
    listed = (key if parameter.default is parameter.empty else f"{key}=..." for key, parameter in parameters.items())
    signature = f"write {name}({', '.join(listed)})"
    if len(given) > len(positional):
        raise place.error(f"{name!r} takes at most {counted(len(positional), 'argument')} by position; {signature}")
    for keyword in keywords:
        parameter = parameters.get(keyword.arg or "")
        if not parameter or parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
            raise place.error(f"{name!r} has no keyword {quoted(keyword.arg or '**')}; {signature}")
        if parameter.name in dict(arguments):
            raise place.error(f"{name!r} is given `{parameter.name}` twice; {signature}")
        arguments.append((parameter.name, keyword.value))
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in dict(arguments):
            raise place.error(f"{name!r} needs its argument `{key}`; {signature}")
    return arguments


def check_arity(name: str, given: int, least: int, most: int | None, place: Place) -> None:
    if given < least or (most is not None and given > most):
        span = f"{least} or more" if most is None else f"{least} to {most}"
        wanted = counted(least, "argument") if least == most else f"{span} arguments"
        raise place.error(f"{quoted(name)} takes {wanted}, not {given}")
