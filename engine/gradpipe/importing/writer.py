"""From a builder's record to JSON: only what the outputs need, with short chains merged and every tensor named."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from gradpipe.dtypes import INEXACT, part_type
from gradpipe.importing.builder import Builder
from gradpipe.importing.extents import Size
from gradpipe.importing.values import PLACEHOLDER, Scope, Statement, Value
from gradpipe.results import Arrays

Imported = tuple[dict[str, Any], Arrays]  # a pipeline and its weights

LONGEST_MERGED = 160  # characters, with a few for each name
MOST_SOURCES = 6  # in a description
DEFINITIONS = ("name", "names", "counter", "count")
WORDS = ("kind", "dtype", "boundary", "combine", "mode")


def written(builder: Builder, outputs: Mapping[str, Value], **fields: Any) -> Imported:
    """The outputs' names have been claimed."""
    return Writer(builder).pipeline(outputs, fields)


class Writer:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.live: set[Statement] = set()
        self.users: defaultdict[Value, list[Statement]] = defaultdict(list)
        self.merged: dict[str, tuple[ast.expr, int, list[str]]] = {}  # with its length and its sources
        self.blocks: list[dict[str, Any]] = []
        self.mentioned: set[str] = set()
        self.float_type = "float32"

    def pipeline(self, outputs: Mapping[str, Value], fields: dict[str, Any]) -> Imported:
        builder = self.builder
        results = [self.output(name, value) for name, value in outputs.items()]
        self.mark([value.statement for value in results if value.statement])
        inputs = [x for x in builder.inputs if x in self.users or x in results or x.name not in builder.weights]
        if any(part_type(x.dtype) == "float64" for x in inputs):
            self.float_type = "float64"
        stages = self.stages(builder.root)
        pipeline = {
            **fields,
            "inputs": [
                {"name": x.name, "dtype": x.dtype, "shape": self.part(x.shape)} | builder.inputs[x] for x in inputs
            ],
            "functions": [function for function in builder.functions.values() if function["name"] in self.mentioned],
            "blocks": self.blocks,
            "stages": stages,
            "outputs": list(outputs),
        }
        weights = {x.name: builder.weights[x.name] for x in inputs if x.name in builder.weights}
        return {key: part for key, part in pipeline.items() if part or key in ("inputs", "stages")}, weights

    def output(self, name: str, value: Value) -> Value:
        if value.name == name:
            return value
        statement = value.statement
        if value.name or not statement or statement.fields.get("name") != value.text:
            self.builder.source = statement.source if statement else self.builder.source
            statement = (value := self.builder.copy(value)).statement
            assert statement
        value.name, statement.can_merge = name, False
        if value.dtype not in (*INEXACT, "bool"):
            statement.fields["dtype"] = value.dtype
        return value

    def mark(self, pending: list[Statement]) -> None:
        while pending:
            if (statement := pending.pop()) in self.live:
                continue
            self.live.add(statement)
            pending += filter(None, [statement.scope.owner, *(value.statement for value in statement.needs)])
            for text in texts([statement.fields, statement.block]):
                for value in map(self.builder.values.__getitem__, PLACEHOLDER.findall(text)):
                    self.users[value].append(statement)
                    pending += filter(None, [value.statement])

    def stages(self, scope: Scope) -> list[dict[str, Any]]:
        stages = []
        for statement in (statement for statement in scope.statements if statement in self.live):
            own = [text for text in texts(statement.fields) if not statement.fields.get("stages")]
            parts = [self.merged[name] for text in own for name in PLACEHOLDER.findall(text) if name in self.merged]
            sources = list(dict.fromkeys([*(s for _, _, some in parts for s in some), statement.source]))
            length = sum(map(len, own)) + sum(length for _, length, _ in parts)
            if length <= LONGEST_MERGED and self.has_one_user(statement):
                self.merged[statement.fields["name"]] = self.tree(statement.fields["expr"]), length, sources
                continue
            stage = self.call(statement) if statement.block else self.part(statement.fields)
            sources = sources if len(sources) <= MOST_SOURCES else [*sources[: MOST_SOURCES - 2], "...", sources[-1]]
            stages.append(self.typed(stage, statement.fields) | {"description": "; ".join(filter(None, sources))})
        return stages

    def has_one_user(self, statement: Statement) -> bool:
        """Which runs as often as it does."""
        if not statement.can_merge:
            return False
        user, *others = self.users[self.builder.values[statement.fields["name"]]]
        return not others and (
            user.scope is statement.scope or ("state" in user.fields and user is statement.scope.owner)
        )

    def typed(self, stage: dict[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
        """Literals alone would have the pipeline's float type."""
        value = self.builder.values.get(fields.get("name", ""))
        if value and value.is_float and part_type(value.dtype) != self.float_type:
            stage["dtype"] = value.dtype
        elif stage.get("dtype") == self.float_type:
            del stage["dtype"]
        return {"kind": stage["kind"], **stage} if "kind" in stage else stage

    def call(self, statement: Statement) -> dict[str, Any]:
        """A block sees nothing around it, so it takes the weights and sizes that it mentions as further inputs."""
        assert statement.block
        outer, self.mentioned = self.mentioned, set()
        block = self.part(statement.block)
        extra = sorted(self.mentioned & (self.builder.size_names | self.builder.weights.keys()))
        self.mentioned |= outer
        block["inputs"] += [{"name": name} for name in extra]
        self.blocks.append(block | {"description": statement.source})
        fields = statement.fields
        stage: dict[str, Any] = self.part(fields | {"expr": ", ".join([fields["expr"][:-1], *extra]) + ")"})
        return stage

    def part(self, part: Any, key: str = "") -> Any:
        match part:
            case Scope():
                return self.stages(part)
            case dict():
                done = {field: self.part(part[field], field) for field in sorted(part, key=is_late)}
                return {field: done[field] for field in part if done[field] != [] or field in ("shape", "at", "inputs")}
            case list() | tuple():
                return [self.typed(self.part(x), x) if key == "state" else self.part(x, key) for x in part]
            case str() if key == "over":
                return ast.unparse(self.tree(f"(0 for {part})"))[len("(0 for ") : -1]
            case str() | Size() if key not in WORDS:
                return ast.unparse(self.tree(str(part)))
        return part

    def tree(self, text: str) -> ast.expr:
        """With merged expressions and names in place of the placeholders."""
        writer = self

        class Substitution(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                if node.id in writer.merged:
                    return writer.merged[node.id][0]
                writer.mentioned.add(name := writer.name(node.id))
                return ast.Name(name)

            def visit_Call(self, node: ast.Call) -> ast.expr:
                self.generic_visit(node)
                if node.args and isinstance(node.args[0], ast.GeneratorExp):  # would get two pairs of brackets
                    return ast.Name(ast.unparse(node.func) + ast.unparse(node.args[0]))
                return node

        tree: ast.expr = Substitution().visit(ast.parse(text, mode="eval").body)
        return tree

    def name(self, text: str) -> str:
        if not (value := self.builder.values.get(text)):
            return text
        value.name = value.name or self.builder.names.claim(value.hint)
        return value.name


def is_late(field: str) -> bool:
    """Whether it may use what the stages beside it merge."""
    return field in ("state", "results", "while")


def texts(part: Any) -> Iterator[str]:
    """The expressions among some fields."""
    match part:
        case dict():
            yield from (text for key, each in part.items() if key not in DEFINITIONS for text in texts(each))
        case list() | tuple():
            yield from (text for each in part for text in texts(each))
        case str() | Size():
            yield str(part)
