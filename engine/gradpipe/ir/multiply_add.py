"""Which sums of floats take in a product unrounded, as a fused multiply-add. Both targets ask here.

`a * a - b * b` must be 0 when `a == b`, but with one product rounded and the other not it may be negative. The other
side may be a product that was stored or computed elsewhere, so no product of the user's is fused where the text shows
a subtraction. The answer depends on the node alone, so an expression gives the same bits in every kernel.
"""

from typing import NamedTuple

from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Apply, Const, Expr


class MultiplyAdd(NamedTuple):
    product: Apply
    addend: Expr
    is_negated: bool = False  # the product is


def as_multiply_add(node: Expr) -> MultiplyAdd | None:
    if not (isinstance(node, Apply) and node.op in ("add", "sub") and node.dtype in FLOATS):
        return None
    left, right = node.args
    if node.op == "sub":
        return MultiplyAdd(right, left, True) if isinstance(right, Apply) and right.op == "chain" else None
    for product, addend in (right, left), (left, right):
        if isinstance(product, Apply) and (
            product.op == "chain" or (product.op == "mul" and may_fuse(product, addend))
        ):
            return MultiplyAdd(product, addend)
    return None


def may_fuse(product: Apply, addend: Expr) -> bool:
    """Not in `-a * a + b * b`, nor in `a * a - 2 * a * b + b * b`. A step of Horner's rule always is."""
    if isinstance(addend, Const) and any(isinstance(x, Apply) and x.op in ("add", "sub") for x in product.args):
        return True
    terms = addend.args if isinstance(addend, Apply) and addend.op == "add" else (addend,)
    is_difference = isinstance(addend, Apply) and addend.op == "sub"
    return not (is_difference or any(map(shows_minus, (product, *terms))))


def shows_minus(term: Expr) -> bool:
    factors = []
    while isinstance(term, Apply) and term.op == "mul":
        term, last = term.args
        factors.append(last)
    return any(
        (isinstance(factor, Const) and factor.value < 0) or (isinstance(factor, Apply) and factor.op == "neg")
        for factor in (term, *factors)
    )
