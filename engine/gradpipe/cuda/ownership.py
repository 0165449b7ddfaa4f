"""Which threads may touch which elements: the analysis that keeps kernels free of races."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from gradpipe.cuda.nodes import is_harmless
from gradpipe.ir import build
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.expr import Affine, Expr, Require, Tensor, Var, ordered, union
from gradpipe.ir.rewrite import Index, bottom_up, locals_in
from gradpipe.ir.statements import For, Loop, Statement, Store, loads, stores, walk


class Accesses:
    """How a statement, whose loops carry no state, uses the tensors around it."""

    def __init__(self, statement: Statement) -> None:
        self.nest = Nest.of(statement)
        self.written = ordered(statement.writes)
        self.changing = statement.writes.union(locals_in([statement]))
        self.inner = frozenset(loop.var for loop in walk([statement]) if isinstance(loop, For | Loop))
        self.stores: dict[Tensor, list[Store]] = defaultdict(list)
        self.indices: dict[Tensor, list[Index]] = defaultdict(list)
        self.loaded: set[Tensor] = set()
        unchecked = bottom_up(lambda node: node.value if isinstance(node, Require) else node, lambda n: n.may_fault)
        for store in stores([statement]):
            self.stores[store.tensor].append(store)
            self.indices[store.tensor].append(tuple(map(unchecked, store.index)))
        for load in loads([statement]):
            self.loaded.add(load.tensor)
            self.indices[load.tensor].append(tuple(map(unchecked, load.args)))

    def is_fixed(self, node: Expr, given: Collection[Var] = ()) -> bool:
        """Whether a value is the same all through the statement, for given values of some of its variables."""
        return node.free.isdisjoint(self.inner.difference(given)) and node.tensors.isdisjoint(self.changing)

    def combiner(self, tensor: Tensor) -> str | None:
        """The operator of a tensor that is only combined into, so that the order doesn't matter."""
        operators = {store.combine for store in self.stores[tensor]}
        return operators.pop() if len(operators) == 1 and tensor not in self.loaded else None

    def element(self, tensor: Tensor, given: Collection[Var] = ()) -> Index | None:
        """The one element that is combined into, if a register can stand for it."""
        index, *others = {store.index for store in self.stores[tensor]}
        stays = is_harmless(*index) and all(self.is_fixed(part, given) for part in index)
        return index if stays and not others and self.combiner(tensor) else None

    def owners(self, tensor: Tensor, variables: Collection[Var]) -> frozenset[Var]:
        """Those of the variables that any two iterations which touch one element agree on."""
        axes = list(zip(*self.indices[tensor], strict=True))
        found: frozenset[Var] = frozenset()
        while more := {v for v in variables if v not in found and any(self.separates(v, a, found) for a in axes)}:
            found |= more
        return found

    def separates(self, var: Var, subscripts: Iterable[Expr], given: frozenset[Var]) -> bool:
        """Whether different values of `var` reach different positions: `i` does, and `4 * i + j` for `j < 4`."""
        forms, ends = set(), []
        for subscript in subscripts:
            atoms, offset = build.terms(subscript)
            scale = atoms.pop(var, 0)
            if not scale or (isinstance(subscript, Affine) and not subscript.exact and abs(scale) > 1):
                return False
            fixed = {atom: factor for atom, factor in atoms.items() if self.is_fixed(atom, given)}
            spans = [sorted(atoms[atom] * end for end in atom.bounds) for atom in atoms if atom not in fixed]
            forms.add((scale, frozenset(fixed.items())))
            ends += [offset + sum(span[side] for span in spans) for side in (0, 1)]
        return len(forms) == 1 and max(ends) - min(ends) < abs(scale)

    def is_scattered(self, tensor: Tensor, variables: Collection[Var]) -> bool:
        """Whether an index moves with these variables in a way that can't be inverted."""
        others = set(variables) - self.owners(tensor, variables)
        parts = [part for index in self.indices[tensor] for part in index]
        return bool(union(part.free for part in parts) & others or union(p.tensors for p in parts) & self.changing)

    @cached_property
    def parallel(self) -> list[For]:
        """The nest's loops that may be moved outermost and run in any order, the best for adjacent threads last."""
        loops = [
            loop
            for loop in self.nest.loops
            if self.is_fixed(loop.start)
            and self.is_fixed(loop.stop)
            and (loop is self.nest.loops[0] or is_harmless(loop.start, loop.stop))
            and all(self.combiner(tensor) or self.owners(tensor, [loop.var]) for tensor in self.written)
        ]
        return sorted(loops, key=lambda loop: self.locality(loop.var))

    def locality(self, var: Var) -> float:
        """Higher if consecutive values of `var` reach consecutive addresses, and lower if they jump."""
        score = 0.0
        for tensor, indices in self.indices.items():
            for index in set(indices):
                moved = [axis for axis, part in enumerate(index) if var in part.free]
                if moved:
                    weight = 2 if tensor in self.changing and not self.combiner(tensor) else 1
                    score += weight * (1 if moved[0] == len(index) - 1 else moved[0] + 1 - len(index))
        return score
