"""What PyTorch's ONNX exporter lacks, or would give another value or derivative, in terms that it exports well."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradpipe.importing.refusals import refusal

aten = torch.ops.aten


def own(name: str, *inputs: Tensor, like: Tensor | None = None, **attributes: Any) -> Tensor:
    like = inputs[0] if like is None else like
    return torch.onnx.ops.symbolic(
        f"gradpipe::{name}", inputs, attributes, dtype=like.dtype, shape=like.shape, version=1
    )


def stopped(x: Any) -> Any:
    if isinstance(x, Tensor) and x.is_complex():
        return torch.view_as_complex(stopped(torch.view_as_real(x)))
    return own("StopGradient", x) if isinstance(x, Tensor) and x.is_floating_point() else x


def embedding(table: Tensor, indices: Tensor, padding: int = -1, by_frequency: bool = False, *_: Any) -> Tensor:
    """The row for padding gets no gradient."""
    if by_frequency:
        raise refusal("embedding", "the module", "with scale_grad_by_freq")
    rows: Tensor = aten.embedding(table, indices)
    return rows if padding < 0 else torch.where((indices == padding)[..., None], stopped(rows), rows)


def lower(a: Tensor, is_upper: bool) -> Tensor:
    """PyTorch reads one triangle, but gives the gradient of a symmetric matrix, as the language does."""
    triangle = (a.mT if is_upper else a).tril()
    return a.add(stopped(triangle + triangle.tril(-1).mT - (a + a.mT) / 2))


def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    factor = own("Cholesky", lower(a, upper))
    return factor.mT if upper else factor


def factors(name: str, a: Tensor, *shapes: Sequence[Any]) -> Sequence[Tensor]:
    whole, dtypes = [[*a.shape[:-2], *shape] for shape in shapes], [a.dtype] * len(shapes)
    return torch.onnx.ops.symbolic_multi_out(f"gradpipe::{name}", [a], dtypes=dtypes, shapes=whole, version=1)


def eigh(a: Tensor, UPLO: str = "L") -> Sequence[Tensor]:  # noqa: N803
    return factors("Eigh", lower(a, UPLO == "U"), a.shape[-1:], a.shape[-2:])


def svd(a: Tensor, full_matrices: bool = True, **_: Any) -> Sequence[Tensor]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    if full_matrices and m != n:
        raise refusal("linalg.svd", "the module", "with full_matrices")
    return factors("Svd", a, [m, k], [k], [k, n])


def qr(a: Tensor, mode: str = "reduced") -> Sequence[Tensor]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    if mode != "reduced":
        raise refusal("linalg.qr", "the module", f"with the mode {mode}")
    return factors("Qr", a, [m, k], [k, n])


def solve(a: Tensor, b: Tensor, left: bool = True, name: str = "Solve", **attributes: int) -> Tensor:
    if not left:
        return solve(a.mT, b.mT, name=name, **{key: not flag for key, flag in attributes.items()}).mT
    if name == "Solve" and (b.ndim == 1 or b.shape == a.shape[:-1]):
        return own(name, a, b[..., None], like=a[..., :1])[..., 0]
    return own(name, a, b, like=a @ b, **{key: int(flag) for key, flag in attributes.items()})


def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    a = a.masked_fill(torch.eye(a.shape[-1], dtype=torch.bool), 1) if unitriangular else a
    return solve(a, b, left, "SolveTriangular", upper=upper)


def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    factor = factor.mT if upper else factor
    return solve_triangular(factor.mT, solve_triangular(factor, b, upper=False), upper=True)


def slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    logdet = own("Logdet", a, like=a[..., 0, 0])
    return stopped(torch.det(a * torch.exp(-logdet.nan_to_num(0, 0, 0) / a.shape[-1])[..., None, None]).sign()), logdet


def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, is_training: bool, *rest: Any) -> Tensor:
    """In training it takes the batch's own statistics. The running ones stay as they are."""
    if not is_training:
        return aten.batch_norm(x, weight, bias, mean, variance, is_training, *rest)  # type: ignore[no-any-return]
    axes, shape, epsilon = [0, *range(2, x.ndim)], [-1, *[1] * (x.ndim - 2)], rest[1]
    deviation = x - x.mean(axes, keepdim=True)
    y = deviation * torch.rsqrt(deviation.square().mean(axes, keepdim=True) + epsilon)
    y = y if weight is None else y * weight.reshape(shape)
    return y if bias is None else y + bias.reshape(shape)


def cross_entropy(
    x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignored: int = -100, smoothing: float = 0
) -> Any:
    """The exporter would forget the smoothing. The reductions are numbered: none, mean, sum."""
    if not (smoothing or target.is_floating_point()):
        return aten.cross_entropy_loss(x, target, weight, reduction, ignored)
    axis = min(x.ndim - 1, 1)
    weight = x.new_ones(x.shape[axis]) if weight is None else weight
    terms, floor = -x.log_softmax(axis).movedim(axis, -1) * weight, smoothing / x.shape[axis]
    if target.is_floating_point():
        losses = (terms * ((1 - smoothing) * target.movedim(axis, -1) + floor)).sum(-1)
        counts = torch.ones_like(losses)
    else:
        is_kept = target != ignored
        classes = torch.where(is_kept, target, 0)
        losses = (1 - smoothing) * terms.gather(-1, classes[..., None])[..., 0] + floor * terms.sum(-1)
        losses, counts = torch.where(is_kept, losses, 0), weight[classes] * is_kept
    return (losses, losses.sum() / counts.sum(), losses.sum())[reduction]


def scatter_reduce(x: Tensor, dim: int, index: Tensor, terms: Tensor, how: str, include_self: bool = True) -> Tensor:
    if how != "mean":
        return x.scatter_reduce(dim, index, terms, how, include_self=include_self)
    total, count = (
        base.scatter_reduce(dim, index, each, "sum", include_self=include_self)
        for base, each in ((x, terms), (torch.ones_like(x), torch.ones_like(terms)))
    )
    return total / count


def average_pool(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    if arguments[6:] and arguments[6] is not None:
        raise refusal("avg_pool", "the module", "with divisor_override")
    return function(*arguments)


def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """At a bound the derivative is 1."""
    x = x if min is None else torch.where(x < min, min, x)
    return x if max is None else torch.where(x > max, max, x)


def hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    """At a bound the derivative is 0."""
    return torch.where(x <= low, low, torch.where(x >= high, high, x))


def index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Tensor:
    """One value under a mask needs no shape that depends on data."""
    mask, *others = indices
    if others or mask.dtype != torch.bool or values.ndim:
        return aten.index_put(x, indices, values, accumulate)  # type: ignore[no-any-return]
    return torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], x + values if accumulate else values, x)


def picked(x: Tensor, dim: int, positions: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    values = x.gather(dim, positions)
    return (values, positions) if keepdim else (values.squeeze(dim), positions.squeeze(dim))


def median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return picked(x, dim, x.sort(dim).indices.narrow(dim, (x.shape[dim] - 1) // 2, 1), keepdim)


# These apply to floats.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(aten, name).default: partial(own, name.title())
        for name in ("digamma", "erfc", "erfinv", "expm1", "lgamma")
    },
    aten.log1p.default: partial(own, "Log1p"),
    aten.special_gammaln.default: partial(own, "Lgamma"),
    aten.atan2.default: lambda y, x: own("Atan2", y, x.to(y.dtype), like=y + x.to(y.dtype)),
    **{pool.default: partial(average_pool, pool) for pool in (aten.avg_pool2d, aten.avg_pool3d)},
    aten.batch_norm.default: batch_norm,
    aten.clamp.default: clamp,
    aten.clamp_max.default: lambda x, bound: clamp(x, None, bound),
    aten.clamp_min.default: clamp,
    aten.clip.default: clamp,
    aten.cross_entropy_loss.default: cross_entropy,
    aten.cumprod.default: lambda x, dim: own("CumProd", x, axis=dim, exclusive=0, reverse=0),
    aten.hardtanh.default: hardtanh,
    aten.index_put.default: index_put,
    aten.max.dim: lambda x, dim, keepdim=False: picked(x, dim, x.argmax(dim, keepdim=True), keepdim),
    aten.median.default: lambda x: median(x.flatten(), 0)[0],
    aten.median.dim: median,
    aten.min.dim: lambda x, dim, keepdim=False: picked(x, dim, x.argmin(dim, keepdim=True), keepdim),
    aten.relu6.default: lambda x: hardtanh(x, 0, 6),
    aten.scatter_reduce.two: scatter_reduce,
    aten.cdist.default: lambda a, b, p=2, *_: torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1),
    aten.cholesky_solve.default: cholesky_solve,
    aten.embedding.default: embedding,
    aten.inverse.default: partial(own, "Inverse"),
    aten.linalg_cholesky.default: cholesky,
    aten.linalg_cholesky_ex.default: lambda a, upper=False, **_: (
        cholesky(a, upper),
        torch.zeros(a.shape[:-2], dtype=torch.int32),
    ),
    aten.linalg_eigh.default: eigh,
    aten.linalg_eigvalsh.default: lambda *arguments, **named: eigh(*arguments, **named)[0],
    aten.linalg_inv.default: partial(own, "Inverse"),
    aten.linalg_matrix_exp.default: partial(own, "Expm"),
    aten.linalg_qr.default: qr,
    aten.linalg_slogdet.default: slogdet,
    aten.linalg_solve.default: solve,
    aten.linalg_solve_triangular.default: solve_triangular,
    aten.linalg_svd.default: svd,
    aten.linalg_svdvals.default: lambda a, **_: svd(a, full_matrices=False)[1],
    aten.logdet.default: lambda a: torch.log((found := slogdet(a))[0]) + found[1],
    aten.matrix_exp.default: partial(own, "Expm"),
    aten.prod.dim_int: lambda x, dim, keepdim=False: own(
        "ReduceProd", x, like=x.sum(dim, keepdim), axes=[dim], keepdims=int(keepdim)
    ),
    aten.slogdet.default: slogdet,
}
IN_PLACE = {
    getattr(twin, function._overloadname): function
    for function in FUNCTIONS
    if (twin := getattr(aten, f"{function._opname}_", None)) and function._overloadname in twin.overloads()
}


# For each recurrent layer, ONNX's operator, the order in which that has the gates, and its attributes
RECURRENCES: dict[Any, tuple[str, list[int], dict[str, Any]]] = {
    torch.lstm: ("LSTM", [0, 3, 1, 2], {}),
    torch.gru: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    torch.rnn_tanh: ("RNN", [0], {}),
    torch.rnn_relu: ("RNN", [0], {"activations": ["Relu", "Relu"]}),
}


class Recurrences(torch.overrides.TorchFunctionMode):
    """`torch.export` would unroll a recurrent layer, and so fix the length of its sequence."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        match args:
            case x, hidden, [*weights], bool(has_bias), layers, dropout, is_training, is_two_way, is_batch_first if (
                func in RECURRENCES and not (dropout and is_training)
            ):
                starts, ways = hidden if func is torch.lstm else [hidden], 1 + is_two_way
                if len(weights) == layers * ways * (2 + 2 * has_bias):  # so there is no projection
                    x = x.transpose(0, 1) if is_batch_first else x
                    y, *ends = recurrence(func, x, starts, weights, layers, ways)
                    return y.transpose(0, 1) if is_batch_first else y, *ends
        return func(*args, **(kwargs or {}))


def recurrence(
    function: Any, x: Tensor, starts: Sequence[Tensor], weights: Sequence[Tensor], layers: int, ways: int
) -> list[Tensor]:
    name, order, attributes = RECURRENCES[function]
    attributes = attributes | {"direction": "bidirectional" if ways == 2 else "forward"}
    reordered = [torch.cat([weight.chunk(len(order))[gate] for gate in order]) for weight in weights]
    each, ends = len(weights) // (layers * ways), []
    for layer in range(layers):
        rows = slice(layer * ways, (layer + 1) * ways)
        w, r, *biases = (torch.stack(reordered[k::each][rows]) for k in range(each))
        bias = torch.cat(biases, 1) if biases else w.new_zeros(ways, 2 * w.shape[1])
        states = [start[rows] for start in starts]
        shapes = [[x.shape[0], *states[0].shape], *(state.shape for state in states)]
        y, *last = torch.onnx.ops.symbolic_multi_out(
            f"gradpipe::{name}",
            [x, w, r, bias, None, *states],
            attributes,
            dtypes=[x.dtype] * len(shapes),
            shapes=shapes,
            version=1,
        )
        x = torch.cat(y.unbind(1), 2)
        ends.append(last)
    return [x, *map(torch.cat, zip(*ends, strict=True))]
