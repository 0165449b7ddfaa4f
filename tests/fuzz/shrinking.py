"""Making a failing pipeline smaller, for as long as the same pass is to blame."""

import ast
from dataclasses import replace
from time import monotonic

EXPRESSIONS = ("expr", "init", "next", "of", "while")
DROPPABLE = ("stages", "outputs", "results", "state", "functions", "blocks", "inputs")


def shrunk(trial, culprit, seconds):
    deadline, position = monotonic() + seconds, 0
    while monotonic() < deadline:
        smaller = list(simpler(trial.case.pipeline))
        for step in range(len(smaller)):
            pipeline = smaller[(position + step) % len(smaller)]
            names = {declared["name"] for declared in pipeline["inputs"]}
            inputs = {name: value for name, value in trial.case.inputs.items() if name in names}
            candidate = replace(trial, case=replace(trial.case, pipeline=pipeline, inputs=inputs))
            if monotonic() > deadline:
                return trial
            if (failure := candidate.failure()) and failure[0] == culprit:
                trial, position = candidate, position + step
                break
        else:
            break
    return trial


def simpler(value, key=""):
    """Each JSON value that lacks one entry of a list, or has one expression replaced by a part of it."""
    if isinstance(value, dict):
        for name in sorted(value, key=lambda name: name != "outputs"):
            yield from (value | {name: smaller} for smaller in simpler(value[name], name))
        for k, stage in enumerate(value["stages"][:-1] if "outputs" in value and not key else ()):
            if "name" in stage:
                yield value | {"stages": value["stages"][: k + 1], "outputs": [stage["name"]]}
    elif isinstance(value, list):
        if key in DROPPABLE:
            yield from (value[:k] + value[k + 1 :] for k in reversed(range(len(value))))
        for k, item in enumerate(value):
            yield from ([*value[:k], smaller, *value[k + 1 :]] for smaller in simpler(item))
    elif key in EXPRESSIONS:
        yield from shorter(value)


def shorter(text):
    for node in ast.walk(ast.parse(text, mode="eval").body):
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.IfExp | ast.Call | ast.BoolOp | ast.Subscript):
            operands = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
            parts = [f"({ast.unparse(part)})" for part in operands if isinstance(part, ast.expr)]
            for part in ("0.6", *parts):
                if len(part) < node.end_col_offset - node.col_offset:
                    yield text[: node.col_offset] + part + text[node.end_col_offset :]
