"""Expression text to trees. Python's parser reads the text; nothing ever executes it."""

import ast
import math
from collections.abc import Iterable
from itertools import accumulate

from gradpipe.errors import Error
from gradpipe.ir.dtypes import INT, RANGES
from gradpipe.language import tree
from gradpipe.language.operations import OPERATIONS
from gradpipe.language.reductions import REDUCTIONS
from gradpipe.language.scopes import Scope, counted, quoted, suggestion
from gradpipe.language.tree import Node, Place, Usage
from gradpipe.settings import EngineSettings

CONSTANTS = {"pi": math.pi, "inf": math.inf}
# fmt: off
SIGNS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.USub: "unary -", ast.UAdd: "unary +", ast.Invert: "~", ast.Not: "not", ast.And: "and", ast.Or: "or",
}
# fmt: on
REMEDIES: dict[type[ast.AST], str] = {
    ast.Attribute: "there are no modules or attributes; write exp(x) for np.exp(x), and sum(x) for x.sum()",
    ast.Slice: "there are no slices; give the stage an index and read one element, as in x[i + 1]",
    ast.Subscript: "only a name takes subscripts, all in one bracket, as in x[i, j]",
    ast.GeneratorExp: "a generator stands only as the one argument of a reduction such as sum",
    ast.ListComp: "leave out the square brackets, as in sum(x[i] for i in range(N))",
    ast.MatMult: "write a matrix product in index notation, as in sum(a[i, k] * b[k, j] for k in range(K))",
    ast.Lambda: "define a function under `functions`",
    ast.Constant: "the literals are real numbers, True and False",
    ast.Is: "compare with ==",
    ast.IsNot: "compare with !=",
    ast.keyword: "pass arguments by position; to reduce along one axis, use a generator in index notation",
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
            case ast.Constant(int() | float() as value):
                return self.constant(value, place)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as value)):
                return self.constant(-value, place)
            case ast.Name(name) if name in CONSTANTS and not scope.find(name):
                return self.constant(CONSTANTS[name], place)
            case ast.Name(name):
                return tree.Name(place, self.symbol(name, place, scope))
            case ast.Subscript(ast.Name(name), inside):
                subscripts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                return tree.Read(place, self.symbol(name, place, scope), self.nodes(subscripts, scope))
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
            case ast.Call(keywords=[keyword, *_]):
                raise self.unsupported(node, keyword)
            case ast.Call(ast.Name(name), arguments):
                return self.call(node, name, arguments, scope)
            case ast.Call(callee):
                raise self.unsupported(node, callee)
        raise self.unsupported(node)

    def constant(self, value: int | float, place: Place) -> Node:
        if isinstance(value, float):
            self.usage.makes_floats = True
        elif not RANGES[INT][0] <= value <= RANGES[INT][1]:
            raise place.error("This integer doesn't fit an int64; write it as a float, such as 1e20")
        return tree.Constant(place, value)

    def symbol(self, name: str, place: Place, scope: Scope) -> tree.Symbol:
        if not scope.find(name) and name not in scope.hidden and (name in scope.callees or name in OPERATIONS):
            raise place.error(f"{quoted(name)} is a function and not a value; call it with round brackets")
        symbol = scope.lookup(name, place)
        self.usage.reads.add(symbol)
        return symbol

    def operation(self, name: str, place: Place, operands: tuple[Node, ...]) -> tree.Operation:
        self.usage.makes_floats |= OPERATIONS[name].makes_floats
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

    def call(self, node: ast.Call, name: str, arguments: list[ast.expr], scope: Scope) -> Node:
        place, given = self.place(node), len(arguments)
        if callee := scope.callees.get(name):
            if isinstance(callee, tree.Function):
                least = most = len(callee.arguments)
            else:
                least = max((k + 1 for k, declared in enumerate(callee.inputs) if declared.default is None), default=0)
                most = len(callee.inputs)
            check_arity(name, given, least, most, place)
            self.usage.include(callee.usage)
            return tree.Call(place, callee, self.nodes(arguments, scope))
        if name in REDUCTIONS and (given == 1 or name not in OPERATIONS):
            check_arity(name, given, 1, 1, place)
            # A reduction that is written twice in one scope is one node, and so is computed once.
            reduction = self.reduction(name, place, arguments[0], scope)
            return scope.reductions.setdefault((self.pointer, self.spelling(node)), reduction)
        if name in OPERATIONS:
            arity = OPERATIONS[name].arity
            check_arity(name, given, arity or 2, arity, place)
            return self.operation(name, place, self.nodes(arguments, scope))
        if scope.find(name):
            raise place.error(f"{quoted(name)} is a value and not a function; subscripts take square brackets")
        known = [*scope.callees, *filter(str.isidentifier, OPERATIONS), *REDUCTIONS]
        advice = suggestion(name, known, "a function or block must be defined before the one that calls it")
        raise place.error(f"There is no function {quoted(name)} here; {advice}")

    def reduction(self, name: str, place: Place, argument: ast.expr, scope: Scope) -> tree.Reduce:
        before, clauses = self.usage.nodes, []
        if isinstance(argument, ast.GeneratorExp):
            scope = Scope(scope)
            clauses = [self.clause(clause, scope) for clause in argument.generators]
            argument = argument.elt
        if name in ("argmin", "argmax") and len(clauses) > 1:
            raise clauses[1].place.error(f"{name} takes one `for`, since it gives that variable's value")
        term = self.node(argument, scope)
        if name == "logsumexp":  # its term is inlined twice: for the maximum, and for the sum
            self.usage.nodes += self.usage.nodes - before
        self.usage.makes_floats |= name in ("mean", "logsumexp")
        return tree.Reduce(place, name, term, tuple(clauses))

    def clause(self, clause: ast.comprehension, scope: Scope) -> tree.Clause:
        place = self.place(clause.target)
        match clause:
            case ast.comprehension(ast.Name(name), ast.Call(ast.Name("range"), arguments, []), conditions, 0):
                check_arity("range", len(arguments), 1, 3, self.place(clause.iter))
                bounds = self.nodes(arguments, scope)
                variable = scope.define(name, "variable", place)
                return tree.Clause(place, variable, bounds, self.nodes(conditions, scope))
        raise place.error("A loop must have the form `NAME in range(...)`")


def check_arity(name: str, given: int, least: int, most: int | None, place: Place) -> None:
    if given < least or (most is not None and given > most):
        span = f"{least} or more" if most is None else f"{least} to {most}"
        wanted = counted(least, "argument") if least == most else f"{span} arguments"
        raise place.error(f"{quoted(name)} takes {wanted}, not {given}")
