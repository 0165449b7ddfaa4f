"""Contractions: sums of products in which each factor is used many times, as in a matrix product or a convolution."""

from gradpipe.ir.analysis.nests import Nest, is_read_from_data
from gradpipe.ir.expr import Affine, Apply, Expr, Var, nodes, union
from gradpipe.ir.statements import Store


def is_contraction(box: Nest) -> bool:
    match box.body:
        case [Store(tensor, index, Apply("mul" | "chain", factors), "add") as store] if tensor not in store.reads:
            variables = set(box.vars)
            summed = variables - union(part.free for part in index)
            is_dense = not any(map(is_read_from_data, box.loops)) and not any(part.tensors for part in index)
            return bool(summed) and is_dense and all(is_reused(factor, variables) for factor in factors)
    return False


def is_reused(factor: Expr, variables: set[Var]) -> bool:
    """It lacks a variable, or like `x[i + r]`, it has two only as their sum."""
    return bool(factor.free & variables) and (not variables <= factor.free or bool(windows(factor, variables)))


def windows(factor: Expr, variables: set[Var]) -> list[Affine]:
    sums = (node for node in nodes(factor) if isinstance(node, Affine) and node.exact)
    return [node for node in sums if len(variables.intersection(node.args)) > 1]
