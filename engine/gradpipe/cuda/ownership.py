"""Which loops of a nest a grid of threads may share, and which of those walks along memory."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from gradpipe.cuda.nodes import is_harmless
from gradpipe.ir.analysis.dependence import Dependence, commute
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.expr import Require, Tensor, Var, union
from gradpipe.ir.rewrite import Index, bottom_up
from gradpipe.ir.statements import For, Statement, Store, stores


class Accesses(Dependence):
    """How a statement, whose loops carry no state, uses the tensors around it."""

    def __init__(self, statement: Statement) -> None:
        super().__init__(statement)
        self.nest, self.changing, self.inner = Nest.of(statement), self.changes.tensors, self.changes.variables
        self.stores: dict[Tensor, list[Store]] = defaultdict(list)
        for store in stores([statement]):
            self.stores[store.tensor].append(store)
        unchecked = bottom_up(lambda node: node.value if isinstance(node, Require) else node, lambda n: n.may_fault)
        self.indices = {t: [tuple(map(unchecked, use.index or ())) for use in uses] for t, uses in self.uses.items()}

    def combiner(self, tensor: Tensor) -> str | None:
        return commute(self.uses.get(tensor, ()))

    def element(self, tensor: Tensor, given: Collection[Var] = ()) -> Index | None:
        """The one element that is combined into, if a register can stand for it."""
        index, *others = {store.index for store in self.stores[tensor]}
        stays = is_harmless(*index) and all(self.is_fixed(part, given) for part in index)
        return index if stays and not others and self.combiner(tensor) else None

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
