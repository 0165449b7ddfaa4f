"""Reductions, products and orders."""

from collections.abc import Sequence
from typing import Any

from gradpipe.importing import arrays
from gradpipe.importing.arrays import call, cast, formula, matmul, part, reduced, reshape, transpose
from gradpipe.importing.extents import product
from gradpipe.importing.indexing import running, take_along
from gradpipe.importing.onnx.elementwise import saturated
from gradpipe.importing.onnx.table import OPERATORS, Integers, Node, axis_of, operator, taking
from gradpipe.importing.values import Value

REDUCTIONS = {  # what is done to each term, the reduction, and what is done to its result
    "ReduceL1": ("abs({})", "sum", ""),
    "ReduceL2": ("{}**2", "sum", "sqrt({})"),
    "ReduceLogSum": ("", "sum", "log({})"),
    "ReduceLogSumExp": ("", "logsumexp", ""),
    "ReduceMax": ("", "amax", ""),
    "ReduceMean": ("", "mean", ""),
    "ReduceMin": ("", "amin", ""),
    "ReduceProd": ("", "prod", ""),
    "ReduceSum": ("", "sum", ""),
    "ReduceSumSquare": ("{}**2", "sum", ""),
}


@operator(*REDUCTIONS)
def reduce(node: Node, x: Value, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Value:
    before, name, after = REDUCTIONS[node.kind]
    if axes is None or axes == [] or 0 in getattr(axes, "shape", ()):
        axes = [] if noop_with_empty_axes else range(x.rank)
    terms = cast(x, "float64") if not x.is_float and (after or name in ("mean", "logsumexp")) else x
    terms = formula(before, terms) if before else terms
    result = node.along(axes, x.rank, lambda axes: reduced(name, terms, axes, bool(keepdims)))
    return cast(formula(after, result) if after else result, x.dtype)


@operator("ArgMax", "ArgMin")
def extreme_position(node: Node, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    axes = [axis_of(axis, x.rank)]
    found = reduced(node.kind.lower(), arrays.flip(x, axes) if select_last_index else x, axes, bool(keepdims))
    return formula("{last} - {}", found, last=x.shape[axis] - 1) if select_last_index else found


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Value, *, axis: int) -> Value:
    axis = axis_of(axis, x.rank)
    # Before operator set 13, all the axes from this one on count as one.
    rows = x if node.version >= 13 else reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    if node.kind != "Hardmax":
        return reshape(arrays.along("softmax" if node.kind == "Softmax" else "log_softmax", rows, [axis]), x.shape)
    first = reduced("argmax", rows, [axis], keepdims=True)
    return reshape(cast(formula("{} == {}", arrays.iota(rows, axis), first, dtype="bool"), x.dtype), x.shape)


@operator("CumSum", "CumProd")
def cumulative(node: Node, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    def result(axes: Sequence[int]) -> Value:
        totals = running("{} + {}" if node.kind == "CumSum" else "{} * {}", x, axes[0], bool(reverse))
        shift = [((-1, 1) if reverse else (1, -1)) if k in axes and exclusive else (0, 0) for k in range(x.rank)]
        return arrays.pad(totals, shift, fill=node.builder.constant(node.kind == "CumProd", x.dtype))

    return node.along(axis, x.rank, result)


@operator("TopK")
def top(node: Node, x: Value, k: Integers, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    axis = axis_of(axis, x.rank)
    order = arrays.along("argsort", arrays.descending(x) if largest else x, [axis], "int64")
    positions = part(order, axis, 0, node.extent(k, axis))
    return [take_along(x, positions, axis), positions]


@operator("Gemm")
@taking("alpha", "beta", "transA", "transB", "broadcast")
def gemm(_: Node, a: Value, b: Value, c: Value | None = None, **attributes: Any) -> Value:
    a, b = (arrays.moved(x, -1, -2) if attributes[flag] else x for x, flag in ((a, "transA"), (b, "transB")))
    result = matmul(a, b)
    if (alpha := float(attributes["alpha"])) != 1:
        result = cast(formula("{} * {}", alpha, result), a.dtype)
    if c and (beta := float(attributes["beta"])):
        result = formula("{} + {}", result, c) if beta == 1 else formula("{} + {} * {}", result, beta, c)
    return result


@operator("Einsum")
def einsum(_: Node, *operands: Value, equation: str) -> Value:
    def labels(term: str, rank: int) -> list[Any]:
        """The axes of an ellipsis are numbered from its end."""
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    left, arrow, right = equation.replace(" ", "").partition("->")
    own = [labels(term, x.rank) for term, x in zip(left.split(","), operands, strict=True)]
    right = right if arrow else "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    dots = max(sum(isinstance(label, int) for label in each) for each in own)
    return arrays.contracted(operands, own, labels(right, len(right.replace("...", "")) + dots))


def centred(x: Value, zero: Value | None, axis: int) -> Value:
    """Quantised integers, less their zero point, which may differ along the axis."""
    if zero and zero.rank == 1:
        zero = reshape(zero, [*zero.shape, *[1] * (-1 - axis)])
    return formula("{} - {}", x, zero or 0, dtype="int64")


@operator("MatMulInteger")
def integer_product(_: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return cast(matmul(centred(a, a_zero, -2), centred(b, b_zero, -1)), "int32")


@operator("QLinearMatMul")
def quantised_product(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    a_scale = reshape(a_scale, [*a_scale.shape, 1]) if a_scale.rank == 1 else a_scale
    total = integer_product(node, a, b, a_zero, b_zero)
    return saturated(formula("{} * ({} * {} / {})", total, a_scale, b_scale, scale), zero)


@operator("LpNormalization")
def normalised(_: Node, x: Value, *, axis: int, p: int) -> Value:
    total = reduced("sum", formula("abs({}) ** {}", x, p), [axis_of(axis, x.rank)], keepdims=True)
    return formula("where({1} == 0, 0, {0} / {1} ** {2})", x, total, 1 / p)


@operator("Solve")
def solve(_: Node, a: Value, b: Value) -> Value:
    shape = b.shape if b.rank == 1 and a.rank == 2 else (*arrays.batch_shape(a, b), *b.shape[-2:])
    return call("solve({}, {})", a, b, shape=shape)


OPERATORS.update(
    MatMul=lambda _, a, b: matmul(a, b),
    Det=lambda _, a: call("det({})", a, shape=a.shape[:-2]),
    # PyTorch's
    Cholesky=lambda _, a: call("cholesky({})", a),
    Inverse=lambda _, a: call("inv({})", a),
    Logdet=lambda _, a: call("logdet({})", a, shape=a.shape[:-2]),
    Expm=lambda _, a: call("expm({})", a),
    **dict.fromkeys(("Eigh", "Qr", "Svd"), lambda node, a: arrays.factorised(node.kind.lower(), a)),
    SolveTriangular=lambda _, a, b, *, upper: arrays.solve_triangular(a, b, not upper),
    Transpose=lambda _, x, *, perm=None: transpose(x, perm or range(x.rank)[::-1]),
)
