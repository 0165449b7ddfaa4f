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
from torch.distributions import Distribution
from torch.utils import _pytree as trees

from gradpipe.errors import Error
from gradpipe.importing.examples import NamedAxes, checked_sizes
from gradpipe.importing.names import identifier
from gradpipe.importing.onnx.graphs import import_model, user_line
from gradpipe.importing.refusals import refuse_missing
from gradpipe.importing.torch_functions import FUNCTIONS, IN_PLACE, Recurrences, aten, stopped
from gradpipe.importing.writer import Imported
from gradpipe.settings import EngineSettings

OPERATOR_SET = 21
EXPORTERS_OWN = re.compile(r"^torch\._higher_order_ops|GeneratedBackwardFor_onnx_symbolic")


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
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)  # That is Python's `if` on tensors.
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
        Distribution.set_default_validate_args(validates)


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
        elif node.op == "call_function" and node.target in IN_PLACE and is_float:
            node.target = traced(partial(in_place, FUNCTIONS[IN_PLACE[node.target]]))
    module.recompile()


def in_place(function: Callable[..., Tensor], x: Tensor, *arguments: Any, **named: Any) -> Tensor:
    return x.copy_(function(x.clone(), *arguments, **named))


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
