"""Which iterations of a loop may run in any order, or at once: the one test for vectors, threads and GPU grids."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Literal, NamedTuple

from gradpipe.ir import build
from gradpipe.ir.analysis.invariance import changes
from gradpipe.ir.expr import Const, Expr, Require, Tensor, Var, loads_below, ordered
from gradpipe.ir.rewrite import Index
from gradpipe.ir.statements import Call, Loop, Statement, Store, remembered, walk
from gradpipe.ir.views import JOINED, joined_axes

Role = Literal["reduction", "sequential"]
LOAD, ASSIGN = "load", "assign"
LARGEST_STEP = 2**20  # a subscript that moves faster may wrap round
COMPARED_SUMS = 16  # more subscripts of one sum are taken to collide


class Access(NamedTuple):
    """`mode` is LOAD, ASSIGN, or a store's `combine`. No index stands for a use of the whole tensor."""

    index: Index | None  # type: ignore[assignment]
    mode: str


def accesses(block: Iterable[Statement]) -> dict[Tensor, list[Access]]:
    statements = list(walk(block))
    found: defaultdict[Tensor, dict[Access, None]] = defaultdict(dict)
    for load in loads_below(*[part for statement in statements for part in statement.expressions()]):
        found[load.tensor][Access(load.args, LOAD)] = None
    for statement in statements:
        if isinstance(statement, Store):
            found[statement.tensor][Access(statement.index, statement.combine or ASSIGN)] = None
        elif isinstance(statement, Call):
            for tensor in (*statement.arguments, *statement.results):
                found[tensor][Access(None, ASSIGN if tensor in statement.results else LOAD)] = None
        elif isinstance(statement, Loop):
            for tensor in filter(None, (*(carry.state for carry in statement.carries), statement.count)):
                found[tensor][Access(None, ASSIGN)] = None
    return {tensor: list(uses) for tensor, uses in found.items()}


def commute(uses: Iterable[Access]) -> str | None:
    """The operator, if all are stores that combine in one way, so that their order doesn't matter."""
    modes = {use.mode for use in uses}
    return modes.pop() if len(modes) == 1 and modes.isdisjoint((LOAD, ASSIGN)) else None


def aligned_axes(var: Var, uses: Iterable[Access]) -> frozenset[int]:
    """The axes on which every access has just this variable."""
    first, *rest = [use.index or () for use in uses]
    axes = [axis for axis, part in enumerate(first) if part is var]
    for index in rest:
        axes = [axis for axis in axes if index and index[axis] is var]
    return frozenset(axes)


class Use(NamedTuple):
    """On `axes`, every access has just a loop's variable. `combine` is set if every one is a store that combines so.

    Along the `fixed` axes, the accesses stay at one position.
    """

    axes: frozenset[int]
    fixed: frozenset[int]
    combine: str | None
    is_written: bool

    def __and__(self, other: "Use") -> "Use":
        combine = self.combine if self.combine == other.combine else None
        return Use(self.axes & other.axes, self.fixed & other.fixed, combine, self.is_written or other.is_written)


class Dependence:
    """How the iterations of a statement's loops meet in the tensors that it writes.

    Other loops inside it may be at any iteration, so an answer holds wherever in the nest a loop is moved.
    """

    def __init__(self, statement: Statement) -> None:
        self.uses, self.written, self.changes = accesses([statement]), ordered(statement.writes), changes(statement)

    def use_of(self, tensor: Tensor, var: Var) -> Use:
        each = self.uses.get(tensor) or [Access(None, LOAD)]  # a scalar that only gives a shape
        changing = self.changes.variables
        moving = {axis for use in each for axis, part in enumerate(use.index or ()) if part.free & changing}
        fixed = frozenset(range(len(tensor.shape))) - moving
        return Use(aligned_axes(var, each), fixed, commute(each), tensor in self.changes.tensors)

    def is_fixed(self, node: Expr, given: Collection[Var] = ()) -> bool:
        """Whether a value is the same all through the statement, for given values of some of its variables."""
        return node.tensors.isdisjoint(self.changes.tensors) and (node.free & self.changes.variables).issubset(given)

    def separates(self, var: Var, uses: Sequence[Access], given: Collection[Var] = ()) -> bool:
        """Whether, by some axis, different values of `var` reach different elements: `i` does, and `4 * i + 3`."""
        indices = [use.index for use in uses if use.index]
        if len(indices) < len(uses) or len(set(map(joined_axes, indices))) > 1:
            return False
        for subscripts in zip(*indices, strict=True):
            if set(subscripts) == {var}:
                return True
            parts = [part.value if isinstance(part, Require) else part for part in subscripts]
            atoms, _ = build.terms(parts[0])
            if 0 < abs(step := atoms.get(var, 0)) <= LARGEST_STEP:
                # Without `step * var` and what is fixed and common, they must span less than one step.
                common = build.affine(
                    {atom: n for atom, n in atoms.items() if atom is var or self.is_fixed(atom, given)}
                )
                rests = [part - common for part in parts]
                ends = [end for rest in rests for end in rest.bounds]
                if max(ends) - min(ends) < abs(step) and not any(var in build.terms(rest)[0] for rest in rests):
                    return True
        return False

    def may_meet(self, var: Var, first: Access, second: Access) -> bool:
        pairs = zip(first.index or (), second.index or (), strict=False)
        is_plain = JOINED not in (*(first.index or ()), *(second.index or ()))
        if is_plain and any(isinstance(x - y, Const) and x is not y and self.is_fixed(x) for x, y in pairs):
            return False
        return not self.separates(var, (first, second))

    def conflicts(self, var: Var, private: Collection[Tensor] = ()) -> dict[Tensor, Role]:
        """The tensors in which iterations of `var` meet, and how. It ends at the first that makes them sequential."""
        found: dict[Tensor, Role] = {}
        for tensor in self.written:
            if tensor in private or self.separates(var, uses := self.uses[tensor]):
                continue
            if len(uses) > COMPARED_SUMS and commute(uses):
                found[tensor] = "reduction"
                continue
            for pair in product((use for use in uses if use.mode != LOAD), uses):
                if self.may_meet(var, *pair):
                    found[tensor] = "reduction" if commute(pair) else "sequential"
                    if not commute(pair):
                        return found
        return found

    def is_sequential(self, var: Var, private: Collection[Tensor] = ()) -> bool:
        return "sequential" in self.conflicts(var, private).values()

    def owners(self, tensor: Tensor, variables: Collection[Var]) -> frozenset[Var]:
        """Those of the variables that any two iterations which touch one element agree on."""
        found: frozenset[Var] = frozenset()
        while more := {v for v in variables if v not in found and self.separates(v, self.uses[tensor], found)}:
            found |= more
        return found


dependence = remembered(Dependence)
