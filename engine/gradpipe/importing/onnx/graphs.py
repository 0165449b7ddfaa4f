"""Walks a model's graphs, and expands the operators that ONNX defines in terms of others."""

import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from gradpipe.errors import Error
from gradpipe.importing.arrays import formula
from gradpipe.importing.builder import Builder
from gradpipe.importing.extents import Extent, Shape, Size
from gradpipe.importing.folding import parsed_extent
from gradpipe.importing.onnx.files import damaged, element_type, read_tensor, text_of
from gradpipe.importing.onnx.table import OPERATORS, Node
from gradpipe.importing.refusals import blaming, refuse_missing
from gradpipe.importing.values import UnsupportedError, Value
from gradpipe.importing.writer import Imported, written
from gradpipe.settings import EngineSettings

DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "gradpipe")  # the last is for what PyTorch has and ONNX lacks
DEEPEST = 32  # graphs and functions within one another
UNEXPECTED = "the data don't give the shape that the model declares"
FRAME = re.compile(r'File "([^"]*)", line (\d+)')


def import_model(
    model: onnx.ModelProto,
    settings: EngineSettings,
    folder: Path | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    buffers: Collection[str] = (),
    names: Sequence[str] = (),
) -> Imported:
    """`names` replace those of the inputs and outputs, and `shapes` those of the inputs so named.

    The initialisers among `buffers` are left out of the default gradient.
    """
    builder, graph = Builder(settings), model.graph
    walker = Walker(builder, model, folder, buffers)
    refuse_missing(walker.missing(graph, walker.versions))
    stored = dict.fromkeys(tensor.name for tensor in graph.initializer)
    inputs = [info for info in graph.input if info.name not in stored]
    names = names or [text_of(info.name) for info in (*inputs, *graph.output)]
    walker.names = builder.names.claim_all([*names, *map(text_of, stored)])
    frame, outputs = Frame(ChainMap(), walker.versions), {}
    for info, name in zip(inputs, names, strict=False):
        with blaming("An input", repr(name)):
            frame.values[info.name] = walker.input(info, walker.names[name], (shapes or {}).get(name))
    for name, value in zip(names[len(inputs) :], walker.graph(graph, frame), strict=True):
        with blaming("An output", repr(name)):
            if not isinstance(value, Value):
                raise UnsupportedError("that is not a tensor")
        own = walker.names[name]
        is_taken = own in outputs or (own != value.name and any(x.name == own for x in builder.inputs))
        outputs[builder.names.claim(own) if is_taken else own] = value
    return written(builder, outputs, name=text_of(graph.name)[:200])


@dataclass(frozen=True)
class Frame:
    """What a node sees. Inside a function, `attributes` are those of the call."""

    values: ChainMap[str, Any]
    versions: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    shapes: Mapping[str, Shape | None] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0


class Walker:
    def __init__(self, builder: Builder, model: onnx.ModelProto, folder: Path | None, buffers: Collection[str]) -> None:
        self.builder, self.folder, self.buffers = builder, folder, buffers
        self.versions = versions_of(model)
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.unseen = dict(self.functions)
        self.names: dict[str, str] = {}

    def missing(self, body: Any, versions: Mapping[str, int], depth: int = 0) -> Iterator[tuple[str, str]]:
        check_depth(depth)
        self.builder.spend(len(body.node))
        for node in needed(body):
            key = node.domain, node.op_type, node.overload
            if function := self.unseen.pop(key, None):
                yield from self.missing(function, {**versions, **versions_of(function)}, depth + 1)
            elif key not in self.functions and not entry_of(node) and not has_body(schema_of(node, versions)):
                yield label(node), place(node)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    yield from self.missing(attribute.g, versions, depth + 1)

    def input(self, info: onnx.ValueInfoProto, name: str, given: Sequence[int | str] | None) -> Value:
        builder, kind = self.builder, info.type.tensor_type
        if not kind.HasField("shape"):
            raise UnsupportedError("that is not a tensor with a known number of axes")
        dims = [dimension(dim) for dim in kind.shape.dim] if given is None else given
        shape = tuple(self.extent(f"{name}_{axis}" if dim == "" else dim) for axis, dim in enumerate(dims))
        value = builder.input(name, element_type(kind.elem_type), shape)
        if not shape and "int" in value.dtype:  # so it may be a size
            value.known = np.array(Size.of(name, is_natural=False))
            builder.size_names.add(name)
        return value

    def extent(self, dim: int | str) -> Extent:
        """Any text is a size's name, unless it is an expression of earlier ones."""
        with suppress(ValueError):
            return parsed_extent(dim, self.builder.sizes) if isinstance(dim, str) else dim
        return self.builder.size(str(dim))

    def declared(self, info: onnx.ValueInfoProto) -> Shape | None:
        kind = info.type.tensor_type
        try:
            shape: list[Extent] = [
                dim if isinstance(dim, int) else self.builder.sizes.get(dim) or parsed_extent(dim, self.builder.sizes)
                for dim in map(dimension, kind.shape.dim)
            ]
        except ValueError:
            return None
        return tuple(shape) if kind.HasField("shape") else None

    def initialiser(self, tensor: onnx.TensorProto, is_outermost: bool) -> Value:
        builder, name = self.builder, text_of(tensor.name)
        with blaming("An initialiser", repr(name)):
            array = read_tensor(tensor, self.folder)
            if array.dtype.kind not in "fc":
                return builder.constant(array, name=name)
            own = self.names[name] if is_outermost else builder.names.claim(name)
            return builder.weight(own, array, differentiable=name not in self.buffers)

    def graph(self, graph: GraphProto, frame: Frame) -> list[Any]:
        used = {name for node in needed(graph) for name in reads(node)} | {info.name for info in graph.output}
        for tensor in graph.initializer:
            if tensor.name in used:
                frame.values[tensor.name] = self.initialiser(tensor, not frame.depth)
        shapes = {info.name: self.declared(info) for info in (*graph.value_info, *graph.output)}
        return self.nodes(graph, replace(frame, shapes=shapes))

    def nodes(self, body: GraphProto | FunctionProto, frame: Frame) -> list[Any]:
        check_depth(frame.depth)

        def value(name: str) -> Any:
            if name and name not in frame.values:
                raise damaged(f"nothing defines {name!r:.80} before it is used")
            return frame.values.get(name)

        for node in needed(body):
            self.builder.spend()
            source = frame.caller or f"{place(node)} ({label(node)})"
            if not frame.caller:
                self.builder.source, self.builder.hint = source, hint(node)
            with blaming(label(node), frame.caller or place(node)):
                results = self.node(node, [*map(value, node.input)], frame, source)
                wanted = [name for name in node.output[len(results) :] if name]
                if wanted:
                    raise UnsupportedError(f"with the output {wanted[0]!r}")
            frame.values.update({name: result for name, result in zip(node.output, results, strict=False) if name})
        return [*map(value, output_names(body))]

    def node(self, proto: NodeProto, inputs: list[Any], frame: Frame, source: str) -> Sequence[Any]:
        given = dict(attributes_of(proto, frame.attributes))
        if function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
            return self.call(function, proto, inputs, given, frame, source)
        schema, entry = schema_of(proto, frame.versions), entry_of(proto)
        defaults = {
            k: a.default_value for k, a in (schema.attributes if schema else {}).items() if a.default_value.type
        }
        unknown = [
            name
            for name, attribute in given.items()
            if entry and not takes(entry, name) and not (name in defaults and is_same(attribute, defaults[name]))
        ]
        if not entry or (unknown and has_body(schema)):
            if not has_body(schema):
                raise UnsupportedError
            function = body_of(schema, proto, given, inputs, version_of(proto, frame.versions))
            # It defines only the outputs that are asked for.
            function.output[:] = [asked and own for asked, own in zip(proto.output, function.output, strict=False)]
            return self.call(function, proto, inputs, defaults | given, frame, source)
        if unknown:
            raise UnsupportedError(f"with the attribute {unknown[0]}")
        attributes = {name: self.attribute(a, frame) for name, a in (defaults | given).items() if takes(entry, name)}
        shapes = [frame.shapes.get(name) for name in proto.output]
        node = Node(self.builder, proto.op_type, version_of(proto, frame.versions), shapes)
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = entry(node, *inputs, **attributes)
        results = [results] if isinstance(results, Value) else list(results)
        for demand in node.demands:
            results = [formula("require({}, {}, {why!r})", demand, x, why=UNEXPECTED) for x in results]
        return results

    def call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: list[Any],
        attributes: dict[str, AttributeProto],
        frame: Frame,
        source: str,
    ) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        shapes = dict(zip(function.output, map(frame.shapes.get, node.output), strict=False))
        attributes = {default.name: default for default in function.attribute_proto} | attributes
        versions = {**frame.versions, **versions_of(function)}
        return self.nodes(function, Frame(ChainMap(values), versions, attributes, shapes, source, frame.depth + 1))

    def attribute(self, attribute: AttributeProto, frame: Frame) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.subgraph(attribute.g, frame)
            case AttributeProto.TENSOR:
                return read_tensor(attribute.t, self.folder)
            case AttributeProto.STRING:
                return text_of(attribute.s)
            case AttributeProto.STRINGS:
                return [*map(text_of, attribute.strings)]
            case AttributeProto.FLOAT:  # by its shortest spelling, so that 0.1 is not 0.10000000149
                return float(str(np.float32(attribute.f)))
            case AttributeProto.INT | AttributeProto.INTS | AttributeProto.FLOATS:
                return onnx.helper.get_attribute_value(attribute)
        raise UnsupportedError(f"with the attribute {attribute.name}")

    def subgraph(self, graph: GraphProto, frame: Frame) -> Callable[..., list[Any]]:
        def body(*inputs: Any) -> list[Any]:
            values = frame.values.new_child(dict(zip((info.name for info in graph.input), inputs, strict=True)))
            return self.graph(graph, replace(frame, values=values, depth=frame.depth + 1))

        return body


def check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise Error("too_large", f"The model's graphs and functions nest more than {DEEPEST} deep.")


def dimension(dim: Any) -> int | str:
    return int(dim.dim_value) if dim.HasField("dim_value") and dim.dim_value >= 0 else text_of(dim.dim_param)


def versions_of(owner: Any) -> dict[str, int]:
    versions = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in owner.opset_import}
    newest = onnx.defs.onnx_opset_version()
    if not 0 < versions.get("", 1) <= newest:
        detail = f"The model has the operator set {versions['']}, and the installed onnx knows 1 to {newest}."
        raise Error("invalid_pipeline", detail)
    return versions


def version_of(node: NodeProto, versions: Mapping[str, int]) -> int:
    return versions.get("" if node.domain == "ai.onnx" else node.domain, 1)


def entry_of(node: NodeProto) -> Callable[..., Any] | None:
    return OPERATORS.get(node.op_type) if node.domain in DOMAINS else None


def schema_of(node: NodeProto, versions: Mapping[str, int]) -> Any:
    domain = "" if node.domain == "ai.onnx" else node.domain
    try:
        return onnx.defs.get_schema(node.op_type, version_of(node, versions), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: Any) -> bool:
    return bool(schema and (schema.function_opset_versions or schema.context_dependent_function_opset_versions))


def body_of(schema: Any, node: NodeProto, given: Mapping[str, Any], inputs: list[Any], version: int) -> FunctionProto:
    """ONNX's own definition of an operator. Its native code trusts the node, so that is checked first."""
    call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=schema.domain)
    for name, attribute in given.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    for position, value in enumerate(inputs):
        call.input[position] = call.input[position] if value is not None else ""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = (
        onnx.IR_VERSION,
        {"": onnx.defs.onnx_opset_version(), schema.domain: version},
    )
    available = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    closest = max((each for each in available if each <= version), default=min(available))
    try:
        if not any(attribute.HasField("g") for attribute in call.attribute):
            onnx.checker.check_node(call, context)
        if schema.has_context_dependent_function:
            types = [type_of(value).SerializeToString() for value in inputs]
            body = schema.get_context_dependent_function_with_opset_version(closest, call.SerializeToString(), types)
        else:
            body = schema.get_function_with_opset_version(closest)
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    if not body:
        raise UnsupportedError("in this form")
    return FunctionProto.FromString(body)


def type_of(value: Any) -> onnx.TypeProto:
    if not isinstance(value, Value):
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    return onnx.helper.make_tensor_type_proto(code, [n if isinstance(n, int) else str(n) for n in value.shape])


def attributes_of(node: NodeProto, of_call: Mapping[str, AttributeProto]) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in node.attribute:
        found = of_call.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if found is not None and attribute.name != "consumed_inputs":
            yield attribute.name, found


def is_same(first: AttributeProto, second: AttributeProto) -> bool:
    return bool(onnx.helper.get_attribute_value(first) == onnx.helper.get_attribute_value(second))


def takes(entry: Callable[..., Any], name: str) -> bool:
    if hasattr(entry, "attributes"):
        return name in entry.attributes
    spec = inspect.getfullargspec(entry)
    return name in spec.args[2:] + spec.kwonlyargs or bool(spec.varkw)


def output_names(body: GraphProto | FunctionProto) -> list[str]:
    return [getattr(output, "name", output) for output in body.output]


def reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from output_names(graph)
        yield from (name for inner in graph.node for name in reads(inner))


def needed(body: GraphProto | FunctionProto) -> Iterable[NodeProto]:
    names, nodes = set(output_names(body)), []
    for node in reversed(body.node):
        if not names.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            names.update(reads(node))
    return nodes[::-1]


def label(node: NodeProto) -> str:
    return text_of(node.op_type) if node.domain in DOMAINS else f"{text_of(node.domain)}.{text_of(node.op_type)}"


def place(node: NodeProto) -> str:
    """The line of Python, where PyTorch has noted it."""
    notes = {entry.key: text_of(entry.value) for entry in node.metadata_props}
    return (
        user_line(notes.get("pkg.torch.onnx.stack_trace", "")) or f"node {text_of(node.name or node.output[0])}"[:200]
    )


def user_line(trace: str) -> str:
    """The innermost in a traceback, and if possible one that is not PyTorch's own."""
    frames = [(path.replace("\\", "/"), line) for path, line in FRAME.findall(trace)]
    frames = [frame for frame in frames if "/gradpipe/importing/" not in frame[0]]
    frames = [frame for frame in frames if "/torch/" not in frame[0]] or frames
    return f"{Path(frames[-1][0]).name}:{frames[-1][1]}"[:200] if frames else ""


def hint(node: NodeProto) -> str:
    name = text_of(node.output[0]).removesuffix("_output_0")
    return text_of(node.op_type).lower() if re.fullmatch(r"(val_|getitem_?|onnx::\w+_)?\d*", name) else name
