"""Which statements do the same thing to different tensors."""

from collections.abc import Callable, Hashable
from dataclasses import fields

from gradpipe.ir.expr import Affine, Apply, Expr, Load, Require, Select, Tensor, Var
from gradpipe.ir.statements import Carry, Statement


class Form:
    """Two statements have the same `key` if one is the other with its tensors and variables renamed.

    `names` has those in an order in which they correspond. Names with different marks never correspond.
    """

    def __init__(self, statement: Statement, mark: Callable[[Tensor | Var], Hashable]) -> None:
        self.mark = mark
        self.numbers: dict[Tensor | Expr, int] = {}
        self.entries: list[object] = []
        self.key: Hashable = self.described(statement), tuple(self.entries)
        self.names = [item for item in self.numbers if isinstance(item, Tensor | Var)]

    def described(self, item: object) -> object:
        if isinstance(item, Expr | Tensor):
            return self.number(item)
        if isinstance(item, tuple):
            return tuple(map(self.described, item))
        if isinstance(item, Statement | Carry):
            return type(item), *[self.described(getattr(item, field.name)) for field in fields(item)]
        return item

    def number(self, item: Tensor | Expr) -> int:
        if item not in self.numbers:
            below = map(self.number, item.shape if isinstance(item, Tensor) else item.args)
            self.entries.append((type(item), item.dtype, item.bounds, *below, self.particulars(item)))
            self.numbers[item] = len(self.numbers)
        return self.numbers[item]

    def particulars(self, item: Tensor | Expr) -> object:
        match item:
            case Apply():
                return item.op
            case Load():
                return self.number(item.tensor)
            case Tensor() | Var():
                return self.mark(item)
            case Affine():
                return item.scales, item.offset
            case Require():
                return item.fault
        return None if isinstance(item, Select) else item
