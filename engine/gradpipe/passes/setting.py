"""What the passes decide from: the machine, and the sizes that the pipeline expects."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import inf, prod

from gradpipe.ir import build
from gradpipe.ir.analysis.nests import is_read_from_data
from gradpipe.ir.dtypes import BYTES, INT
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Load, Require, Select, Tensor, Var, nodes
from gradpipe.ir.statements import THREADS, For, If, Loop, Program, Statement
from gradpipe.passes.machine import Machine

USUAL_SIZE = 256
USUAL_SEGMENT = 16  # the length of a range that is read from a tensor


@dataclass(frozen=True)
class Setting:
    """`estimates` has likely values of sizes and integer inputs. `without` names switches that are off.

    If it `may_assume`, a pass may count on what is usual in data, provided that the run reports where that was wrong.
    Tests give an `observer`, which is shown the program after each pass that changes it.
    """

    machine: Machine
    estimates: Mapping[Expr, int]
    without: frozenset[str] = frozenset()
    may_assume: bool = False
    observer: Callable[[str, Program, Program], None] | None = None

    def typical(self, node: Expr, values: Mapping[Var, float] = {}) -> float:
        """An integer's likely value. `values` has those of the loop variables."""
        match node:
            case Const(value):
                return value
            case Var() if node in values:
                return values[node]
            case Load(tensor, ()) if tensor.likely is not None:
                return self.typical(tensor.likely, values)
            case Var() | Load(_, ()):
                return self.machine.cores if node is THREADS else self.estimates.get(node, USUAL_SIZE)
            case Affine():
                return node.offset + sum(
                    s * self.typical(a, values) for a, s in zip(node.args, node.scales, strict=True)
                )
            case Select(Apply("lt", (x, y)), then, otherwise) if x.dtype == INT:
                return self.typical(then if self.typical(x, values) < self.typical(y, values) else otherwise, values)
            case Select(_, inner, _) | Require(_, inner) | Apply("cast", (inner,)):
                return self.typical(inner, values)
            case Apply("add" | "mul" as op, (x, y)) if node.dtype != INT:
                return build.evaluate(op, [self.typical(x, values), self.typical(y, values)], node.dtype)
            case Apply("mul" | "min" | "max" | "floordiv" | "mod" as op, args) if node.dtype == INT:
                operands = [int(min(max(self.typical(arg, values), -(2**31)), 2**31)) for arg in args]
                return build.evaluate(op, operands, INT)
        return USUAL_SEGMENT

    def share(self, statement: Statement) -> float:
        """How often its body runs when it does, for a branch that is known to be rare, as a checkpoint's is; else 1."""
        tests = build.conjuncts(statement.condition) if isinstance(statement, If) else ()
        periods = (t.args[0] for t in tests if isinstance(t, Apply) and t.op == "eq")
        return 1 / prod(max(self.typical(p.args[1]), 1) for p in periods if isinstance(p, Apply) and p.op == "mod")

    def is_estimated(self, *roots: Expr) -> bool:
        """Whether the pipeline says what to expect of every size in these."""
        return sizes_in(*roots) <= self.estimates.keys()

    def allows(self, name: str) -> bool:
        return name not in self.without

    def trips(self, loop: For | Loop, values: Mapping[Var, float] = {}) -> float:
        if is_read_from_data(loop):
            return USUAL_SEGMENT
        return max(self.typical(loop.stop - loop.start, values), 1)

    def ranges(self, loops: Iterable[For | Loop], outer: Mapping[Var, float] = {}) -> dict[Var, float]:
        """How often each of these nested loops runs, unless `outer` says so already."""
        middles, trips = {var: count / 2 for var, count in outer.items()}, dict(outer)
        for loop in loops:
            trips[loop.var] = outer.get(loop.var) or self.trips(loop, middles)
            middles[loop.var] = self.typical(loop.start, middles) + trips[loop.var] / 2
        return trips

    def elements(self, shape: Iterable[Expr]) -> float:
        return prod(max(self.typical(extent), 1) for extent in shape)

    def bytes(self, tensor: Tensor) -> float:
        return BYTES[tensor.dtype] * self.elements(tensor.shape)

    def most_bytes(self, tensor: Tensor) -> float:
        """A matrix of whose sizes nothing is known may be as large as any."""
        unknown = [extent for extent in tensor.shape if not extent.free <= self.estimates.keys()]
        return inf if len(unknown) > 1 else self.bytes(tensor)


def sizes_in(*roots: Expr) -> set[Expr]:
    return {node for node in nodes(*roots) if isinstance(node, Var | Load)}
