"""The IR as text, in the notation of the pipeline language."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gradpipe.ir.dtypes import BOOL, FLOAT32
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Load, Require, Select, Tensor, Var, nodes
from gradpipe.ir.statements import Call, Check, For, If, Loop, Program, Statement, Store
from gradpipe.ir.views import JOINED

CONDITIONAL, COMPARISON, SUM, PRODUCT, UNARY, ATOM = 0, 4, 9, 10, 11, 13
INFIX = {
    **{op: (sign, COMPARISON) for op, sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}.items()},
    "or": ("|", 5),
    "xor": ("^", 6),
    "and": ("&", 7),
    "shl": ("<<", 8),
    "shr": (">>", 8),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "chain": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "floordiv": ("//", PRODUCT),
    "mod": ("%", PRODUCT),
}
LOGICAL = {"or": ("or", 1), "and": ("and", 2)}
ASSIGNMENTS = {None: "=", "add": "+=", "mul": "*=", "min": "min=", "max": "max="}


class Printer:
    """Gives each variable and tensor a name of its own, and names what a statement uses twice."""

    def __init__(self) -> None:
        self.names: dict[Var | Tensor, str] = {}
        self.taken: Counter[str] = Counter()
        self.shared: dict[Expr, str] = {}

    def name(self, named: Var | Tensor) -> str:
        if named not in self.names:
            self.taken[named.name] += 1
            number = self.taken[named.name]
            self.names[named] = named.name if number == 1 else f"{named.name}_{number}"
        return self.names[named]

    def expr(self, node: Expr, context: int = CONDITIONAL) -> str:
        text, precedence = (self.shared[node], ATOM) if node in self.shared else self.spell(node)
        return text if precedence >= context else f"({text})"

    def listed(self, parts: Iterable[Expr]) -> str:
        return ", ".join(self.expr(part) for part in parts)

    def element(self, tensor: Tensor, index: tuple[Expr, ...]) -> str:
        return f"{self.name(tensor)}[{self.listed(index)}]" if index else self.name(tensor)

    def spell(self, node: Expr) -> tuple[str, int]:
        match node:
            case Const(value):
                return f"{value:.8g}" if node.dtype == FLOAT32 else repr(value), UNARY if value < 0 else ATOM
            case Var():
                return self.name(node), ATOM
            case _ if node is JOINED:
                return "joined", ATOM
            case Load(tensor, index):
                return self.element(tensor, index), ATOM
            case Affine():
                return self.affine(node), SUM
            case Select(condition, then, otherwise):
                return f"{self.expr(then, 1)} if {self.expr(condition, 1)} else {self.expr(otherwise)}", 0
            case Require(ok, value):
                return f"require({self.expr(ok)}, {self.expr(value)})", ATOM
            case Apply("neg" | "not" as op, (operand,)):
                return ("-" if op == "neg" else "~") + self.expr(operand, UNARY), UNARY
            case Apply(op, (left, right)) if op in INFIX:
                sign, level = LOGICAL[op] if node.dtype == BOOL and op in LOGICAL else INFIX[op]
                return (
                    f"{self.expr(left, level + (level == COMPARISON))} {sign} {self.expr(right, level + 1)}",
                    level,
                )
            case Apply(op, args):
                return f"{node.dtype if op == 'cast' else op}({self.listed(args)})", ATOM
        raise AssertionError(type(node).__name__)

    def affine(self, node: Affine) -> str:
        parts = [
            (scale, ("" if abs(scale) == 1 else f"{abs(scale)} * ") + self.expr(arg, UNARY))
            for arg, scale in zip(node.args, node.scales, strict=True)
        ]
        parts += [(node.offset, str(abs(node.offset)))] if node.offset else []
        parts.sort(key=lambda part: part[0] < 0)
        text = "".join((" - " if scale < 0 else " + ") + term for scale, term in parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def declaration(self, tensor: Tensor) -> str:
        return f"{self.name(tensor)}: {tensor.dtype}" + (f"[{self.listed(tensor.shape)}]" if tensor.shape else "")

    def block(self, block: Iterable[Statement], indent: str = "") -> Iterator[str]:
        outer = self.shared
        self.shared = dict(outer)
        for statement in block:
            roots = statement.expressions() if isinstance(statement, Store | If | Check) else ()
            uses = Counter([*roots, *(arg for node in nodes(*roots) for arg in node.args)])
            for node in nodes(*roots):
                if uses[node] > 1 and node not in self.shared and len(text := self.expr(node)) > 32:
                    self.shared[node] = self.name(Var("t"))
                    yield f"{indent}{self.shared[node]} = {text}"
            yield from self.statement(statement, indent)
            self.shared = {node: name for node, name in self.shared.items() if not node.tensors & statement.writes}
        self.shared = outer

    def statement(self, statement: Statement, indent: str) -> Iterator[str]:
        inner = indent + "    "
        match statement:
            case Store(tensor, index, value, combine):
                yield f"{indent}{self.element(tensor, index)} {ASSIGNMENTS[combine]} {self.expr(value)}"
            case Check(ok, fault):
                yield f"{indent}check {self.expr(ok)} else {fault.code}"
            case Call(callee, arguments, results):
                yield f"{indent}{', '.join(map(self.name, results))} = {callee}({', '.join(map(self.name, arguments))})"
            case If(condition, body):
                yield f"{indent}if {self.expr(condition)}:"
                yield from self.block(body, inner)
            case For() | Loop():
                yield indent + self.header(statement)
                yield from (f"{inner}local {self.declaration(local)}" for local in statement.locals)
                yield from self.block(statement.body, inner)
        if isinstance(statement, Loop):
            if statement.condition is not None:
                yield f"{inner}while {self.expr(statement.condition)}"
            yield from (f"{inner}{self.name(c.state)} <- {self.name(c.next)}" for c in statement.carries)

    def header(self, loop: For | Loop) -> str:
        from_zero = isinstance(loop.start, Const) and loop.start.value == 0
        values = f"range({self.listed((loop.start, loop.stop)[from_zero:])})"
        text = f"{self.name(loop.var)} in {f'reversed({values})' if loop.reverse else values}:"
        if isinstance(loop, Loop):
            return f"loop {text}" + (f"  # counted in {self.name(loop.count)}" if loop.count else "")
        vector = f"  # {loop.vectors} x {loop.lanes} lanes" if loop.vectors else f"  # {loop.lanes} masked lanes"
        return f"for {text}" + "  # threads" * loop.threaded + vector * (loop.lanes > 1)


def show_expr(node: Expr) -> str:
    return Printer().expr(node)


def show_block(block: Iterable[Statement]) -> str:
    return "\n".join(Printer().block(block))


def show(program: Program) -> str:
    printer = Printer()
    inputs = [f"input {printer.declaration(parameter.tensor)}" for parameter in program.parameters]
    outputs = [f"output {printer.declaration(output)}" for output in program.outputs]
    return "\n".join([*inputs, *outputs, *printer.block(program.body)])
