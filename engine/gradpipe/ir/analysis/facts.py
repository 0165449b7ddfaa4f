"""What is known of the integers at a point in a program, and a prover that uses it."""

from collections.abc import Iterator

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, INT, NO_OVERFLOW
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Load, Require, Select, Var, nodes
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.rewrite import rebuild

# Scaled atoms and an offset, whose sum is at least 0 over the mathematical integers.
Inequality = tuple[dict[Expr, int], int]

PROOF_STEPS = 200
LEARNT_PARTS = 16  # of one condition
NESTED_ASSUMPTIONS = 8  # each can double the work on a shared subexpression


def is_small(*integers: Expr) -> bool:
    """Whether these can be added and subtracted without wrapping."""
    return all(abs(end) < NO_OVERFLOW for integer in integers for end in integer.bounds)


def difference(larger: Expr, smaller: Expr, slack: int = 0) -> Inequality:
    """`larger - smaller - slack >= 0`. A sum that might wrap is an atom."""
    total: dict[Expr, int] = {}
    offset = -slack
    for side, sign in ((larger, 1), (smaller, -1)):
        wraps = isinstance(side, Affine) and not side.exact
        atoms, constant = ({side: 1}, 0) if wraps else build.terms(side)
        offset += sign * constant
        for atom, scale in atoms.items():
            total[atom] = total.get(atom, 0) + sign * scale
    return {atom: scale for atom, scale in total.items() if scale}, offset


def inequality(condition: Expr) -> Inequality | None:
    match condition:
        case Apply("lt" | "le" as op, (left, right)) if left.dtype == INT:
            return difference(right, left, op == "lt")
    return None


def own_bounds(atom: Expr) -> Iterator[Inequality]:
    """What an operator says of its own result."""
    match atom:
        case Apply("min", args):
            yield from (difference(arg, atom) for arg in args)
        case Apply("max", args):
            yield from (difference(atom, arg) for arg in args)
        case Apply("floordiv", (x, Const(divisor))) if divisor > 0:
            atoms, offset = difference(x, build.const(0))
            yield atoms | {atom: -int(divisor)}, offset
            yield (
                {key: -scale for key, scale in atoms.items()} | {atom: int(divisor)},
                int(divisor) - 1 - offset,
            )
        case Require(ok, value) if value.dtype == INT:
            yield from (difference(atom, value), difference(value, atom))
            for known in map(inequality, build.conjuncts(ok)):
                if known and value in known[0]:
                    yield {atom if key is value else key: scale for key, scale in known[0].items()}, known[1]


class Facts:
    """Immutable. A fact may load only tensors that don't change while it is in use."""

    def __init__(self, known: tuple[Inequality, ...] = (), loops: tuple[Var, ...] = (), depth: int = 0) -> None:
        self.known, self.loops, self.depth = known, loops, depth
        self.simplified: dict[Expr, Expr] = {}
        self.proved: dict[tuple[Expr, Expr, int], bool] = {}
        self.ranks: dict[Expr, tuple[int, int, int]] = {}

    def inside(self, var: Var, start: Expr, stop: Expr) -> "Facts":
        """In the body of `for var in range(start, stop)`."""
        bounds = difference(var, start), difference(stop, var, 1), difference(stop, start, 1)
        return Facts(self.known + bounds, (*self.loops, var))

    def assuming(self, condition: Expr) -> "Facts":
        learnt: list[Inequality] = []
        for part in build.conjuncts(condition)[-LEARNT_PARTS:]:
            match part:
                case Apply("eq", (x, y)) if x.dtype == INT:
                    learnt += [difference(x, y), difference(y, x)]
                case Apply("ne", (x, y)) if x.dtype == INT:
                    learnt += [difference(p, q, 1) for p, q in ((x, y), (y, x)) if self.at_least(p, q)]
                case _ if known := inequality(part):
                    learnt.append(known)
        # A chain of choices raises one bound again and again, and a failing proof would try them all.
        kept = (old for old in self.known if not any(old[0] == new[0] and old[1] >= new[1] for new in learnt))
        return Facts((*kept, *learnt), self.loops, self.depth + 1) if learnt else self

    def at_least(self, larger: Expr, smaller: Expr, slack: int = 0) -> bool:
        """Whether `larger >= smaller + slack` can be proved."""
        if (claim := (larger, smaller, slack)) not in self.proved:
            self.proved[claim] = self._proves(difference(larger, smaller, slack), [PROOF_STEPS])
        return self.proved[claim]

    def holds(self, condition: Expr) -> bool:
        return build.is_const(self.simplify(condition), True)

    def simplify(self, node: Expr) -> Expr:
        """The expression without the comparisons, checks and boundaries that the facts decide."""
        if not node.args:
            return node
        if node not in self.simplified:
            self.simplified[node] = self._simplify(node)
        return self.simplified[node]

    def _simplify(self, node: Expr) -> Expr:
        if isinstance(node, Select):
            condition = self.simplify(node.condition)
            if isinstance(condition, Const):
                return self.simplify(node.then if condition.value else node.otherwise)
            then, otherwise = (
                (self.assuming(taken) if self.depth < NESTED_ASSUMPTIONS else self).simplify(side)
                for taken, side in ((condition, node.then), (~condition, node.otherwise))
            )
            return build.select(condition, then, otherwise)
        node = rebuild(node, [self.simplify(arg) for arg in node.args])
        if not isinstance(node, Apply) or node.args[0].dtype != INT or node.may_fault:
            return node
        x, y = node.args[0], node.args[-1]
        match node.op:
            case "lt" | "le" if self.at_least(y, x, node.op == "lt"):
                return build.const(True, BOOL)
            case "lt" | "le" if self.at_least(x, y, node.op == "le"):
                return build.const(False, BOOL)
            case "eq" | "ne" if any(self.at_least(p, q) and self.at_least(p, q, 1) for p, q in ((x, y), (y, x))):
                return build.const(node.op == "ne", BOOL)
            case "eq" | "ne" if self.at_least(x, y) and self.at_least(y, x):
                return build.const(node.op == "eq", BOOL)
            case "min" | "max" if (rising := self.at_least(y, x)) or self.at_least(x, y):
                return x if rising == (node.op == "min") else y
            case op if op in (*BOUNDARIES, "mod") and self.holds(build.within(x, 0, y)):
                return x
        return node

    def _rank(self, atom: Expr) -> tuple[int, int, int]:
        """Atoms are eliminated from the highest rank down: inner loops first, and a node before its operands."""
        if atom not in self.ranks:
            depth = max((position for position, var in enumerate(self.loops) if var in atom.free), default=-1)
            self.ranks[atom] = depth, len(nodes(atom)) if atom.args else isinstance(atom, Load), atom.serial
        return self.ranks[atom]

    def _proves(self, goal: Inequality, steps: list[int]) -> bool:
        """Fourier-Motzkin elimination, depth first, for at most `steps[0]` steps."""
        atoms, offset = goal
        if offset + sum(scale * atom.bounds[scale < 0] for atom, scale in atoms.items()) >= 0:
            return True
        steps[0] -= 1
        if not atoms or steps[0] < 0:
            return False
        atom = max(atoms, key=self._rank)
        scale = atoms[atom]
        for other, constant in self._bounds_on(atom, scale > 0, steps):
            # |theirs| * goal - |ours| * fact no longer holds the atom, and proves the goal if it is >= 0.
            ours, theirs = abs(scale), abs(other[atom])
            rest = {key: theirs * atoms.get(key, 0) - ours * other.get(key, 0) for key in atoms | other}
            reduced = {key: value for key, value in rest.items() if value}
            if self._proves((reduced, theirs * offset - ours * constant + theirs - 1), steps):
                return True
        if isinstance(atom, Apply) and atom.op == ("min" if scale > 0 else "max"):
            return all(self._proves(self._with(goal, atom, arg), steps) for arg in atom.args)
        return False

    def _bounds_on(self, atom: Expr, lower: bool, steps: list[int]) -> Iterator[Inequality]:
        for known in (*own_bounds(atom), *reversed(self.known)):
            scale = known[0].get(atom, 0)
            if scale and (scale > 0) == lower and max(known[0], key=self._rank) is atom:
                yield known
        if isinstance(atom, Apply) and atom.op in (*BOUNDARIES, "mod") and not lower:
            extent = atom.args[1]
            if self._proves(difference(extent, build.const(1)), steps):
                yield difference(extent, atom, 1)
        yield ({atom: 1}, -atom.bounds[0]) if lower else ({atom: -1}, atom.bounds[1])

    @staticmethod
    def _with(goal: Inequality, atom: Expr, value: Expr) -> Inequality:
        atoms, scale = dict(goal[0]), goal[0][atom]
        del atoms[atom]
        parts, constant = difference(value, build.const(0))
        for key, factor in parts.items():
            atoms[key] = atoms.get(key, 0) + scale * factor
        return {key: factor for key, factor in atoms.items() if factor}, goal[1] + scale * constant
