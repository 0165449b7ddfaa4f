"""Nests that write each element of a tensor once, seen as a formula for an element."""

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import certain
from gradpipe.ir.analysis.nests import Nest
from gradpipe.ir.expr import Expr, Tensor, Var
from gradpipe.ir.records import record
from gradpipe.ir.rewrite import Index, replacing
from gradpipe.ir.statements import Block, Statement, Store, nest, remembered


@record
class Pointwise:
    """`tensor[index] = value`, or `+=`, for every index."""

    tensor: Tensor
    index: tuple[Var, ...]
    value: Expr
    combine: str | None

    @staticmethod
    @remembered
    def of(statement: Statement) -> "Pointwise | None":
        box = Nest.of(statement)
        if not (found := box.guarded_store()) or found[1].tensor in statement.reads:
            return None
        conditions, store = found
        if len(store.index) != len(box.loops) or not box.reaches_all(store):
            return None
        index = tuple(part for part in store.index if isinstance(part, Var))
        if store.combine not in (("add",) if conditions else (None, "add")):
            return None
        value = build.cast(store.value, store.tensor.dtype)
        for condition in reversed(conditions):
            value = build.select(condition, value, 0)
        return Pointwise(store.tensor, index, value, store.combine)

    def at(self, index: Index) -> Expr:
        """The element. A subscript that the value doesn't need is still checked."""
        value = replacing(dict(zip(self.index, index, strict=True)))(self.value)
        for part in index:
            if part.may_fault and part not in certain(value):
                value = build.after(part, value)
        return value

    def block(self) -> Block:
        return nest(self.index, self.tensor.shape, Store(self.tensor, self.index, self.value, self.combine))
