"""PyTorch modules, through `torch.export` and its ONNX exporter.

ONNX knows nothing of derivatives. What bears on them is put in a domain of our own first, or refused.
"""

import logging
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as trees

from gradpipe.errors import Error
from gradpipe.importing.examples import NamedAxes, checked_sizes
from gradpipe.importing.names import identifier
from gradpipe.importing.onnx.graphs import import_model, user_line
from gradpipe.importing.refusals import refusal, refuse_missing
from gradpipe.importing.writer import Imported
from gradpipe.settings import EngineSettings

OPERATOR_SET = 21
EXPORTERS_OWN = re.compile(r"^torch\._higher_order_ops|GeneratedBackwardFor_onnx_symbolic")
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


# What ONNX lacks, or would compute less exactly. These apply to floats.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(aten, name).default: partial(own, name.title())
        for name in ("digamma", "erfc", "erfinv", "expm1", "lgamma")
    },
    aten.log1p.default: partial(own, "Log1p"),
    aten.special_gammaln.default: partial(own, "Lgamma"),
    aten.atan2.default: lambda y, x: own("Atan2", y, x.to(y.dtype), like=y + x.to(y.dtype)),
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


class Flat(torch.nn.Module):
    """The module as a function of tensors by position. It notes the names of those that it returns."""

    def __init__(
        self, module: Callable[..., Any], leaves: dict[str, Any], structure: Any, note: Callable[[Any], None]
    ) -> None:
        super().__init__()
        self._ = module  # An identifier drops this prefix from the names of the weights.
        self.call: Callable[[Any], Any] = lambda tensors: module(
            **trees.tree_unflatten((leaves | tensors).values(), structure)
        )
        self.inputs = [name for name, leaf in leaves.items() if isinstance(leaf, Tensor)]
        self.note = note

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with Recurrences():
            results = self.call(dict(zip(self.inputs, tensors, strict=True)))
        is_keyed = isinstance(results, Mapping) or hasattr(results, "_fields")
        named = {
            name: x for name, x in named_leaves(results if is_keyed else {"out": results}) if isinstance(x, Tensor)
        }
        refuse_missing((f"The custom derivative of {name}", "the module") for name in custom_functions(named.values()))
        self.note(named)
        return tuple(named.values())


def named_leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in trees.tree_leaves_with_path(tree):
        words = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
        yield words[0] if len(words) == 1 else identifier("_".join(words)), leaf


def custom_functions(results: Any) -> Iterator[str]:
    """The exporter would keep their values and forget their derivatives."""
    pending, seen = [x.grad_fn for x in results], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            function = getattr(node, "_forward_cls", None)
            if function and not EXPORTERS_OWN.search(f"{function.__module__}.{function.__name__}"):
                yield function.__name__


def import_module(
    module: Callable[..., Any], examples: Mapping[str, Any], sizes: NamedAxes, settings: EngineSettings
) -> Imported:
    given = {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in named_leaves(dict(examples))}
    outputs: list[str] = []
    flat = Flat(module, given, trees.tree_structure(dict(examples)), outputs.extend)
    shapes = checked_sizes(sizes, {name: given[name].shape for name in flat.inputs})
    axes = [[k for k, entry in enumerate(shapes.get(name, ())) if isinstance(entry, str)] for name in flat.inputs]
    tensors = tuple(map(example, (given[name] for name in flat.inputs), axes))
    dynamic = {"tensors": tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes)} if tensors else None
    with exporting():
        program = torch.export.export(flat, tensors, dynamic_shapes=dynamic, strict=False)
        limits = [*size_limits(program, [shapes.get(name, ()) for name in flat.inputs])]
        keep_derivatives(program.graph_module)
        model = translated(program)
    learnt = {name for name, parameter in flat.named_parameters(remove_duplicate=False) if parameter.requires_grad}
    buffers = {tensor.name for tensor in model.graph.initializer} - learnt
    model.graph.name = getattr(module, "__name__", type(module).__name__).strip("<>")
    pipeline, weights = import_model(model, settings, shapes=shapes, buffers=buffers, names=[*flat.inputs, *outputs])
    pipeline["stages"][:0] = limits
    return pipeline, weights


def example(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The exporter takes a length of 1 for a constant, and sees a custom derivative only where one is needed."""
    x = x.detach().repeat([2 if k in axes and n == 1 else 1 for k, n in enumerate(x.shape)]) if x.ndim else x.detach()
    return x.clone().requires_grad_(x.is_floating_point())


@contextmanager
def exporting() -> Iterator[None]:
    """Quietly: the exporter's advice is for those who call it themselves."""
    logger = logging.getLogger("torch.onnx")
    level, logger.level = logger.level, logging.ERROR
    try:
        with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            yield
    except Error:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = " ".join(str(cause).split("\n\n")[0].split())
        raise Error("invalid_pipeline", f"PyTorch can't export the module: {summary:.500}") from error
    finally:
        logger.setLevel(level)


def size_limits(program: Any, shapes: Sequence[Sequence[int | str]]) -> Iterator[dict[str, str]]:
    """Where the module's Python has tested a size, the export holds for that outcome alone. A shape enforces it."""
    inputs = [
        node for node in program.graph.find_nodes(op="placeholder") if node.name in program.graph_signature.user_inputs
    ]
    pairs = (
        pair
        for node, shape in zip(inputs, shapes, strict=True)
        for pair in zip(shape, node.meta["val"].shape, strict=False)
    )
    symbols = {name: n.node.expr for name, n in pairs if str(name).isidentifier()}
    for name, symbol in symbols.items():
        limits = program.range_constraints.get(symbol)
        for word, bound, room in (
            ("least", limits and limits.lower, "{0} - {1}"),
            ("most", limits and limits.upper, "{1} - {0}"),
        ):
            if bound is not None and 2 < bound < 2**31:
                description = f"The module was exported for {name} of at {word} {bound}."
                yield {
                    "name": f"{name}_at_{word}_{bound}",
                    "expr": f"zeros({room.format(name, bound)})",
                    "description": description,
                }


def keep_derivatives(module: torch.fx.GraphModule) -> None:
    """The exporter traces the graph again, so a node may call any function."""
    for child in module.children():
        if isinstance(child, torch.fx.GraphModule):
            keep_derivatives(child)
    for node in module.graph.nodes:
        first = node.args[0] if node.args else None
        is_float = isinstance(first, torch.fx.Node) and getattr(first.meta.get("val"), "is_floating_point", bool)()
        if node.target in (aten.detach.default, aten.detach_.default):
            node.target = stopped
        elif node.target is operator.getitem and is_without_gradient(first):
            node.target = traced(lambda results, k: stopped(results[k]))
        elif node.op == "call_function" and node.target in FUNCTIONS and is_float:
            node.target = traced(FUNCTIONS[node.target])
    module.recompile()


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """With a name that the graph's code can call."""

    def replacement(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **named)

    return replacement


def is_without_gradient(node: Any) -> bool:
    return node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]


def translated(program: Any) -> Any:
    program = program.run_decompositions({})
    try:
        exported = torch.onnx.export(program, opset_version=OPERATOR_SET, optimize=False, verbose=False)
    except torch.onnx.OnnxExporterError:
        refuse_missing(untranslatable(program))
        raise
    assert exported
    return exported.model_proto


def untranslatable(program: Any) -> Iterator[tuple[str, str]]:
    """The exporter names only the first, and has no public way to list the others."""
    with suppress(ImportError, AttributeError):
        from torch.onnx._internal.exporter import _dispatching, _fx_passes, _registration

        registry = _registration.ONNXRegistry.from_torchlib()
        for node in _fx_passes.decompose_with_registry(program, registry).graph.nodes:
            is_used = isinstance(node.target, torch._ops.OpOverload) and node.users
            if is_used and node.target.namespace != "onnx_symbolic" and not _dispatching.dispatch(node, registry)[0]:
                yield str(node.target.overloadpacket), user_line(node.stack_trace or "") or "the module"
