"""Expressions as Python source, a typed operation on each line. The host's plan and the kernels share this.

Every name is a letter and a number: nothing that a user wrote reaches the source.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

from gradpipe.cuda.expansions import expansion, primitive
from gradpipe.errors import Error
from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import certain
from gradpipe.ir.dtypes import BOOL, FLOATS, INT, RANGES, Number
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Fault, Load, Require, Select, Tensor, Var, ordered
from gradpipe.ir.multiply_add import as_multiply_add
from gradpipe.ir.rewrite import Index

MAX_INDENT, MAX_LOOPS = 95, 19  # Python's own limits are 100 and 20

INFIX = {
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "and": "&",
    "or": "|",
    "xor": "^",
    "add": "+",
    "sub": "-",
    "div": "/",
    "floored_floordiv": "//",
    "floored_mod": "%",
    "arithmetic_shr": ">>",
}


def stored_as(dtype: str) -> str:
    return "uint8" if dtype == BOOL else dtype


def literal(value: Number, dtype: str) -> str:
    text = repr(value) if value >= 0 else f"({value!r})"
    return f"{dtype}({value!r})" if dtype in FLOATS else text


class Source:
    """Subclasses say what a variable, a load and a failure are. `known` has the values in scope."""

    def __init__(self, careful: bool, faults: dict[Fault, int]) -> None:
        self.careful, self.faults = careful, faults
        self.lines: list[str] = []
        self.known: dict[Expr, str] = {}
        self.counts: Counter[str] = Counter()
        self.depth, self.loops = 1, 0

    def variable(self, var: Var) -> str:
        raise NotImplementedError

    def load(self, tensor: Tensor, index: Index) -> str:
        raise NotImplementedError

    def is_free(self, load: Load) -> bool:
        """Whether a load is safe, and costs nothing, where the program wouldn't have made it."""
        raise NotImplementedError

    def fail(self, number: int, details: list[str]) -> None:
        raise NotImplementedError

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def fresh(self, letter: str) -> str:
        self.counts[letter] += 1
        return f"{letter}{self.counts[letter]}"

    def assign(self, text: str) -> str:
        self.line(f"{(name := self.fresh('t'))} = {text}")
        return name

    def forget(self, tensors: Iterable[Tensor]) -> None:
        changed = frozenset(tensors)
        self.known = {node: name for node, name in self.known.items() if node.tensors.isdisjoint(changed)}

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        """What is computed inside is unknown afterwards, and what is forgotten inside stays forgotten."""
        is_loop = header.startswith(("for", "while"))
        if self.depth >= MAX_INDENT or self.loops + is_loop > MAX_LOOPS:
            detail = f"For CUDA, loops may nest {MAX_LOOPS} deep and conditions {MAX_INDENT}. Use target=cpu."
            raise Error("too_large", detail)
        self.line(f"{header}:")
        outer, length = dict(self.known), len(self.lines)
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.depth, self.loops = self.depth - 1, self.loops - is_loop
        self.known = {node: name for node, name in outer.items() if node in self.known}

    def value(self, node: Expr) -> str:
        """A name or a literal."""
        if isinstance(node, Const):
            return self.constant(node)
        if node not in self.known:
            name = self.compute(node)
            self.known[node] = name
        return self.known[node]

    def constant(self, node: Const) -> str:
        return literal(node.value, node.dtype)

    def compute(self, node: Expr) -> str:
        match node:
            case Var():
                return self.variable(node)
            case Load(tensor, index):
                return self.load(tensor, index)
            case Affine():
                return self.assign(self.affine(node))
            case Select():
                return self.select(node)
            case Require(ok, value):
                self.check(ok, node.fault, node.details)
                return self.value(value)
            case Apply():
                simpler = self.fused(node)
                simpler = expansion(node) if simpler is None else simpler
                if simpler is None:
                    return self.operation(node)
                for operand in node.args:
                    if not (isinstance(operand, Apply) and operand.op in ("mul", "chain")):
                        self.value(operand)  # first, so that the expansion's selects need no branches
                return self.value(simpler)
        raise AssertionError(type(node).__name__)

    def fused(self, node: Apply) -> Expr | None:
        """Products are fused here and never by the assembler, so an expression has the same bits in every kernel."""
        if node.op == "chain":
            return self.mended(primitive("mul", *node.args), node, build.const(0, node.dtype))
        if not (fused := as_multiply_add(node)):
            return None
        x, y = fused.product.args
        return self.mended(
            primitive("fma", -x if fused.is_negated else x, y, fused.addend), fused.product, fused.addend
        )

    def mended(self, result: Expr, product: Apply, instead: Expr) -> Expr:
        """In a careful program, the chain rule's product of 0 and anything is 0."""
        if not (self.careful and product.op == "chain"):
            return result
        x, y = product.args
        return primitive("select", build.equal(x, 0) | build.equal(y, 0), instead, result, dtype=result.dtype)

    def operation(self, node: Apply) -> str:
        op, dtype, args = node.op, node.args[0].dtype, [self.value(arg) for arg in node.args]
        if op == "cast" and node.dtype not in FLOATS:
            return self.assign(f"int64({args[0]})") if dtype == BOOL else args[0]
        if op == "cast":
            return self.assign(f"{node.dtype}({f'int64({args[0]})' if dtype == BOOL else args[0]})")
        if op in INFIX:
            return self.assign(f" {INFIX[op]} ".join(args))
        if op in ("neg", "not"):
            return self.assign(f"{'-' if op == 'neg' else 'not '}{args[0]}")
        if op == "mul" and dtype == INT:
            return self.assign(" * ".join(args) if node.bounds != RANGES[INT] else f"wrapping_mul({', '.join(args)})")
        return self.assign(f"{op}{f'_{dtype}' if dtype in FLOATS else ''}({', '.join(args)})")

    def affine(self, node: Affine) -> str:
        """A signed overflow is undefined in a kernel, so a sum that might wrap says so."""
        parts = list(zip(node.args, node.scales, strict=True))
        fits = abs(node.offset) + sum(abs(scale) * max(map(abs, arg.bounds)) for arg, scale in parts) <= RANGES[INT][1]
        if fits:
            terms = [(scale, f"{abs(scale)} * " * (abs(scale) != 1) + self.value(arg)) for arg, scale in parts]
            terms += [(node.offset, str(abs(node.offset)))] * bool(node.offset)
            terms.sort(key=lambda term: term[0] < 0)
            return " ".join(f"{'-' if sign < 0 else '+'} {term}" for sign, term in terms).removeprefix("+ ")
        products = [
            self.value(arg) if scale == 1 else f"wrapping_mul({scale}, {self.value(arg)})" for arg, scale in parts
        ]
        first, *rest = products + [str(node.offset)] * bool(node.offset)
        return reduce(lambda total, term: f"wrapping_add({self.assign(total)}, {term})", rest, first)

    def select(self, node: Select) -> str:
        """Without a branch, unless a side reads an array or may fail."""
        condition = self.value(node.condition)
        if not self.is_safe(node.then, node.otherwise):
            for common in ordered(certain(node.then) & certain(node.otherwise)):
                self.value(common)
        if self.is_safe(node.then, node.otherwise):
            return self.assign(f"select({condition}, {self.value(node.then)}, {self.value(node.otherwise)})")
        name = self.fresh("t")
        for header, side in ((f"if {condition}", node.then), ("else", node.otherwise)):
            with self.indented(header):
                self.line(f"{name} = {self.value(side)}")
        return name

    def is_safe(self, *roots: Expr) -> bool:
        seen, stack = set(), list(roots)
        while stack:
            node = stack.pop()
            if node not in seen and node not in self.known:
                if isinstance(node, Require) or (isinstance(node, Load) and not self.is_free(node)):
                    return False
                seen.add(node)
                stack += node.args
        return True

    def check(self, ok: Expr, fault: Fault, details: Iterable[Expr]) -> None:
        with self.indented(f"if not {self.value(ok)}"):
            self.fail(self.faults.setdefault(fault, len(self.faults) + 1), [self.value(part) for part in details])

    def offset(self, tensor: Tensor, index: Index) -> str:
        """Of an element that is in bounds, so that nothing wraps. `[p // n, p % n]` is just `p`."""
        if not index:
            return "0"
        first, *rest = index
        axes = list(zip(rest, tensor.shape[1:], strict=True))
        while axes:
            match first, axes[0][0]:
                case Apply("floordiv", (whole, length)), Apply("mod", pair) if (
                    pair[0] is whole and pair[1] is length and length is build.maximum(build.maximum(axes[0][1], 0), 1)
                ):
                    first, axes = whole, axes[1:]
                case _:
                    break
        text = self.value(first)
        for position, extent in axes:
            text = self.assign(f"{text} * {self.value(extent)} + {self.value(position)}")
        return text
