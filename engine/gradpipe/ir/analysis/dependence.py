"""Which iterations of a loop may run in any order, or at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from gradpipe.ir import build
from gradpipe.ir.expr import Const, Expr, Tensor, Var
from gradpipe.ir.rewrite import Index
from gradpipe.ir.statements import Block, Call, For, Loop, Statement, loads, stores, walk, writes

Role = Literal["independent", "reduction", "sequential"]
LOAD, ASSIGN = "load", "assign"


@dataclass(frozen=True)
class Access:
    """`mode` is LOAD, ASSIGN, or a store's `combine`. No index stands for a use of the whole tensor."""

    index: Index | None
    mode: str


def accesses(block: Iterable[Statement]) -> dict[Tensor, list[Access]]:
    block = tuple(block)
    found: defaultdict[Tensor, dict[Access, None]] = defaultdict(dict)
    for load in loads(block):
        found[load.tensor][Access(load.args, LOAD)] = None
    for store in stores(block):
        found[store.tensor][Access(store.index, store.combine or ASSIGN)] = None
    for loop in walk(block):
        if isinstance(loop, Call):
            for tensor in (*loop.arguments, *loop.results):
                found[tensor][Access(None, ASSIGN if tensor in loop.results else LOAD)] = None
        if isinstance(loop, Loop):
            for tensor in (*(carry.state for carry in loop.carries), *filter(None, [loop.count])):
                found[tensor][Access(None, ASSIGN)] = None
    return {tensor: list(uses) for tensor, uses in found.items()}


def commute(uses: Iterable[Access]) -> bool:
    """All are stores that combine in one way, so their order doesn't matter."""
    modes = {use.mode for use in uses}
    return len(modes) == 1 and modes.isdisjoint((LOAD, ASSIGN))


def aligned_axes(var: Var, uses: Iterable[Access]) -> frozenset[int]:
    """The axes on which every access has just this variable."""
    axes = [{axis for axis, part in enumerate(use.index or ()) if part is var} for use in uses]
    return frozenset(set.intersection(*axes))


def role(var: Var, body: Block, private: Iterable[Tensor] = ()) -> Role:
    """How iterations of `var` meet in the tensors that the body writes, other than `private` ones.

    Loops inside the body may be at any iteration, and those outside it are at the same one. So given a whole
    nest, the answer holds wherever in the nest the variable's loop is moved.
    """
    verdicts = {verdict for _, verdict in roles(var, body, private)}
    return "sequential" if "sequential" in verdicts else "reduction" if "reduction" in verdicts else "independent"


def roles(var: Var, body: Block, private: Iterable[Tensor] = ()) -> Iterator[tuple[Tensor, Role]]:
    """The tensors in which iterations meet, and how. It ends at the first that makes them sequential."""
    inner = {loop.var for loop in walk(body) if isinstance(loop, For | Loop)} | {var}
    changing = writes(body).union(private, *(loop.locals for loop in walk(body) if isinstance(loop, For | Loop)))

    def is_fixed(part: Expr) -> bool:
        return part.free.isdisjoint(inner) and part.tensors.isdisjoint(changing)

    def keeps_apart(first: Expr, second: Expr) -> bool:
        """Whether two different iterations can't have the same value on this axis."""
        gap = first - second
        if is_fixed(first) and is_fixed(second):
            return isinstance(gap, Const) and gap.value != 0
        (atoms, _), (others, _) = build.terms(first), build.terms(second)
        scale = atoms.get(var, 0)
        if not scale or scale != others.get(var) or abs(scale) > 2**20:
            return False
        # scale * var + rest: the rests, without what is fixed and common, must span less than one step.
        common = build.affine({atom: n for atom, n in atoms.items() if is_fixed(atom)} | {var: scale})
        ends = [end for part in (first, second) for end in (part - common).bounds]
        return max(ends) - min(ends) < abs(scale)

    written = writes(body).difference(private)
    for tensor, uses in accesses(body).items():
        if tensor not in written or aligned_axes(var, uses):
            continue
        if len(uses) > 16 and commute(uses):
            yield tensor, "reduction"
            continue
        for store, other in product((use for use in uses if use.mode != LOAD), uses):
            if store.index is None or other.index is None or not any(map(keeps_apart, store.index, other.index)):
                if not commute((store, other)):
                    yield tensor, "sequential"
                    return
                yield tensor, "reduction"
